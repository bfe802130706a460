package state

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// StackID is equal for hosts that run guests with the same CPU, kernel, QEMU, libvirt, firmware and security driver.
// Such hosts are twins: what a migration between two stacks shows is taken to hold for all of their hosts.
type StackID string

// HardwareID is equal for guests with the same CPU, machine type, firmware and device models. One canary stands for all of them.
type HardwareID string

// digest returns a short ID for a list of facts. IDs are stored, so changing the facts makes the cluster forget its verdicts.
func digest(facts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(facts, separator)))
	return unique.Make(hex.EncodeToString(sum[:5])).Value()
}

// StackOf leaves out what is a host's own, such as its networks and pools, and the frequency of its clock, which varies a little
// from boot to boot.
func StackOf(status *droverv1.HostStatus) StackID {
	platform := status.GetPlatform()
	facts := append(cpuFacts(status.GetCpu()), status.GetLibvirtVersion(), status.GetQemuVersion(), platform.GetKernelVersion(),
		platform.GetLibtpmsVersion(), romFacts(platform.GetRoms()),
		fmt.Sprint(int32(status.GetAccelerator()), int32(platform.GetSecurityDriver()), platform.GetApicv()))
	for _, image := range platform.GetFirmware() {
		facts = append(facts, firmwareFacts(image))
	}
	return StackID(digest(facts...))
}

// HardwareOf is for a VM that runs.
func HardwareOf(vm *droverv1.VirtualMachine) HardwareID {
	status, platform := vm.GetStatus(), vm.GetStatus().GetPlatform()
	return HardwareID(digest(append(cpuFacts(status.GetCpu()), status.GetMachineType(), firmwareFacts(platform.GetFirmware()),
		romFacts(platform.GetRoms()), strings.Join(platform.GetDeviceModels(), ","), fmt.Sprint(platform.GetMultiCore()))...))
}

func cpuFacts(c *droverv1.CPU) []string {
	return []string{
		c.GetArchitecture(), c.GetVendor(), c.GetModel(), strings.Join(c.GetFeatures(), ","), c.GetSignature(), c.GetMicrocode(),
		fmt.Sprint(int32(c.GetMode()), c.GetAddressBits()),
	}
}

func firmwareFacts(image *droverv1.FirmwareImage) string {
	return fmt.Sprint(image.GetSize(), image.GetVariablesSize(), image.GetSecureBoot())
}

func romFacts(roms map[string]uint32) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(roms)) {
		fmt.Fprintf(&text, "%s=%d,", name, roms[name])
	}
	return text.String()
}

// Stack returns the host's stack as it is stored and shown.
func (h *Host) Stack() *droverv1.Stack {
	status := h.Status()
	var parts []string
	add := func(label, value string) {
		if value != "" {
			parts = append(parts, strings.TrimSpace(label+" "+value))
		}
	}
	add("", status.GetCpu().GetModel())
	add("QEMU", status.GetQemuVersion())
	add("libvirt", status.GetLibvirtVersion())
	add("Linux", status.GetPlatform().GetKernelVersion())
	if driver := status.GetPlatform().GetSecurityDriver(); driver > droverv1.SecurityDriver_SECURITY_DRIVER_NONE {
		add("", spelling.Of(driver))
	}
	return &droverv1.Stack{Id: string(h.StackID), Description: strings.Join(parts, ", ")}
}
