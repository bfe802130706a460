package restore

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// takeBack records that a host runs a guest that the cluster did not expect there. found is the VM as the domain's mark
// describes it, and stored is the cluster's record, or nil. If the guest booted after that record was made, the mark
// wins.
func takeBack(d *txn.Draft, host, name string, found, stored *droverv1.VirtualMachine) (obstacle string) {
	vm := proto.CloneOf(found)
	vm.Metadata.Name = name
	booted := proto.CloneOf(found.GetSpec())
	arrivedLater := found.GetStatus().GetArrivalTime().AsTime().After(stored.GetStatus().GetArrivalTime().AsTime())
	newer := stored == nil || d.State().Restoring() && arrivedLater
	lacking := dropDangling(d, vm.GetSpec())
	if violations := validate.Object(vm); len(violations) > 0 {
		return fmt.Sprintf("the mark of its domain %s is not a valid VM: %s", name, violations[0])
	}
	if !newer {
		vm.Spec, vm.Metadata.Labels = proto.CloneOf(stored.GetSpec()), stored.GetMetadata().GetLabels()
		lacking = nil
	}
	vm.Spec.PowerState = vmctl.PowerOn
	if vm.GetSpec().GetFlavor() != "" || !vmctl.SameHardware(booted, vm.GetSpec()) {
		vm.Status.RunningSpec = booted
	}
	if obstacle := removeConflicting(d, vm); obstacle != "" {
		return obstacle
	}

	status := vm.GetStatus()
	status.Phase = vmctl.Running
	status.Host = host
	status.Storage = proto.CloneOf(stored.GetStatus().GetStorage())
	status.Reserved = state.Requests(booted).Proto()
	status.Volumes = vmctl.VolumesOf(booted)
	status.PlacementTime = status.GetArrivalTime()
	status.HostGeneration = max(status.GetHostGeneration(), stored.GetStatus().GetHostGeneration()) + 1
	status.StartTime = status.GetArrivalTime()
	if !newer {
		status.StartTime = stored.GetStatus().GetStartTime()
		status.Adoption = cmp.Or(stored.GetStatus().GetAdoption(), status.GetAdoption())
		status.DriveChanges = stored.GetStatus().GetDriveChanges()
	}
	if stored != nil {
		kept := txn.Edit(d, stored)
		kept.Spec = vm.GetSpec()
		kept.Status = status
		kept.Metadata.Labels = vm.GetMetadata().GetLabels()
		kept.Metadata.DeletionTimestamp = nil
		d.Note(kept, "Found", "found running on %s", host)
	} else {
		meta := vm.GetMetadata()
		meta.Generation, meta.CreationTimestamp = 1, cmp.Or(status.GetArrivalTime(), d.Timestamp())
		d.Create(vm)
		d.Warn(vm, "Recovered", "found running on %s, and made again from its domain's mark", host)
	}
	if len(lacking) > 0 {
		d.Warn(vm, "Recovered", "the cluster lacks its %s; apply that, and then the VM", spelling.List(lacking, "and"))
	}
	return ""
}

// dropDangling removes from a booted spec the references to objects that the cluster lacks, and returns their names. An
// image stays, because its disk has been made. If the flavor exists, it replaces the explicit size again.
func dropDangling(d *txn.Draft, spec *droverv1.VirtualMachineSpec) (lacking []string) {
	for _, r := range state.References(&droverv1.VirtualMachine{Spec: spec}) {
		if d.State().Get(r.Kind, r.Name) != nil {
			continue
		}
		lacking = append(lacking, object.Noun(r.Kind)+" "+r.Name)
		if r.Value != nil {
			*r.Value = ""
		}
	}
	if spec.GetFlavor() != "" {
		spec.Vcpus, spec.Memory = 0, ""
	}
	return lacking
}

// removeConflicting removes the VMs of a restored snapshot that have a running VM's name, volumes or addresses, since
// they must have been deleted or changed after the snapshot. Outside a restore it removes nothing, and reports the
// conflict.
func removeConflicting(d *txn.Draft, vm *droverv1.VirtualMachine) (obstacle string) {
	meta := vm.GetMetadata()
	conflicting := slices.DeleteFunc(d.State().Conflicting(vm), func(other *droverv1.VirtualMachine) bool {
		return other.GetMetadata().GetUid() == meta.GetUid()
	})
	for _, other := range conflicting {
		if other.GetStatus().GetHost() != "" || !d.State().Restoring() {
			return fmt.Sprintf("its domain %s has the name, a volume or an address of the cluster's %s; delete that, or run virsh destroy %s",
				meta.GetName(), object.Describe(other), meta.GetUid())
		}
	}
	for _, other := range conflicting {
		// A command of its own, as the name may be needed again.
		if err := d.Decide(func(d *txn.Draft) error {
			d.Warn(other, "Superseded", "removed, as the running VM %s has its name, a volume or an address; its manifest is in the snapshot",
				meta.GetName())
			d.Remove(txn.Edit(d, other))
			return nil
		}); err != nil {
			return err.Error()
		}
	}
	return ""
}
