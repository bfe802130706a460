package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/probe"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Facts implements hypervisor.Hypervisor.
func (l *Libvirt) Facts(ctx context.Context) (*hypervisor.Facts, error) {
	facts := new(hypervisor.Facts)
	c, err := l.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	var capabilitiesXML string
	if err := c.do(ctx, func() (err error) { capabilitiesXML, err = c.describeNode(facts); return err }); err != nil {
		return nil, err
	}
	var capabilities libvirtxml.Caps
	if err := capabilities.Unmarshal(capabilitiesXML); err != nil {
		return nil, fmt.Errorf("read libvirt's capabilities: %w", err)
	}
	physical, err := cpuxml.ReadOne(capabilitiesXML)
	if err != nil {
		return nil, fmt.Errorf("read libvirt's capabilities: %w", err)
	}
	facts.UUID, facts.QEMUUser = capabilities.Host.UUID, qemuUser(&capabilities)
	facts.MachineTypes, err = l.machineTypes(&capabilities, physical.CPU.Architecture)
	if err != nil {
		return nil, err
	}

	var offeredXML string
	if err := c.do(ctx, func() (err error) {
		offeredXML, err = c.ConnectGetDomainCapabilities(nil, virt.OptString{string(physical.CPU.Architecture)},
			virt.OptString{facts.MachineTypes[0]}, virt.OptString{hypervisor.DomainType(l.accelerator)}, 0)
		return err
	}); err != nil {
		return nil, err
	}
	var offered libvirtxml.DomainCaps
	if err := offered.Unmarshal(offeredXML); err != nil {
		return nil, fmt.Errorf("read libvirt's domain capabilities: %w", err)
	}
	facts.OtherMachineTypes = versionedTypes(&capabilities, physical.CPU.Architecture, func(m libvirtxml.CapsGuestMachine) bool {
		return !slices.Contains(facts.MachineTypes, m.Name)
	})
	facts.DeprecatedMachineTypes = versionedTypes(&capabilities, physical.CPU.Architecture, func(m libvirtxml.CapsGuestMachine) bool {
		return m.Deprecated == "yes"
	})
	facts.UEFI = offered.OS != nil && offers(offered.OS.Enums, "firmware", "efi")
	facts.Platform = l.prober.Platform(ctx, probe.QEMU{
		Program: offered.Path, Version: facts.QEMUVersion, LibvirtVersion: facts.LibvirtVersion, Architecture: physical.CPU.Architecture,
		MachineType: facts.MachineTypes[0], RunsAsRoot: facts.QEMUUser != nil && facts.QEMUUser.UID == 0,
		SecurityDriver: securityDriver(&capabilities),
		Emulates:       l.accelerator == droverv1.Accelerator_ACCELERATOR_EMULATION,
	})
	if devices := offered.Devices; devices != nil && devices.TPM != nil {
		facts.Platform.Tpm = new(offers(devices.TPM.Enums, "backendModel", "emulator"))
	}
	if features := offered.Features; features != nil && features.HyperV != nil && len(features.HyperV.Enums) > 0 {
		facts.Platform.Hyperv = features.HyperV.Enums[0].Values
	}
	facts.CPU, err = l.describeCPU(ctx, c, facts.LibvirtVersion, offeredXML, &physical)
	if err != nil {
		return nil, fmt.Errorf("read libvirt's domain capabilities: %w", err)
	}
	return facts, nil
}

func (c *connection) describeNode(facts *hypervisor.Facts) (capabilities string, err error) {
	_, memoryKiB, cpus, _, _, _, _, _, err := c.NodeGetInfo()
	if err != nil {
		return "", err
	}
	libvirtVersion, err := c.ConnectGetLibVersion()
	if err != nil {
		return "", err
	}
	qemuVersion, err := c.ConnectGetVersion()
	if err != nil {
		return "", err
	}
	facts.CPUs, facts.Memory = int(cpus), int64(memoryKiB)<<10
	facts.LibvirtVersion, facts.QEMUVersion = dotted(libvirtVersion), dotted(qemuVersion)
	return c.ConnectGetCapabilities()
}

func qemuUser(capabilities *libvirtxml.Caps) *hypervisor.User {
	for _, model := range capabilities.Host.SecModel {
		for _, label := range model.Labels {
			user := new(hypervisor.User)
			if _, err := fmt.Sscanf(label.Value, "+%d:+%d", &user.UID, &user.GID); model.Name == "dac" && err == nil {
				return user
			}
		}
	}
	return nil
}

func dotted(version uint64) string {
	return fmt.Sprintf("%d.%d.%d", version/1_000_000, version/1000%1000, version%1000)
}

func (l *Libvirt) describeCPU(
	ctx context.Context, c *connection, version, offeredXML string, physical *cpuxml.Description,
) (cpu.Host, error) {
	if !physical.CPU.Architecture.HasModels() {
		// There is only passthrough, so a guest gets the physical CPU.
		whole, err := physical.Resolve(nil)
		return cpu.Host{CPU: whole}, err
	}
	offered, err := cpuxml.ReadOne(offeredXML)
	if err != nil {
		return cpu.Host{}, err
	}
	catalog, err := l.catalog(ctx, c, version, &offered)
	if err != nil {
		return cpu.Host{}, err
	}
	host := cpu.Host{Catalog: catalog, Usable: offered.Usable}
	host.CPU, err = offered.Resolve(catalog)
	if err != nil {
		return host, err
	}
	if l.accelerator == droverv1.Accelerator_ACCELERATOR_EMULATION {
		host.AddressBits = cpu.DefaultAddressBits // an emulated guest sees nothing of the physical CPU
		return host, nil
	}
	host.AddressBits = cmp.Or(host.AddressBits, physical.CPU.AddressBits)
	host.TSCKHz, host.TSCScaling = physical.CPU.TSCKHz, physical.CPU.TSCScaling
	host.Signature, host.Microcode = physical.CPU.Signature, physical.CPU.Microcode
	return host, nil
}

func offers(enums []libvirtxml.DomainCapsEnum, name, value string) bool {
	return slices.ContainsFunc(enums, func(e libvirtxml.DomainCapsEnum) bool { return e.Name == name && slices.Contains(e.Values, value) })
}

func securityDriver(capabilities *libvirtxml.Caps) droverv1.SecurityDriver {
	for _, model := range capabilities.Host.SecModel {
		if driver := hypervisor.SecurityDriver(model.Name); driver != 0 {
			return driver
		}
	}
	return droverv1.SecurityDriver_SECURITY_DRIVER_NONE
}
