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
	rule:   CPU,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool {
		if !v.migrating() {
			return v.wanted.Fits(&h.CPU, v.state.Fallback())
		}
		return cpu.Compare(&v.frozen, &h.CPU.CPU) == 0 && v.knowsModel(h)
	},
	reasons: func(v *subject, h *state.Host) []string {
		if !v.migrating() {
			return one(v.wanted.Misfit(&h.CPU, v.state.Fallback()))
		}
		reasons := cpu.Compare(&v.frozen, &h.CPU.CPU).Reasons(&v.frozen, &h.CPU.CPU)
		if !v.knowsModel(h) {
			reasons = append(reasons, fmt.Sprintf("its libvirt and QEMU do not know the guest's CPU model, %s", v.frozen.Model))
		}
		return reasons
	},
}

// knowsModel matters because the target is asked for the guest's CPU by its model's name.
func (v *subject) knowsModel(h *state.Host) bool {
	named := v.frozen.Mode != cpu.Passthrough && v.frozen.Model != ""
	return !named || h.CPU.Catalog == nil || h.CPU.Catalog.Model(v.frozen.Model) != nil
}

var vetoFilter = filter{
	rule:   CPUVeto,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool { return !v.migrating() || !h.Vetoes(v.frozen.Model) },
	reasons: func(v *subject, _ *state.Host) []string {
		return one(fmt.Sprintf("an operator has vetoed it for guests of this CPU model, with the label %s%s=false", state.MigrationPrefix, v.frozen.Model))
	},
}

// FrozenCPU returns the CPU by which a running VM is judged.
func FrozenCPU(s *state.State, vm *droverv1.VirtualMachine) cpu.CPU { return newSubject(s, vm).frozen }

// CPURemedy says what would let a VM reach hosts that its CPU keeps it from.
func CPURemedy(vm *droverv1.VirtualMachine) string {
	if vm.GetStatus().GetCpu().GetMode() == cpu.Baseline {
		return "stop and start the VM to give it the baseline of today's hosts of one vendor"
	}
	return "restart the VM with cpu.mode baseline to make it movable between hosts of one vendor"
}
