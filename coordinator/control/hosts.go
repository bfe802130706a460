package control

import (
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (d *draft) hostOrNew(name string) *droverv1.Host {
	if stored := d.state.Host(name); stored != nil {
		return copyOf(d, stored.Object)
	}
	host := &droverv1.Host{
		Metadata: d.newMeta(name),
		Spec:     &droverv1.HostSpec{Unschedulable: new(false)},
		Status:   &droverv1.HostStatus{Phase: hostNotReady, Message: "its agent has never connected"},
	}
	d.create(host)
	return host
}

// Cordon keeps new VMs off a host.
func (t *Turn) Cordon(request *droverv1.CordonRequest) (*droverv1.CordonResponse, error) {
	host, err := t.setCordon(request, request.GetHost(), true, func(*draft) {})
	return &droverv1.CordonResponse{Host: host}, err
}

// Uncordon undoes Cordon, and cancels a drain.
func (t *Turn) Uncordon(request *droverv1.UncordonRequest) (*droverv1.UncordonResponse, error) {
	host, err := t.setCordon(request, request.GetHost(), false, func(d *draft) {
		if request.GetReturnVms() {
			d.bringHome(request.GetHost())
		}
	})
	response := &droverv1.UncordonResponse{Host: host}
	if job := state.Setting[*droverv1.Rebalance](t.state, returnPrefix+request.GetHost()); !object.JobEnded(job) {
		response.Rebalance = job.GetMetadata().GetName()
	}
	return response, err
}

func (t *Turn) setCordon(request call, name string, cordoned bool, then func(*draft)) (*droverv1.Host, error) {
	_, err := t.serve(request, func(d *draft) error {
		host, err := open[*droverv1.Host](d, name)
		if err == nil {
			d.cordon(host, cordoned)
			then(d)
		}
		return err
	})
	host, _ := t.state.Present(t.state.Get(state.KindHost, name)).(*droverv1.Host)
	return host, err
}

func (d *draft) cordon(host *droverv1.Host, cordoned bool) {
	if host.GetSpec().GetUnschedulable() == cordoned {
		return
	}
	if host.Spec.Unschedulable = &cordoned; cordoned {
		d.note(host, "Cordoned", "takes no more VMs")
		if drain := state.Setting[*droverv1.Drain](d.state, host.GetMetadata().GetName()); drain != nil {
			copyOf(d, drain).Status.Superseded = true
		}
	} else {
		d.note(host, "Uncordoned", "takes VMs again")
		d.cancelJob(state.Setting[*droverv1.Drain](d.state, host.GetMetadata().GetName()))
	}
}

func (d *draft) deleteHost(host *droverv1.Host, force bool) error {
	name := host.GetMetadata().GetName()
	var users []string
	for vm := range d.state.VMsOn(name) {
		users = append(users, object.Describe(vm))
	}
	for stored := range d.state.MigrationsOn(name) {
		if !object.Ended(stored) {
			users = append(users, object.Describe(stored))
		}
		// The outcome is known, and a host that is gone for good will never say that it has tidied up.
		status := copyOf(d, stored).GetStatus()
		status.SourceOpen, status.TargetOpen = status.GetSourceOpen() && status.GetSource() != name, status.GetTargetOpen() && status.GetTarget() != name
	}
	for job := range d.state.ActiveJobs() {
		for held := range state.Reservations(job) {
			if held == name && !slices.Contains(users, "room reserved by "+object.Describe(job)) {
				users = append(users, "room reserved by "+object.Describe(job))
			}
		}
	}
	switch {
	case len(users) > 0:
		return apierror.New(apierror.InUse, "cannot delete host %s: it has %s", name, spelling.Some(users, 5))
	case d.state.Restoring() && !d.state.Host(name).Fenced():
		return apierror.New(apierror.WrongPhase, "cannot delete host %s: it may run guests that the restored cluster does not know of; fence it first", name)
	}
	if lost := also(strayOn(d.state.Host(name)), d.leftBehind(name)); lost != "" && !force {
		return apierror.New(apierror.InUse, "cannot delete host %s: %s; --force deletes it anyway", name, lost)
	} else if lost != "" {
		d.warn(host, "DeletedByForce", "%s", lost)
	}
	d.revoke(droverv1.Role_ROLE_HOST, name)
	d.remove(copyOf(d, host))
	for _, job := range []object.Typed{d.state.Get(state.KindDrain, name), d.state.Get(state.KindRebalance, returnPrefix+name)} {
		if job != nil {
			d.remove(copyOf(d, job))
		}
	}
	return nil
}

// applyHost stores the operator's labels, and leaves out those that an export picked up from the
// status. A veto stays until it is set to "true".
func (d *draft) applyHost(given *droverv1.Host) (warnings []string) {
	host := d.hostOrNew(given.GetMetadata().GetName())
	facts := d.state.NewHost(host)
	labels := map[string]string{}
	for key, value := range host.GetMetadata().GetLabels() {
		if isVetoKey(key) {
			labels[key] = value
		}
	}
	var ignored []string
	offered, all := 0, given.GetMetadata().GetLabels()
	for _, spelt := range slices.Sorted(maps.Keys(all)) {
		key, value := state.LabelKey(spelt), all[spelt]
		discovered, _ := facts.DiscoveredLabel(key)
		if !setLabel(labels, key, value) && value != discovered {
			ignored = append(ignored, key)
		}
		if state.Discovered(key) && !isVetoKey(key) && strings.Contains(key, ".kubevirt.io/") {
			offered++
		}
	}
	// In an edited export, a migration label that is gone has been removed on purpose.
	if offered > 0 && given.GetMetadata().GetUid() == host.GetMetadata().GetUid() {
		for key := range facts.Labels() {
			if _, kept := all[key]; isVetoKey(key) && !kept {
				labels[key] = "false"
			}
		}
	}
	copyMeta(host, given)
	host.Metadata.Labels = labels
	d.setTaints(host, given.GetSpec().GetTaints())
	if spec := given.GetSpec(); spec != nil && spec.Unschedulable != nil {
		d.cordon(host, spec.GetUnschedulable())
	}
	if len(ignored) > 0 {
		warnings = append(warnings, "labels that only the host's agent can report were ignored: "+spelling.Some(ignored, 3))
	}
	return warnings
}
