package vm

import (
	"cmp"
	"net"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Apply creates a VM from a manifest, or changes its spec. found is what hosts have said of the volumes in its DiskEdits.
// A running guest keeps the hardware that it booted with, except for the changes to its drives that can be made live.
// Package hotplug plans the other live changes.
func Apply(d *txn.Draft, given *droverv1.VirtualMachine, found Volumes) (warnings []string, err error) {
	edits, err := planDisks(d, given, found)
	if err != nil {
		return nil, err
	}
	name := given.GetMetadata().GetName()
	var vm *droverv1.VirtualMachine
	if stored := d.State().VM(name); stored != nil {
		vm = txn.Edit(d, stored)
	} else {
		vm = &droverv1.VirtualMachine{Metadata: d.NewMeta(name), Status: &droverv1.VirtualMachineStatus{HardwareLevel: uint32(d.State().Level())}}
		d.Create(vm)
	}
	txn.CopyMeta(vm, given)

	before, booted := vm.GetSpec(), object.RunningSpec(vm)
	vm.Spec = edits.spec
	vm.Spec.PowerState = cmp.Or(vm.GetSpec().GetPowerState(), before.GetPowerState(), PowerOn)
	// A client that does not know the field leaves it out, so only 0s removes it.
	vm.Spec.MaxPause = cmp.Or(vm.GetSpec().GetMaxPause(), before.GetMaxPause())
	if vm.GetSpec().GetMaxPause().AsDuration() == 0 {
		vm.Spec.MaxPause, vm.Status.Reading = nil, nil
	}
	assignMACs(d, vm.GetSpec().GetInterfaces(), before.GetInterfaces())
	warnings = slices.Concat(edits.warnings, imageWarnings(vm, before), overcommitWarnings(d.State(), vm, given.GetSpec()))
	if !SameHardware(before, vm.GetSpec()) {
		recordDriveNames(vm.GetStatus(), booted)
	}

	withdraw(vm, edits.changes)
	if changes := slices.Concat(edits.changes, hotChanges(d.State(), vm, before)); len(changes) > 0 {
		queue(vm, changes)
		d.Note(vm, "ChangesPending", "asked for %s to its drives", spelling.Count(len(changes), "change"))
	}
	setRunningSpec(d, vm, booted)
	if vm.GetStatus().GetPhase() == Failed && !proto.Equal(before, vm.GetSpec()) {
		vm.Status.Phase = Stopped // the new spec deserves a try
	}
	Reconcile(d, vm)
	return warnings, nil
}

// Sized returns a VM's spec with what its flavor adds, as the draft will leave that.
func Sized(d *txn.Draft, vm *droverv1.VirtualMachine) *droverv1.VirtualMachineSpec {
	flavor, _ := d.Find(state.KindFlavor, vm.GetSpec().GetFlavor()).(*droverv1.Flavor)
	return hardware.Sized(vm, vm.GetSpec(), flavor)
}

// setRunningSpec records the hardware that a VM has, if that is not simply its spec. A cold move and work on disks also go by the
// hardware that they began with.
func setRunningSpec(d *txn.Draft, vm *droverv1.VirtualMachine, running *droverv1.VirtualMachineSpec) {
	status := vm.GetStatus()
	status.RunningSpec = nil
	inUse := status.GetHost() != "" || status.GetMigration() != "" || status.GetOperation().GetWork() != nil
	if inUse && (vm.GetSpec().GetFlavor() != "" || !SameHardware(running, Sized(d, vm))) {
		status.RunningSpec = running
	}
}

// SameHardware reports whether two specs differ only in fields that take effect without a restart.
func SameHardware(a, b *droverv1.VirtualMachineSpec) bool {
	return trait.Equal(a, b, droverv1.Trait_TRAIT_HARDWARE)
}

// assignMACs gives each interface without an address the one that it had on that network, or a new one.
func assignMACs(d *txn.Draft, interfaces, before []*droverv1.Interface) {
	taken := func(mac string) bool {
		return slices.ContainsFunc(interfaces, func(nic *droverv1.Interface) bool { return nic.GetMac() == mac })
	}
	for _, nic := range interfaces {
		if mac, err := net.ParseMAC(nic.GetMac()); err == nil {
			nic.Mac = mac.String()
		}
	}
	for _, nic := range interfaces {
		for _, old := range before {
			if nic.GetMac() == "" && old.GetNetwork() == nic.GetNetwork() && !taken(old.GetMac()) {
				nic.Mac = old.GetMac()
			}
		}
		for nic.GetMac() == "" {
			// Locally administered, with enough random bits that other clusters on the network will not clash.
			mac := net.HardwareAddr{0x52, 0, 0, 0, 0, 0}
			_, _ = d.Random().Read(mac[1:]) // it never fails
			if !d.State().HasMAC(mac.String()) && !taken(mac.String()) {
				nic.Mac = mac.String()
			}
		}
	}
}
