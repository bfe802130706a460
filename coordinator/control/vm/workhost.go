package vm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// advanceWork takes the work on a VM's disks one step further: it finds a host for work that has none, and begins a pending change.
func advanceWork(d *txn.Draft, vm *droverv1.VirtualMachine) {
	if workOf(vm) != nil {
		assignWork(d, vm)
	}
	checkCloning(d, vm)
	beginPending(d, vm)
}

// assignWork gives a VM's work to the host that runs it or, if it is stopped, to one that has its storage. Work leaves a host only
// with the guest, or once that host has been fenced or deleted, so two hosts never do it at once.
func assignWork(d *txn.Draft, vm *droverv1.VirtualMachine) {
	status, operation, work := vm.GetStatus(), vm.GetStatus().GetOperation(), workOf(vm)
	doing := "it has been asked to " + DescribeAction(operation.GetAction(), "it")
	current := d.State().Host(work.GetHost())
	onItsHost := status.GetHost() == work.GetHost() && operation.GetGeneration() == status.GetHostGeneration()
	switch {
	case status.GetHost() != "" && operation.GetAction().GetRevertSnapshot() != nil:
		SetCondition(d, vm, Operating, doing+", which waits for its power to be cut")
		return
	case status.GetHost() != "" && onItsHost, status.GetHost() == "" && current != nil && !current.Fenced():
		return
	case status.GetHost() == "" && MayRunElsewhere(d.Turn, vm):
		work.Host = ""
		SetCondition(d, vm, Operating, doing+", which waits until it is known to run nowhere")
		return
	}
	host, err := chooseHost(d, vm, operation.GetAction(), work)
	if err != nil {
		work.Host = ""
		awaitHost(d, vm, doing, err)
		return
	}
	if status.GetHost() == "" {
		status.HostGeneration++
	}
	first := operation.GetGeneration() == 0
	work.Host, operation.Generation = host.Name, status.GetHostGeneration()
	SetCondition(d, vm, Operating,
		fmt.Sprintf("%s, and %s is doing that; drover cancel vm/%s calls it off", doing, host.Name, vm.GetMetadata().GetName()))
	if !first {
		work.TakenOver = true
		return
	}
	work.PoolId, work.PoolLocal = cmp.Or(work.GetPoolId(), host.Pool(work.GetPool()).GetId()), host.Pool(work.GetPool()).GetLocal()
	if assigned := workKindOf(operation.GetAction()).assigned; assigned != nil {
		assigned(d, vm)
	}
}

// awaitHost leaves work waiting for a host that has the VM's storage, and gives it up if the cluster has none at all.
func awaitHost(d *txn.Draft, vm *droverv1.VirtualMachine, doing string, why error) {
	status := vm.GetStatus()
	for h := range d.State().Hosts() {
		if hasStorage(h, status.GetPools()) || hasPoolProblem(h, status.GetPools()) {
			SetCondition(d, vm, Operating, doing+", which waits, as "+why.Error())
			return
		}
	}
	endWork(d, vm, unknownResult(status.GetOperation().GetId(), "no host has its storage any more"), nil)
}

func hasStorage(h *state.Host, pools []*droverv1.Pool) bool {
	return !slices.ContainsFunc(pools, func(pool *droverv1.Pool) bool { return h.Pool(pool.GetName()).GetId() != pool.GetId() })
}

// hasPoolProblem reports whether a host has any of some storage, and cannot use it for the time being.
func hasPoolProblem(h *state.Host, pools []*droverv1.Pool) bool {
	return slices.ContainsFunc(h.Status().GetPoolProblems(), func(problem *droverv1.PoolProblem) bool {
		return poolNamed(pools, problem.GetPool()).GetId() == problem.GetId()
	})
}

// chooseHost returns the host for some work on a VM, or why there is none.
func chooseHost(d *txn.Draft, vm *droverv1.VirtualMachine, action *droverv1.OperationAction, work *droverv1.DiskWork) (*state.Host, error) {
	s, status := d.State(), vm.GetStatus()
	// Work that a host has begun needs only to be settled, which any host with the VM's own storage can do.
	settling := workOf(vm) == work && status.GetOperation().GetGeneration() != 0
	lacks := func(h *state.Host) error { return hostLacks(h, vm, action, work, settling) }
	if h := s.Host(status.GetHost()); h != nil {
		if settling {
			return h, nil
		}
		return h, lacks(h)
	}
	if h := s.Host(work.GetWantedHost()); h != nil && !settling {
		return h, lacks(h)
	}
	last := s.Host(status.GetLastHost())
	if last != nil && !last.Object.GetSpec().GetUnschedulable() && lacks(last) == nil {
		return last, nil
	}
	// A new local volume ties the VM to its host, so that should be one where it can boot.
	if placement, _ := d.Fleet().Place(vm); placement.Host != nil && lacks(placement.Host) == nil {
		return placement.Host, nil
	}
	why := errors.New("no host has its storage")
	for h := range s.Hosts() {
		err := lacks(h)
		if err == nil {
			return h, nil
		} else if hasStorage(h, status.GetPools()) && (h == last || last == nil || !hasStorage(last, status.GetPools())) {
			why = err
		}
	}
	return nil, why
}

// hostLacks returns why a host cannot do some work on a VM, or nil.
func hostLacks(h *state.Host, vm *droverv1.VirtualMachine, action *droverv1.OperationAction, work *droverv1.DiskWork, settling bool) error {
	switch {
	case !h.Ready() || h.Fenced() || h.Status().GetSurvey() != nil:
		return fmt.Errorf("%s is not ready", h.Name)
	case h.Level() < version.Operations:
		return fmt.Errorf("the agent of %s has yet to be upgraded", h.Name)
	case !hasStorage(h, vm.GetStatus().GetPools()):
		return fmt.Errorf("%s cannot use the storage that holds its disks", h.Name)
	case settling:
		return nil
	}
	for _, name := range append(poolsOf(object.Written(object.RunningSpec(vm))), work.GetPool()) {
		if name != "" && h.Pool(name) == nil {
			return fmt.Errorf("%s has no pool %s that it can use%s", h.Name, name, spelling.Suggest(name, poolNames(h)))
		}
	}
	if id := work.GetPoolId(); id != "" && h.Pool(work.GetPool()).GetId() != id {
		return fmt.Errorf("the pool %s of %s is not the storage that holds the backup", work.GetPool(), h.Name)
	}
	return checkAbilities(h, vm, action, work)
}

func poolNames(h *state.Host) (names []string) {
	for _, pool := range h.Status().GetPools() {
		names = append(names, pool.GetName())
	}
	return names
}

func poolsOf(disks []*droverv1.Disk) (names []string) {
	for _, disk := range disks {
		names = append(names, disk.GetPool())
	}
	return names
}

// OrderFor returns the order for the work on a VM's disks, or nil if there is none or it is not the host's.
func OrderFor(s *state.State, vm *droverv1.VirtualMachine, host string) *nodev1.WorkOrder {
	status := vm.GetStatus()
	if workOf(vm).GetHost() != host || status.GetOperation().GetGeneration() != status.GetHostGeneration() {
		return nil
	}
	order := new(nodev1.WorkOrder)
	order.Spec, order.DriveNames = newDrives(vm, actionOf(vm))
	if complete := workKindOf(actionOf(vm)).order; complete != nil {
		complete(s, vm, order)
	}
	return order
}

func orderAll(_ *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	order.Disks = object.Written(object.RunningSpec(vm))
}
