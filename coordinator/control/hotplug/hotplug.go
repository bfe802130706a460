// Package hotplug gives a running guest what apply has changed, beside its drives: vCPUs, memory, interfaces and the limits on rates.
// It also restarts a VM, for what cannot be changed live.
//
// Room for all that is pending is reserved before the first change begins, on the VM's own host or else on one that it migrates to.
// Each change is then an operation that can be repeated. The VM's running spec gets it only with the result, and whatever was reserved
// and is not needed in the end is given back.
package hotplug

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// maxTries bounds the attempts at a change whose outcome stays unknown.
	maxTries = 3
	// visitWork is what it costs to copy a VM and compare the copy. See txn.Turn.Spend.
	visitWork = 2000

	deviceChanged = droverv1.ConditionType_CONDITION_TYPE_DEVICE_CHANGED
)

// Plan queues the changes that a VM's guest can take from the spec that has just been applied, and warns of the others. before is the
// spec that was stored, with its size.
func Plan(d *txn.Draft, vm *droverv1.VirtualMachine, before *droverv1.VirtualMachineSpec) (warnings []string) {
	status, wanted := vm.GetStatus(), vmctl.Sized(d, vm)
	var obstacles []string
	if status.GetHost() != "" && status.GetAdoption() == nil && vmctl.KnownPhase(vm) != vmctl.Stopping && canPlug(d, status.GetHost()) {
		obstacles = queue(d, vm, before, wanted)
	}
	if fields := hardware.RestartDue(vm, wanted); len(fields) > 0 {
		kept := "the guest keeps the hardware that it booted with until it is stopped and started, as by drover restart (" +
			spelling.List(fields, "and") + ")"
		warnings = append(warnings, strings.Join(slices.Insert(obstacles, 0, kept), "; "))
	}
	return warnings
}

func canPlug(d *txn.Draft, host string) bool {
	return txn.CheckLevel(d.State(), version.Operations, "", host) == nil
}

func queue(d *txn.Draft, vm *droverv1.VirtualMachine, before, wanted *droverv1.VirtualMachineSpec) (obstacles []string) {
	status := vm.GetStatus()
	running, known := object.RunningSpec(vm), status.GetHotPlug().GetPending()
	// A change that has begun cannot be taken back.
	var begun []*droverv1.HotPlugAction
	if change := status.GetOperation().GetAction().GetHotPlug(); change != nil && object.UnderWay(status.GetOperation()) {
		begun, running = append(begun, change), hardware.Plugged(running, change)
	}
	// The guest may have more than its running spec says, and an unchanged manifest is then the way to record that.
	if object.Condition(vm, deviceChanged) != nil {
		before = running
	}
	changes, obstacles := hardware.Changes(running, before, wanted, known)
	changes = append(begun, changes...)
	if !slices.EqualFunc(changes, known, func(a, b *droverv1.HotPlugAction) bool { return proto.Equal(a, b) }) {
		status.HotPlug = proto.CloneOf(&droverv1.HotPlug{Pending: changes})
		if len(changes) > len(begun) {
			d.Note(vm, "ChangesPending", "asked for %s to the running guest", spelling.Count(len(changes)-len(begun), "change"))
		}
	}
	return obstacles
}

// Advance takes every hot-plug as far as it can go.
func Advance(t *txn.Turn) error {
	list := func() (names []string) {
		for _, vm := range vmctl.ByPriority(t, slices.Collect(t.State().HotPlugging())) {
			names = append(names, vm.GetMetadata().GetName())
		}
		return names
	}
	return t.Continue(&t.Backlog().HotPlugs, list, func(name string) error {
		vm := t.State().VM(name)
		if vm.GetStatus().GetHotPlug() == nil || vmctl.OperationObstacle(vm) != "" {
			return nil
		}
		t.Spend(visitWork)
		return t.Decide(func(d *txn.Draft) error { advance(d, txn.Edit(d, vm)); return nil })
	})
}

func advance(d *txn.Draft, vm *droverv1.VirtualMachine) {
	status, plug := vm.GetStatus(), vm.GetStatus().GetHotPlug()
	switch {
	case len(plug.GetPending()) == 0:
	case plug.GetTries() >= maxTries:
		giveUp(d, vm, cmp.Or(status.GetOperation().GetResult().GetMessage(), status.GetHost()+" has not answered"))
	case !canPlug(d, status.GetHost()):
		giveUp(d, vm, "it has migrated to "+status.GetHost()+", whose agent is too old for that")
	}
	grown := hardware.Plugged(object.RunningSpec(vm), plug.GetPending()...)
	grown = hardware.Plugged(grown, hardware.Enlarging(grown, status.GetMaybePlugged()...)...)
	if len(plug.GetPending()) == 0 {
		reserve(d, vm, grown) // this gives back what is not needed
		status.HotPlug = nil
		return
	}
	// A paused guest would not answer the interrupt that announces a device.
	if i := slices.IndexFunc(status.GetConditions(), holdsUp); i >= 0 {
		plug.Message = txn.Clip(status.GetConditions()[i].GetMessage())
		return
	}
	if lack := cmp.Or(networksLack(d, vm), reserve(d, vm, grown)); lack != "" {
		plug.Message = txn.Clip(fmt.Sprintf("%s cannot give it that, as %s; %s", status.GetHost(), lack, move(d, vm, grown)))
		return
	}
	plug.Message, plug.Tries = "", plug.GetTries()+1
	action := &droverv1.OperationAction{Kind: &droverv1.OperationAction_HotPlug{HotPlug: proto.CloneOf(plug.GetPending()[0])}}
	vmctl.BeginOperation(d, vm, &droverv1.Operation{Id: d.NewUID(), Action: action})
}

// holdsUp leaves out DeviceChanged, because applying what someone has added through libvirt is a way to end that.
func holdsUp(c *droverv1.Condition) bool {
	return c.GetType() == vmctl.Paused || object.BarsMigration(c) && c.GetType() != deviceChanged
}

func giveUp(d *txn.Draft, vm *droverv1.VirtualMachine, why string) {
	plug := vm.GetStatus().GetHotPlug()
	d.Warn(vm, "OperationFailed", "cannot give it %s while it runs, as %s; drover restart does", hardware.Describe(plug.GetPending()[0]), why)
	plug.Pending = nil
}

func networksLack(d *txn.Draft, vm *droverv1.VirtualMachine) string {
	has := d.State().Host(vm.GetStatus().GetHost()).Status().GetNetworks()
	for _, change := range vm.GetStatus().GetHotPlug().GetPending() {
		if network := change.GetInterface().GetNetwork(); network != "" && !slices.Contains(has, network) {
			return "it has no network " + network
		}
	}
	return ""
}

// reserve changes what a VM holds on its host to what some hardware needs. If the host lacks that, it changes nothing and says why.
func reserve(d *txn.Draft, vm *droverv1.VirtualMachine, spec *droverv1.VirtualMachineSpec) (lack string) {
	status, requests := vm.GetStatus(), state.Requests(spec)
	h, pinned := d.State().Host(status.GetHost()), status.GetPinning()
	more, free := requests.Minus(quantity.Read(status.GetReserved(), requests)), h.Free()
	if spec.GetHugePages() == "" {
		free.Memory -= h.Layout.IdlePages(h.UsedAmounts)
	}
	switch {
	case quantity.MilliCPU(spec.GetVcpus())*quantity.CPU > h.CPUsFor(spec) && spec.GetVcpus() > object.RunningSpec(vm).GetVcpus():
		return fmt.Sprintf("it has only %s real CPUs for it", h.CPUsFor(spec))
	case more.CPU > max(free.CPU, 0):
		return fmt.Sprintf("it has %s CPU free and the VM needs %s more", max(free.CPU, 0), more.CPU)
	case more.Memory > max(free.Memory, 0):
		return fmt.Sprintf("it has %s of memory free and the VM needs %s more", max(free.Memory, 0), more.Memory)
	case pinned != nil:
		pinned, lack = d.Parts(h.Name).Resize(pinned, pinning.DemandOf(spec))
	}
	if lack == "" && (more.CPU > 0 || more.Memory > 0) {
		if nominee := d.Fleet().HeldFor(vm); nominee != "" {
			return "room is being made on it for " + nominee
		}
	}
	if lack == "" {
		status.Reserved, status.Pinning = requests.Proto(), pinned
	}
	return lack
}

// move begins a migration to a host that has room for the grown VM, and reserves that room. It returns what the hot-plug now waits for.
func move(d *txn.Draft, vm *droverv1.VirtualMachine, grown *droverv1.VirtualMachineSpec) string {
	status, plug := vm.GetStatus(), vm.GetStatus().GetHotPlug()
	if d.State().AttemptsSpent(vm, plug.GetMoves()) {
		giveUp(d, vm, "its host has no room and its migrations have failed")
		return ""
	} else if d.State().EvictionPolicy(vm).GetEvictionStrategy() == droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART {
		return "it waits for room, as its eviction strategy allows no migration"
	}
	supposed := proto.CloneOf(vm)
	supposed.Status.RunningSpec, supposed.Status.Reserved = grown, state.Requests(grown).Proto()
	target := d.Fleet().Target(supposed)
	switch {
	case target == "":
		return "it waits for room on any host: " + summary.Of(d.Fleet().Explain(supposed).GetRejected())
	case !canPlug(d, target):
		return "it waits for the agent of " + target + " to be upgraded"
	case migration.CheckMovable(d, vm) != nil || vmctl.OnHold(d.Turn, vm) || !d.Fleet().Budgets().MayMigrate(vm) ||
		!migration.CountTraffic(d).Admits(status.GetHost(), target):
		return "it waits for its turn to migrate"
	}
	plug.Moves++
	m := migration.Begin(d, vm, target, &droverv1.MigrateRequest{Vm: vm.GetMetadata().GetName()})
	m.Status.Reserved, m.Status.Pinning = supposed.GetStatus().GetReserved(), nil
	m.Status.Pinning = d.Pin(grown, target)
	return "it is migrating to " + target + " first"
}
