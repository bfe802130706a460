package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Description is a cluster as a file or an export gives it, for planning without a leader.
type Description struct {
	Objects []object.Typed
	// Catalogs has CPU models by the IDs that hosts refer to, and Fallback those of other hosts.
	Catalogs map[string]*cpu.Catalog
	Fallback *cpu.Catalog
}

// Exported returns the description of what the API's Export has sent.
func Exported(objects []object.Typed, catalogs map[string]*droverv1.CPUCatalog) Description {
	d := Description{Objects: objects, Catalogs: map[string]*cpu.Catalog{}}
	for id, catalog := range catalogs {
		d.Catalogs[id] = cpu.CatalogFromProto(catalog)
	}
	return d
}

// State returns the cluster that is described. A host is ready, and a VM with a host is running,
// unless they say otherwise.
func (d Description) State() (*State, error) {
	d.Objects = slices.Clone(d.Objects)
	for i, typed := range d.Objects {
		d.Objects[i] = proto.CloneOf(typed)
	}
	return d.Consume()
}

// Consume is State for a description that is not needed again. Its objects become the state's.
func (d Description) Consume() (*State, error) {
	s := New()
	s.fallback = cmp.Or(d.Fallback, s.fallback)
	for id, catalog := range d.Catalogs {
		s.catalogs.Set(id, catalog)
	}
	byKind := map[droverv1.Kind][]object.Typed{}
	for _, typed := range d.Objects {
		kind := object.KindOf(typed)
		byKind[kind] = append(byKind[kind], typed)
	}
	objects := d.Objects[:0]
	for _, kind := range Kinds() {
		// A VM that states its pinning comes before any for which one has to be chosen.
		slices.SortStableFunc(byKind[kind], func(a, b object.Typed) int { return cmp.Compare(pinnedParts(b), pinnedParts(a)) })
		objects = append(objects, byKind[kind]...)
	}
	for _, typed := range objects {
		meta := typed.GetMetadata()
		if before := s.Get(object.KindOf(typed), meta.GetName()); before != nil && before.GetMetadata().GetResourceVersion() != 0 {
			return nil, fmt.Errorf("%s is described twice", object.Describe(typed))
		}
		switch o := typed.(type) {
		case *droverv1.Host:
			completeHost(o)
		case *droverv1.VirtualMachine:
			if err := s.completeVM(o); err != nil {
				return nil, err
			}
		}
		s.revision++
		meta.ResourceVersion = s.revision
		s.store(Change{After: typed})
	}
	described, err := s.describedUsage()
	if err != nil {
		return nil, err
	}
	s.usage = described
	return s, nil
}

func pinnedParts(typed object.Typed) int {
	vm, _ := typed.(*droverv1.VirtualMachine)
	return len(vm.GetStatus().GetPinning().GetNodes()) + len(vm.GetStatus().GetPinning().GetPciDevices())
}

func completeHost(host *droverv1.Host) {
	labels := host.GetMetadata().GetLabels()
	for key, value := range labels {
		// If both spellings are there, a veto in either counts.
		if canonical := LabelKey(key); canonical != key {
			delete(labels, key)
			if labels[canonical] != "false" {
				labels[canonical] = value
			}
		}
	}
	if models := host.GetStatus().GetCpuModels(); !slices.IsSorted(models) {
		host.Status.CpuModels = slices.Sorted(slices.Values(models))
	}
}

func (s *State) completeVM(vm *droverv1.VirtualMachine) error {
	// A VM that no cluster has stored is like one that is created now.
	if vm.GetMetadata().GetUid() == "" && vm.GetSpec().GetFlavor() != "" && vm.GetStatus().GetAdoption() == nil {
		vm.Status = cmp.Or(vm.GetStatus(), new(droverv1.VirtualMachineStatus))
		vm.Status.HardwareLevel = cmp.Or(vm.GetStatus().GetHardwareLevel(), uint32(version.CurrentLevel()))
	}
	status := vm.GetStatus()
	switch status.GetPhase() {
	case droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED,
		droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED,
		droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING:
		status.Host = ""
	default:
	}
	if status.GetHost() == "" {
		return nil
	}
	if s.Host(status.GetHost()) == nil {
		return fmt.Errorf("%s is on host %q, which is not described", object.Describe(vm), status.GetHost())
	}
	status.Phase = cmp.Or(status.GetPhase(), droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING)
	if violations := s.Dangling(vm); len(violations) > 0 {
		return fmt.Errorf("%s: %s", object.Describe(vm), violations[0])
	}
	if sized := s.Hardware(vm); sized != vm.GetSpec() {
		status.RunningSpec = sized
	}
	if demand := pinning.DemandOf(object.RunningSpec(vm)); demand != nil && status.GetPinning() == nil {
		status.Pinning = s.Host(status.GetHost()).Layout.Room(s.TakenOn(status.GetHost())).Pin(demand)
	}
	if status.GetReserved() == nil {
		status.Reserved = Requests(object.RunningSpec(vm)).Proto()
	}
	return nil
}
