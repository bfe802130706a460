// Package adoption makes VMs of libvirt's domains, and hands them back.
package adoption

import (
	"cmp"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/trait"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var notInName = regexp.MustCompile(`[^a-z0-9.]+`)

// Adopt creates a VM for a libvirt domain that a host's agent has described. The agent then takes the domain over.
func Adopt(t *txn.Turn, request *droverv1.AdoptRequest, found *droverv1.VirtualMachine) (*droverv1.AdoptResponse, error) {
	t = t.DryRun(request.GetDryRun())
	name := cmp.Or(request.GetName(), strings.Trim(notInName.ReplaceAllString(strings.ToLower(request.GetDomain()), "-"), "-."))
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm := proto.CloneOf(found)
		vm.Metadata = d.NewMeta(name)
		vm.Metadata.Uid, vm.Spec.PowerState = found.GetMetadata().GetUid(), vmctl.PowerOn
		if err := checkAdoptable(d, vm, request); err != nil {
			return err
		}
		status, host := vm.GetStatus(), d.State().Host(request.GetHost())
		status.Phase, status.Host, status.Adoption.Host = vmctl.Running, host.Name, host.Name
		status.ArrivalTime, status.PlacementTime = d.Timestamp(), d.Timestamp()
		status.Reserved, status.Volumes = state.Requests(vm.GetSpec()).Proto(), vmctl.VolumesOf(vm.GetSpec())
		// The same domain may have been adopted and released before, and a host never boots a generation twice.
		status.HostGeneration = d.State().Revision()
		for _, pool := range status.GetPools() {
			if host.Pool(pool.GetName()) == nil {
				return apierror.New(apierror.WrongPhase, "cannot adopt %s: %s cannot use its pool %s", request.GetDomain(), host.Name, pool.GetName())
			}
			pool.Id, pool.Local = host.Pool(pool.GetName()).GetId(), host.Pool(pool.GetName()).GetLocal()
		}
		d.Create(vm)
		d.Note(vm, "Adopted", "adopted the domain %s on %s", request.GetDomain(), host.Name)
		return nil
	})
	return &droverv1.AdoptResponse{Vm: t.State().VM(name)}, err
}

func checkAdoptable(d *txn.Draft, vm *droverv1.VirtualMachine, request *droverv1.AdoptRequest) error {
	if !d.HostReady(request.GetHost()) {
		return apierror.New(apierror.WrongPhase, "cannot adopt %s: %s is not ready", request.GetDomain(), request.GetHost())
	}
	for other := range d.State().VMs() {
		if other.GetMetadata().GetUid() == vm.GetMetadata().GetUid() {
			return apierror.New(apierror.InUse, "cannot adopt %s: %s has its UUID", request.GetDomain(), object.Describe(other))
		}
	}
	for h := range d.State().Hosts() {
		for _, other := range h.Status().GetForeignDomains() {
			if other.GetUuid() == vm.GetMetadata().GetUid() && h.Name != request.GetHost() {
				return apierror.New(apierror.InUse, "cannot adopt %s: %s has a domain with its UUID too, and could run it a second time; "+
					"remove %s there with virsh first", request.GetDomain(), h.Name, other.GetName())
			}
		}
	}
	if d.State().VM(vm.GetMetadata().GetName()) != nil {
		return apierror.New(apierror.InUse, "cannot adopt %s: there is a %s already; give it another name",
			request.GetDomain(), object.Describe(vm))
	}
	if violations := validate.Object(vm); len(violations) > 0 {
		return txn.Invalid("the domain "+request.GetDomain()+", as a VM,", "", violations)
	}
	return nil
}

// Release has a VM's host hand it back to libvirt.
func Release(t *txn.Turn, request *droverv1.ReleaseRequest) (*droverv1.ReleaseResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		switch status := vm.GetStatus(); {
		case err != nil || status.GetDisposal() == vmctl.Releasing:
			return err
		case unsafeToRelease(vm) != nil:
			return apierror.New(apierror.WrongPhase, "cannot release %s: %s", request.GetVm(), unsafeToRelease(vm).GetMessage())
		case state.HasSnapshots(vm):
			return apierror.New(apierror.WrongPhase, "cannot release %s: libvirt would not know of its snapshots; "+
				"run drover snapshot delete %[1]s --all first", request.GetVm())
		case status.GetHost() == "" && status.GetMigration() == "" && status.GetAdoption() != nil:
			host := cmp.Or(vmctl.HolderOf(d, status), d.State().Host(status.GetLastHost()))
			if len(status.GetAdoption().GetObstacles()) > 0 {
				host = d.State().Host(status.GetAdoption().GetHost())
			}
			if !host.Ready() {
				return apierror.New(apierror.WrongPhase, "cannot release %s: the host that has its disks is not ready", request.GetVm())
			}
			status.Phase = vmctl.Stopping
			status.Host = host.Name
			status.HostGeneration = status.GetHostGeneration() + 1
			status.Message = ""
			status.NominatedHost = ""
		case status.GetPhase() != vmctl.Running || status.GetMigration() != "" || d.State().Unsettled(request.GetVm(), status.GetHost()) != nil:
			return apierror.New(apierror.WrongPhase, "cannot release %s: it has to be running, and not migrating", request.GetVm())
		}
		vm.Metadata.DeletionTimestamp = d.Timestamp()
		vm.Status.Disposal = vmctl.Releasing
		vm.Status.Eviction = nil
		vm.Status.Message = ""
		return nil
	})
	return &droverv1.ReleaseResponse{Vm: t.State().VM(request.GetVm())}, err
}

// unsafeToRelease returns a condition under which releasing the VM could lose data or start a second copy, or nil.
func unsafeToRelease(vm *droverv1.VirtualMachine) *droverv1.Condition {
	return cmp.Or(object.Condition(vm, vmctl.DriveChanged), object.Condition(vm, droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB),
		object.Condition(vm, vmctl.Conflict),
		object.Condition(vm, vmctl.Operating))
}

// CheckUnchanged refuses a change to an adopted VM's devices, because it boots from its own XML and would not get them.
func CheckUnchanged(d *txn.Draft, given *droverv1.VirtualMachine) validate.Violations {
	stored := d.State().VM(given.GetMetadata().GetName())
	if stored.GetStatus().GetAdoption() == nil {
		return nil
	}
	changed, _ := d.Find(state.KindVM, given.GetMetadata().GetName()).(*droverv1.VirtualMachine)
	cpu := changed.GetSpec().GetCpu()
	if trait.Equal(stored.GetSpec(), changed.GetSpec(), droverv1.Trait_TRAIT_DEVICE) && cpu.GetTopology() == nil && !cpu.GetDedicated() {
		return nil
	}
	const message = "an adopted VM keeps its boot and its devices; to change them, release it, edit the domain, and adopt it again"
	return validate.Violations{{Field: "spec", Message: message}}
}
