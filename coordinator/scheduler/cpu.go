package scheduler

import (
	"fmt"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about the guest's CPU.
const (
	CPU     Rule = "cpu"
	CPUVeto Rule = "cpu-veto"
)

// A running guest is judged by the CPU that it has, never by its spec or its present host.
var cpuFilter = filter{
	rule:    CPU,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		if !v.migrating() {
			return v.bootCPUOn(h).Fits(&h.CPU, v.state.Fallback())
		}
		guest := v.runningCPUOn(h)
		return cpu.Compare(&guest, &h.CPU.CPU) == 0 && v.knowsModel(h)
	},
	reasons: func(v *subject, h *host) []string {
		if !v.migrating() {
			return one(v.bootCPUOn(h).Misfit(&h.CPU, v.state.Fallback()))
		}
		guest := v.runningCPUOn(h)
		reasons := cpu.Compare(&guest, &h.CPU.CPU).Reasons(&guest, &h.CPU.CPU)
		if !v.knowsModel(h) {
			reasons = append(reasons, fmt.Sprintf("its libvirt and QEMU do not know the guest's CPU model, %s", v.runningCPU.Model))
		}
		return reasons
	},
	brief: (*subject).briefCPU,
}

func (v *subject) runningCPUOn(h *host) cpu.CPU { return v.state.CPUOn(h.Host, v.vm, v.runningCPU) }

// knowsCPU reports whether a running guest's CPU and a host's are both described well enough to be compared.
func (v *subject) knowsCPU(h *host) bool { return v.runningCPU.Described() && h.CPU.Described() }

// bootCPUOn returns the CPU that the VM would boot with on a host, whose aggregates may set the default.
func (v *subject) bootCPUOn(h *host) *cpu.Request {
	if h.DefaultCPU == nil || v.hardware.GetCpu().GetMode() != 0 {
		return &v.bootCPU
	}
	wanted := v.bootCPU
	wanted.Mode, wanted.Model = h.DefaultCPU.GetDefaultCpuMode(), h.DefaultCPU.GetDefaultCpuModel()
	return &wanted
}

func (v *subject) briefCPU(h *host) string {
	missing, _ := v.bootCPUOn(h).Missing(&h.CPU, v.state.Fallback())
	if v.migrating() {
		guest := v.runningCPUOn(h)
		missing = cpu.Lacking(&guest, &h.CPU.CPU)
	}
	if missing.Empty() || h.CPU.Features.Empty() {
		return "have an unsuitable CPU"
	}
	return "lack " + missing.String()
}

// knowsModel matters because the target is asked for the guest's CPU by its model's name.
func (v *subject) knowsModel(h *host) bool {
	named := v.runningCPU.Mode != cpu.Passthrough && v.runningCPU.Model != ""
	return !named || h.CPU.Catalog == nil || h.CPU.Catalog.Model(v.runningCPU.Model) != nil
}

var vetoFilter = filter{
	rule:    CPUVeto,
	lasting: true,
	static:  true,
	passes:  func(v *subject, h *host) bool { return !v.migrating() || !h.Vetoes(v.runningCPU.Model) },
	reasons: func(v *subject, _ *host) []string {
		return one(fmt.Sprintf("an operator has vetoed it for guests of this CPU model, with the label %s%s=false",
			state.MigrationPrefix, v.runningCPU.Model))
	},
	brief: briefly("are vetoed for the guest's CPU model"),
}

// FrozenCPU returns the CPU by which a running VM is judged.
func (f *Fleet) FrozenCPU(vm *droverv1.VirtualMachine) cpu.CPU { return f.subjectAlone(vm).runningCPU }

// CPURemedy says what would let a VM reach hosts that its CPU keeps it from.
func CPURemedy(vm *droverv1.VirtualMachine) string {
	if vm.GetStatus().GetCpu().GetMode() == cpu.Baseline {
		return "stop and start the VM to give it the baseline of today's hosts of one vendor"
	}
	return "restart the VM with cpu.mode baseline to make it movable between hosts of one vendor"
}
