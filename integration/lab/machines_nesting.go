package lab

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/drover-kvm/drover/integration/lab/debian"
	"github.com/drover-kvm/drover/integration/lab/machine"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// nestingLimit is about what an idle emulator needs for the same probe, so a slower KVM is no loss.
const nestingLimit = 30 * time.Second

// nestingProbe is the init of a machine that only boots the lab's guest on its own KVM.
const nestingProbe = `#!/bin/sh
export PATH=` + systemPath + `
modprobe -q kvm_intel || modprobe -q kvm_amd
` + qemuProgram + ` -accel kvm -cpu host -nodefaults -no-reboot -display none -serial stdio -machine q35 -m 192 \
	-kernel /probe/kernel -initrd /probe/initrd -append '` + kernelParameters + `' </dev/null
echo o >/proc/sysrq-trigger
sleep 60
`

// chooseNesting reports whether the machines are to run on hardware KVM.
func (m machines) chooseNesting(ctx context.Context, o Options, root debian.Root) bool {
	if o.Accelerator != droverv1.Accelerator_ACCELERATOR_UNSPECIFIED {
		return o.Accelerator == droverv1.Accelerator_ACCELERATOR_KVM
	}
	o.Log.Info("trying to boot the guest on nested KVM")
	// The first probe fails much sooner where KVM does not work at all.
	err := m.tryKVM(ctx, o.Hosts)
	if err == nil {
		err = m.bootNestedGuest(ctx, nestingLimit, machine.Machine{Root: root, KVM: true})
	}
	if err != nil {
		o.Log.Info("falling back to emulated machines", "reason", err)
	}
	return err == nil
}

// bootNestedGuest boots a machine without a network, and the guest in it as far as its ready message.
func (m machines) bootNestedGuest(ctx context.Context, limit time.Duration, hardware machine.Machine) error {
	hardware.MemoryMiB = 1024
	hardware.Init = "/probe/init"
	hardware.Seed = m.dir.path(poolDir, "probe.tar")
	var seed machine.Seed
	seed.Write(hardware.Init, nestingProbe, 0o755)
	seed.Copy("/probe/kernel", m.dir.path(poolDir, kernelVolume), 0)
	seed.Copy("/probe/initrd", m.dir.path(poolDir, initrdVolume), 0)
	if err := seed.Save(hardware.Seed); err != nil {
		return err
	}
	defer func() { _ = os.Remove(hardware.Seed) }() // Down removes it too.
	if err := m.awaitReadyMessage(ctx, limit, append(hardware.Arguments(), "-no-reboot")); err != nil {
		return fmt.Errorf("inside a machine: %w", err)
	}
	return nil
}
