package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// users ask for anything at any time, but what they vouch for is true.
type users struct {
	requests  int
	snapshots []backup.File
	// retry is a call whose outcome is unknown.
	retry func(*txn.Turn) error
	// drained and journalLost are set once that has happened. They allow stops and leftovers that would otherwise be errors.
	drained, journalLost bool
}

func send[Request, Response any](w *world, method func(*txn.Turn, *Request) (*Response, error), request *Request) {
	w.send(func(t *txn.Turn) error { _, err := method(t, request); return err })
}

func (w *world) send(call func(*txn.Turn) error) {
	w.retry = nil
	if errors.Is(w.turn(call), errUnknown) {
		w.retry = call
	}
}

func (w *world) requestID() string { w.requests++; return fmt.Sprint(w.requests) }

func (w *world) use() {
	vms := slices.Collect(w.state.VMs())
	vm, h, id := pick(w, vms), pick(w, w.hosts), w.requestID()
	name := vm.GetMetadata().GetName()
	switch n := w.random.IntN(100); {
	case w.retry != nil:
		w.send(w.retry)
	case w.state.Restoring() || n < 12:
		w.followRunbook()
	case vm == nil || n < 24:
		w.create()
	case n < 70:
		settings := &droverv1.MigrationSettings{AllowPostCopy: new(w.chance(35))}
		send(w, migration.Migrate, &droverv1.MigrateRequest{Vm: name, Settings: settings, RequestId: id})
	case n < 74:
		send(w, migration.Cancel, &droverv1.CancelRequest{Migration: vm.GetStatus().GetMigration(), RequestId: id})
	case n < 78:
		w.send(func(t *txn.Turn) error {
			w.guest(t.State().VM(name).GetMetadata().GetUid()).unwanted = true // on a retry, the name may be another's
			_, err := vmctl.Stop(t, &droverv1.StopRequest{Vm: name, RequestId: id})
			return err
		})
	case n < 81:
		w.send(func(t *txn.Turn) error {
			w.guest(t.State().VM(name).GetMetadata().GetUid()).unwanted = true
			_, err := control.Delete(t, &droverv1.DeleteRequest{Kind: state.KindVM, Name: name, RequestId: id})
			return err
		})
	case n < 90:
		send(w, vmctl.Start, &droverv1.StartRequest{Vm: name, RequestId: id})
	case n < 92:
		w.drained = true
		send(w, w.drain, &droverv1.DrainRequest{Hosts: []string{h.name}, Spec: &droverv1.DrainSpec{AllowStops: true}, RequestId: id})
	case n < 95:
		send(w, hostctl.Uncordon, &droverv1.UncordonRequest{Host: h.name, RequestId: id})
	default:
		send(w, hostctl.Fence, &droverv1.FenceRequest{Host: h.name, RequestId: id})
	}
}

func (w *world) create() {
	name := fmt.Sprint("vm", w.random.IntN(5))
	if w.state.VM(name) != nil {
		return
	}
	spec := &droverv1.VirtualMachineSpec{
		Vcpus: 1, Memory: "512Mi", HighlyAvailable: new(w.chance(60)),
		Disks: []*droverv1.Disk{{Pool: pick(w, []string{localPool, sharedPool, sharedPool}), Volume: name, Size: "1Gi"}},
	}
	vm := &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: name}, Spec: spec}
	send(w, control.Apply, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(vm)}, RequestId: w.requestID()})
}

// followRunbook does what the manual asks of an operator. The leader refuses a Resolve that it does not need.
// None of these calls is retried, as what they vouch for may not stay true.
func (w *world) followRunbook() {
	defer func() { w.retry = nil }()
	for _, m := range slices.Collect(w.state.ActiveMigrations()) {
		if status := m.GetStatus(); status.GetPhase() == migration.Unresolved {
			on := status.GetSource()
			if !w.state.Host(status.GetTarget()).Fenced() && !w.host(on).holds(status.GetVmUid()) {
				on = status.GetTarget()
			}
			send(w, migration.Resolve, &droverv1.ResolveRequest{Migration: m.GetMetadata().GetName(), Host: on})
		}
	}
	var names []string
	for _, h := range w.hosts {
		stored := w.state.Host(h.name)
		if h.boots > 0 || stored != nil {
			names = append(names, h.name)
		}
		if stored == nil && h.boots > 0 && w.state.Restoring() {
			host := &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: h.name}}
			send(w, control.Apply, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(host)}})
		} else if stored != nil && !h.on && !w.now.Before(w.lull) && w.chance(50) {
			send(w, hostctl.Fence, &droverv1.FenceRequest{Host: h.name, ConfirmOff: true})
		}
		h.removeLeftovers()
	}
	if w.state.Restoring() {
		send(w, restore.Confirm, &droverv1.ConfirmRequest{Hosts: names})
	}
}

// holds reports whether the host has the current memory of a guest.
func (h *host) holds(uid string) bool {
	return slices.ContainsFunc(h.libvirt.Copies(), func(c model.Copy) bool { return c.UUID == uid && c.Memory == h.guest(uid).memory })
}

// removeLeftovers ends the paused domains that a restored cluster finds, of migrations whose journal was lost.
func (h *host) removeLeftovers() {
	if h.Seen["restore"] == 0 || !h.journalLost || h.agent == nil || h.down {
		return
	}
	for _, c := range h.libvirt.Copies() {
		working := slices.ContainsFunc(h.agent.workers, func(w *worker) bool {
			return w.vm.GetUid() == c.UUID && w.vm.GetAction() != nodev1.Action_ACTION_KEEP
		})
		surveyed := h.agent.inventory != nil || h.calm && h.agent.connected
		if (!c.Running || !c.Whole) && surveyed && !working && !h.handingOver(c.UUID) {
			h.Seen["leftover"]++
			h.killQEMU(c.UUID)
		}
	}
}
