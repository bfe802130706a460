package host

import (
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/access"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// EditOrCreate returns the draft's copy of a host. It adds the host if the cluster does not have it yet.
func EditOrCreate(d *txn.Draft, name string) *droverv1.Host {
	if stored := d.State().Host(name); stored != nil {
		return txn.Edit(d, stored.Object)
	}
	host := &droverv1.Host{
		Metadata: d.NewMeta(name),
		Spec:     &droverv1.HostSpec{Unschedulable: new(false)},
		Status:   &droverv1.HostStatus{Phase: NotReady, Message: "its agent has never connected"},
	}
	d.Create(host)
	return host
}

// Cordon keeps new VMs off a host.
func Cordon(t *txn.Turn, request *droverv1.CordonRequest) (*droverv1.CordonResponse, error) {
	host, err := setCordon(t, request, request.GetHost(), true, func(*txn.Draft) {})
	return &droverv1.CordonResponse{Host: host}, err
}

// Uncordon undoes Cordon, and cancels a drain.
func Uncordon(t *txn.Turn, request *droverv1.UncordonRequest) (*droverv1.UncordonResponse, error) {
	host, err := setCordon(t, request, request.GetHost(), false, func(d *txn.Draft) {
		if request.GetReturnVms() {
			jobctl.ReturnVMs(d, request.GetHost())
		}
	})
	response := &droverv1.UncordonResponse{Host: host}
	if job := state.Setting[*droverv1.Rebalance](t.State(), jobctl.ReturnPrefix+request.GetHost()); !object.JobEnded(job) {
		response.Rebalance = job.GetMetadata().GetName()
	}
	return response, err
}

func setCordon(t *txn.Turn, request txn.Call, name string, cordoned bool, then func(*txn.Draft)) (*droverv1.Host, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		host, err := txn.EditNamed[*droverv1.Host](d, name)
		if err == nil {
			jobctl.SetCordon(d, host, cordoned)
			then(d)
		}
		return err
	})
	host, _ := t.State().Present(t.State().Get(state.KindHost, name)).(*droverv1.Host)
	return host, err
}

// Delete removes a host that has no VMs, migrations or reservations, and revokes its certificates.
func Delete(d *txn.Draft, host *droverv1.Host, force bool) error {
	name := host.GetMetadata().GetName()
	var users []string
	for vm := range d.State().VMsOn(name) {
		users = append(users, object.Describe(vm))
	}
	for stored := range d.State().MigrationsOn(name) {
		if !object.Ended(stored) {
			users = append(users, object.Describe(stored))
		}
		// The outcome is known, and a host that is gone for good will never say that it has tidied up.
		status := txn.Edit(d, stored).GetStatus()
		status.SourceOpen = status.GetSourceOpen() && status.GetSource() != name
		status.TargetOpen = status.GetTargetOpen() && status.GetTarget() != name
	}
	for job := range d.State().ActiveJobs() {
		for held := range state.Reservations(job) {
			if held == name {
				users = append(users, "room reserved by "+object.Describe(job))
				break
			}
		}
	}
	switch {
	case len(users) > 0:
		return apierror.New(apierror.InUse, "cannot delete host %s: it has %s", name, spelling.Some(users, 5))
	case host.GetStatus().GetWatchdog().GetPhase() == armed && host.GetStatus().GetSilentSince() == nil:
		return apierror.New(apierror.WrongPhase, "cannot delete host %s: it would reset, as its watchdog is still armed; try again shortly", name)
	case d.State().Restoring() && !d.State().Host(name).Fenced():
		return apierror.New(apierror.WrongPhase,
			"cannot delete host %s: it may run guests that the restored cluster does not know of; fence it first", name)
	}
	if lost := txn.Join(jobctl.DescribeStray(d.State().Host(name)), jobctl.DescribeLeftovers(d, name)); lost != "" && !force {
		return apierror.New(apierror.InUse, "cannot delete host %s: %s; --force deletes it anyway", name, lost)
	} else if lost != "" {
		d.Warn(host, "DeletedByForce", "%s", lost)
	}
	access.Revoke(d, droverv1.Role_ROLE_HOST, name)
	d.Remove(txn.Edit(d, host))
	for _, job := range []object.Typed{d.State().Get(state.KindDrain, name), d.State().Get(state.KindRebalance, jobctl.ReturnPrefix+name)} {
		if job != nil {
			d.Remove(txn.Edit(d, job))
		}
	}
	return nil
}

// Apply stores the labels, taints and cordon of a host's manifest. It ignores the discovered labels that an exported
// manifest has. A veto stays until its label is set to "true".
func Apply(d *txn.Draft, given *droverv1.Host) (warnings []string) {
	host := EditOrCreate(d, given.GetMetadata().GetName())
	facts := d.State().NewHost(host)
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
	txn.CopyMeta(host, given)
	host.Metadata.Labels = labels
	setTaints(d, host, given.GetSpec().GetTaints())
	if spec := given.GetSpec(); spec != nil && spec.Unschedulable != nil {
		jobctl.SetCordon(d, host, spec.GetUnschedulable())
	}
	if len(ignored) > 0 {
		warnings = append(warnings, "labels that only the host's agent can report were ignored: "+spelling.Some(ignored, 3))
	}
	return warnings
}
