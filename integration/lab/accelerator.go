package lab

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab/guest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// probeLimit is about what emulation needs to boot the guest, so a slower KVM is no loss.
const probeLimit = 5 * time.Second

func (l *Lab) chooseAccelerator(ctx context.Context, o Options) droverv1.Accelerator {
	if o.Accelerator != droverv1.Accelerator_ACCELERATOR_UNSPECIFIED {
		return o.Accelerator
	}
	o.Log.Info("trying to boot the guest on KVM")
	if err := l.tryKVM(ctx, o.Hosts); err != nil {
		o.Log.Info("falling back to emulation", "reason", err)
		return droverv1.Accelerator_ACCELERATOR_EMULATION
	}
	return droverv1.Accelerator_ACCELERATOR_KVM
}

func (l *Lab) tryKVM(ctx context.Context, hosts []Host) error {
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return err
	}
	cpu := "host"
	if reflect.DeepEqual(hosts, DefaultHosts()) {
		// Hiding a feature makes hosts differ only if KVM can provide that feature, whatever the real CPU has.
		cpu += ",avx2=on,adx=on,enforce=on"
	}
	// Under some hypervisors /dev/kvm opens, runs firmware and then hangs on Linux.
	return l.bootGuest(ctx, probeLimit, "-accel", "kvm", "-cpu", cpu)
}

// bootGuest boots the guest in a QEMU of its own, without a network, as far as its ready message.
func (l *Lab) bootGuest(ctx context.Context, limit time.Duration, cpuOptions ...string) error {
	return l.awaitReadyMessage(ctx, limit, append(cpuOptions,
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio", "-machine", "q35", "-m", "192",
		"-kernel", l.dir.path(poolDir, kernelVolume), "-initrd", l.dir.path(poolDir, initrdVolume), "-append", kernelParameters,
	))
}

// awaitReadyMessage runs a QEMU until the guest's ready message appears on its standard output.
func (l *Lab) awaitReadyMessage(ctx context.Context, limit time.Duration, arguments []string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	qemu := exec.CommandContext(ctx, l.plan.QEMU, arguments...)
	var complaints bytes.Buffer
	qemu.Stderr = &complaints
	console, err := qemu.StdoutPipe()
	if err != nil {
		return err
	}
	// No supervisor watches this QEMU. Pdeathsig does, but it follows the thread and not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	qemu.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if err := qemu.Start(); err != nil {
		return err
	}
	ready := false
	for lines := bufio.NewScanner(console); !ready && lines.Scan(); {
		ready = strings.Contains(lines.Text(), guest.ReadyMessage)
	}
	late := ctx.Err() != nil
	cancel()
	_ = qemu.Wait() // The console has told more than the status would.
	switch {
	case ready:
		return nil
	case late:
		return fmt.Errorf("the guest did not boot within %s", limit)
	}
	complaint, _, _ := strings.Cut(complaints.String(), "\n")
	return errors.New(strings.TrimSpace("QEMU ended before the guest had booted. " + complaint))
}
