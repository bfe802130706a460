package host

import (
	"fmt"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// reportLostFeatures warns if a host has lost CPU features, as after a microcode update. It names the guests that the
// host can no longer take, and those that now have no target at all.
func reportLostFeatures(d *txn.Draft, host *droverv1.Host, before *state.Host) {
	now := cpu.FromProto(host.GetStatus().GetCpu())
	lost := before.CPU.Features.Minus(now.Features)
	if lost.Empty() {
		return
	}
	var affected, stranded []string
	for vm := range d.State().VMs() {
		guest := cpu.FromProto(vm.GetStatus().GetCpu())
		if !guest.Features.Overlaps(lost) {
			continue
		}
		reach := d.Fleet().Reach(vm)
		if name := vm.GetMetadata().GetName(); reach.Has(before.Name) {
			affected = append(affected, name)
			if reach.Len() == 1 {
				stranded = append(stranded, name)
			}
		} else if vm.GetStatus().GetHost() == before.Name {
			affected = append(affected, name)
		}
	}
	const named = 20
	message := fmt.Sprintf("it has lost the CPU features %s; no running VM is affected", lost)
	if len(affected) > 0 {
		message = fmt.Sprintf("it has lost the CPU features %s, and can no longer take %s", lost, spelling.Some(affected, named))
	}
	if len(stranded) > 0 {
		message += "; left with no target: " + spelling.Some(stranded, named)
	}
	d.Warn(host, "CPUFeaturesLost", "%s", message)
	for _, name := range stranded[:min(len(stranded), named)] {
		d.Warn(d.State().VM(name), "Stranded", "its last migration target, %s, has lost the CPU features %s", before.Name, lost)
	}
}

// reportWeakNewcomer warns if a host that has just joined lacks CPU features of running guests of its own vendor.
func reportWeakNewcomer(d *txn.Draft, host *droverv1.Host) {
	own := cpu.FromProto(host.GetStatus().GetCpu())
	var shutOut []string
	var lacking cpu.Set
	// The state keeps one copy of each CPU, and a fleet's guests have few.
	tooRich := map[*droverv1.CPU]bool{nil: false}
	for vm := range d.State().VMs() {
		frozen := vm.GetStatus().GetCpu()
		if _, judged := tooRich[frozen]; !judged {
			guest := cpu.FromProto(frozen)
			missing := cpu.Lacking(&guest, &own)
			tooRich[frozen] = own.Described() && guest.SameMake(&own) && !missing.Empty()
			if tooRich[frozen] {
				lacking = lacking.Plus(missing)
			}
		}
		if tooRich[frozen] && vm.GetStatus().GetHost() != "" {
			shutOut = append(shutOut, vm.GetMetadata().GetName())
		}
	}
	if len(shutOut) > 0 {
		d.Warn(host, "WeakerHost", "%s cannot use it, as it lacks %s; see drover mobility --to %s",
			spelling.Some(shutOut, 10), spelling.Some(lacking.Names(), 10), host.GetMetadata().GetName())
	}
}
