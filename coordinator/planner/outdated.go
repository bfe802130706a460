package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// securityFeatures are the CPU flags through which a guest's kernel learns of a mitigation, and uses it. The flags that only say
// that a CPU is not affected are left out, as a guest without them is slower and no less safe.
var securityFeatures = cpu.NewSet(
	"spec-ctrl", "stibp", "ibrs", "ibpb", "amd-stibp", "ibrs-all", "auto-ibrs", "ipred-ctrl", "rrsba-ctrl", "bhi-ctrl", // Spectre v2
	"ssbd", "amd-ssbd", "virt-ssbd", "amd-psfd", "intel-psfd", // speculative store bypass and forwarding
	"md-clear", "fb-clear", "rfds-clear", "verw-clear", "tsx-ctrl", // sampling of buffers
	"flush-l1d", "ibpb-brtype", "sbpb", // L1TF and SRSO
	"arch-capabilities", // the register that holds several of these
)

// nesting is never counted as a gain, and with it its sub-features. A host can offer it and still give a host-model guest none.
var nesting = cpu.NewSet("vmx", "svm")

// Renewals says what a restart would bring running VMs. It is valid until its fleet follows a change.
type Renewals struct {
	fleet *scheduler.Fleet
	// deprecated has the machine types that any host has deprecated, as that host will be the first to lose them.
	deprecated map[string]bool
	known      map[renewalKey]*droverv1.Outdated
}

// renewalKey is equal for VMs that a restart would change alike.
type renewalKey struct {
	shape                 scheduler.Shape
	stack                 state.StackID
	machine               string
	adopted, bootedAsItIs bool
}

// NewRenewals returns those of a fleet.
func NewRenewals(fleet *scheduler.Fleet) *Renewals {
	r := &Renewals{fleet: fleet, deprecated: map[string]bool{}, known: map[renewalKey]*droverv1.Outdated{}}
	var last []string
	for h := range fleet.State().Hosts() {
		if types := h.Status().GetDeprecatedMachineTypes(); !slices.Equal(types, last) {
			last = types
			for _, machine := range types {
				r.deprecated[machine] = true
			}
		}
	}
	return r
}

// Of returns how a VM with a host is behind, or nil. shape is that of its Reach. VMs that are alike share the result.
func (r *Renewals) Of(vm *droverv1.VirtualMachine, shape scheduler.Shape) *droverv1.Outdated {
	h := r.fleet.State().Host(vm.GetStatus().GetHost())
	// A shape has the hardware that the guest runs with, and not the changes that wait for a restart.
	if vm.GetStatus().GetRunningSpec() != nil && len(hardware.RestartDue(vm, r.fleet.State().NextHardware(vm))) > 0 {
		return r.compare(vm, h)
	}
	key := renewalKey{shape: shape, stack: h.StackID, adopted: vm.GetStatus().GetAdoption() != nil, bootedAsItIs: bootedAsItIs(vm, h)}
	if types := h.Status().GetMachineTypes(); len(types) > 0 {
		key.machine = types[0]
	}
	outdated, known := r.known[key]
	if !known {
		outdated = r.compare(vm, h)
		r.known[key] = outdated
	}
	return outdated
}

func (r *Renewals) compare(vm *droverv1.VirtualMachine, h *state.Host) *droverv1.Outdated {
	status, outdated := vm.GetStatus(), new(droverv1.Outdated)
	if r.deprecated[status.GetMachineType()] {
		outdated.DeprecatedMachineType = status.GetMachineType()
	}
	// An adopted VM boots from its own definition, as it did before.
	if status.GetAdoption() == nil {
		next, everywhere := r.fleet.NextBoot(vm)
		running, mode := r.fleet.FrozenCPU(vm), next.CPU.Mode
		// A guest that has taken this very host's CPU would get the same again, even if that was less than the host had offered.
		hasAllItGets := mode != cpu.Baseline && mode == running.Mode && bootedAsItIs(vm, h)
		// A named model never changes by itself. Only features that every host has count, so a restart never costs a target for them.
		if mode != cpu.Custom && mode != cpu.None && !hasAllItGets && running.Described() && h.CPU.Described() {
			gained := cpu.Lacking(&cpu.CPU{Features: everywhere.Minus(nesting)}, &running)
			outdated.Features, outdated.SecurityFeatures = gained.Names(), gained.Common(securityFeatures).Names()
		}
		types := h.Status().GetMachineTypes()
		if would := slices.Index(types, next.MachineType); would >= 0 && would < slices.Index(types, status.GetMachineType()) {
			outdated.MachineType = next.MachineType
		}
		outdated.Firmware = newFirmware(status.GetPlatform(), next.Platform, h.Status().GetPlatform())
		if RestartHelps(outdated) && next.CPU.Described() {
			outdated.LostFeatures = cpu.Lacking(&running, &next.CPU).Names()
		}
	}
	if !RestartHelps(outdated) && outdated.GetDeprecatedMachineType() == "" {
		return nil
	}
	return outdated
}

// bootedAsItIs reports whether a guest is known to have booted on its host, since that last changed.
func bootedAsItIs(vm *droverv1.VirtualMachine, h *state.Host) bool {
	booted := vm.GetStatus().GetStartTime()
	return booted != nil && !vm.GetStatus().GetArrivalTime().AsTime().After(booted.AsTime()) &&
		!h.Status().GetStackChange().GetTime().AsTime().After(booted.AsTime())
}

// newFirmware goes by sizes, as firmware does not tell its version. Images have only ever grown, and an update that keeps
// the size goes unnoticed.
func newFirmware(running, next *droverv1.GuestPlatform, host *droverv1.HostPlatform) string {
	name, has, would := "UEFI", running.GetFirmware().GetSize(), next.GetFirmware().GetSize()
	if running.GetFirmware() == nil {
		name, has, would = "a BIOS", running.GetRoms()[hazard.BIOS], host.GetRoms()[hazard.BIOS]
	}
	if has == 0 || would <= has {
		return ""
	}
	return fmt.Sprintf("%s of %s in place of %s", name, quantity.Bytes(would), quantity.Bytes(has))
}

// RestartHelps reports whether a restart would bring a VM anything.
func RestartHelps(o *droverv1.Outdated) bool {
	return len(o.GetFeatures()) > 0 || o.GetMachineType() != "" || o.GetFirmware() != ""
}

// DescribeOutdated returns clauses about a VM, or "" for nil.
func DescribeOutdated(o *droverv1.Outdated) string {
	const named = 12
	var gains, clauses []string
	if features := o.GetFeatures(); len(features) > 0 {
		gains = append(gains, "the CPU features "+spelling.Some(features, named))
	}
	if o.GetMachineType() != "" {
		gains = append(gains, "the machine type "+o.GetMachineType())
	}
	if o.GetFirmware() != "" {
		gains = append(gains, o.GetFirmware())
	}
	if gains != nil {
		clauses = append(clauses, "a restart brings "+strings.Join(gains, ", and "))
	}
	if fixes := o.GetSecurityFeatures(); len(fixes) > 0 {
		clauses = append(clauses, "security fixes need "+spelling.List(fixes, "and"))
	}
	if lost := o.GetLostFeatures(); len(lost) > 0 {
		clauses = append(clauses, "it takes away "+spelling.Some(lost, named))
	}
	if o.GetDeprecatedMachineType() != "" {
		clauses = append(clauses, "the machine type "+o.GetDeprecatedMachineType()+" is deprecated")
	}
	return strings.Join(clauses, "; ")
}
