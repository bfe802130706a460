package domain

import (
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// plan returns the CPU that the leader planned, and what the user asked for. The mode comes from the plan, because the cluster's
// default may have changed since.
func plan(vm *nodev1.Assignment) (cpu.CPU, cpu.Request) {
	planned := cpu.FromProto(vm.GetCpu())
	return planned, cpu.NewRequest(vm.GetSpec().GetCpu(), planned.Mode)
}

func setCPU(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
	planned, request := plan(vm)
	require, disable := request.Add, request.Hidden(site.CPU.Features)
	switch planned.Mode {
	case cpu.Passthrough:
		d.CPU = &libvirtxml.DomainCPU{Mode: "host-passthrough", Features: cpuxml.Features(require, disable)}
		if site.Accelerator == droverv1.Accelerator_ACCELERATOR_EMULATION {
			d.CPU.Mode = "maximum"
		}
	case cpu.HostModel:
		d.CPU = &libvirtxml.DomainCPU{Mode: "host-model", Features: cpuxml.Features(require, disable)}
	case cpu.Baseline:
		model := site.CPU.Catalog.Model(planned.Model)
		if model == nil {
			return fmt.Errorf("this host's libvirt does not know the baseline's model, %s", planned.Model)
		}
		require, disable = cpu.Express(model, planned.Features, site.CPU.Features)
		fallthrough
	default:
		d.CPU = cpuxml.Custom(planned.Model, require, disable)
		// libvirt's own check compares with the physical CPU, which is not what a guest can get. Instead, FrozenCPU checks what QEMU
		// really provided, before the guest runs.
		d.CPU.Check = "none"
	}
	if planned.Mode != cpu.Passthrough && planned.AddressBits != 0 && planned.AddressBits != cpu.DefaultAddressBits {
		d.CPU.MaxPhysAddr = &libvirtxml.DomainCPUMaxPhysAddr{Mode: "emulate", Bits: uint(planned.AddressBits)}
	}
	if planned.TSCKHz != 0 { // libvirt migrates a guest with invtsc only if its frequency is fixed
		fixTSC(d, planned.TSCKHz)
	}
	return nil
}

// dropUnnamed removes the disabled features that this host's libvirt does not know by name, or that the plan says a possible
// target's does not. libvirt refuses a domain that mentions a feature it does not know.
func dropUnnamed(d *libvirtxml.Domain, vm *nodev1.Assignment, host *cpu.Host) {
	if d.CPU == nil {
		return
	}
	d.CPU.Features = slices.DeleteFunc(d.CPU.Features, func(f libvirtxml.DomainCPUFeature) bool {
		unknown := host.Catalog.Complete() && !host.Catalog.Features().Has(cpu.FeatureName(f.Name))
		return f.Policy == "disable" && (unknown || slices.Contains(vm.GetPlatform().GetUnnamedCpuFeatures(), f.Name))
	})
}

// FrozenCPU returns the CPU that a new domain really has, given its live XML, or an error if that
// breaks the plan.
func FrozenCPU(live string, vm *nodev1.Assignment, host *cpu.Host) (*droverv1.CPU, error) {
	planned, request := plan(vm)
	got := planned
	if planned.Mode == cpu.Passthrough {
		// Its live XML lists no features. It has the host's, as they are now and not as they were reported.
		got = request.Plan(host, nil, host.Catalog, 0)
		planned = got
	} else {
		description, err := cpuxml.ReadOne(live)
		description.Running = false // that would drop some features, which Freeze judges better because it knows the host
		if err == nil {
			got, err = description.Resolve(host.Catalog)
		}
		if err != nil {
			return nil, fmt.Errorf("read back the guest's CPU: %w", err)
		}
		planned.Model = got.Model
	}
	frozen, err := request.Freeze(&planned, got.Features, &host.CPU)
	return frozen.Proto(), err
}

// CheckCPU returns the reasons why this host cannot give a running guest its CPU.
func CheckCPU(vm *nodev1.Assignment, host *cpu.Host) []string {
	guest, request := plan(vm)
	guest.Masked = request.Hidden(host.Features)
	return cpu.Compare(&guest, &host.CPU).Reasons(&guest, &host.CPU)
}
