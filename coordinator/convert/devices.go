package convert

import (
	"cmp"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// bootDevice is a device with its bootOrder.
type bootDevice struct {
	order uint32
	kind  droverv1.BootDevice
}

func (m *machine) bootsFrom(order uint32, kind droverv1.BootDevice) {
	if order > 0 {
		m.bootDevices = append(m.bootDevices, bootDevice{order, kind})
	}
}

// firmware runs after the disks and interfaces have been converted.
func (m *machine) firmware() {
	boot, loader, preferred := m.spec.GetBoot(), m.domain.get("firmware", "bootloader"), m.preference.get("firmware")
	switch efi := loader.get("efi").or(preferred.get("preferredEfi")); {
	case loader.get("bios").present():
	case efi.present():
		// KubeVirt turns Secure Boot on unless it is told not to.
		boot.Firmware, boot.SecureBoot = droverv1.Firmware_FIRMWARE_UEFI, efi.get("secureBoot").boolOr(true)
		usePersistent(efi)
	case preferred.get("preferredUseEfi").boolOr(false):
		boot.Firmware, boot.SecureBoot = droverv1.Firmware_FIRMWARE_UEFI, preferred.get("preferredUseSecureBoot").boolOr(false)
	}
	if boot.GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI {
		boot.Variables = m.stateFile(".nvram")
	}
	m.domain.get("firmware", "uuid").leaveOut("Drover gives each VM its UUID, so a licence that is bound to this one has to be renewed")
	m.domain.get("machine").leaveOut("Drover chooses the newest machine type that keeps the VM movable")

	slices.SortStableFunc(m.bootDevices, func(a, b bootDevice) int { return cmp.Compare(a.order, b.order) })
	for _, device := range m.bootDevices {
		if slices.Contains(boot.GetOrder(), device.kind) {
			m.domain.note("the bootOrder %d is left out: the firmware tries only the first device of each kind", device.order)
		} else {
			boot.Order = append(boot.Order, device.kind)
		}
	}
}

// usePersistent reads whether UEFI variables or a TPM outlast a boot. Here they always do.
func usePersistent(device value) {
	if persistent := device.get("persistent"); !persistent.boolOr(true) {
		persistent.leaveOut("the state is always kept")
	}
}

// stateFile returns a volume for UEFI variables or a TPM, or nil if the VM has a disk to keep them beside.
func (m *machine) stateFile(extension string) *droverv1.Volume {
	if len(m.spec.GetDisks()) > 0 {
		return nil
	}
	return &droverv1.Volume{Pool: m.pool(m.domain, ""), Volume: m.name + extension}
}

func (m *machine) devices() {
	devices := m.domain.get("devices")
	if tpm := devices.get("tpm").or(m.preference.get("devices", "preferredTPM")); tpm.enabled() {
		m.spec.Tpm, m.spec.TpmState = true, m.stateFile(".tpm")
		usePersistent(tpm)
	}
	// Every new VM has a source of random numbers and a serial console.
	devices.get("rng").present()
	m.preference.get("devices", "preferredRng").present()
	if console := devices.get("autoattachSerialConsole"); !console.boolOr(true) {
		console.leaveOut("every VM has a serial console")
	}
	if devices.get("autoattachGraphicsDevice").boolOr(true) {
		m.spec.Display = droverv1.Display_DISPLAY_VNC
	}
	for _, key := range []string{"gpus", "hostDevices"} {
		for _, device := range devices.get(key).or(m.instancetype.get(key)).items() {
			m.pciDevice(device)
		}
	}
	m.features()
	m.clock()
}

func (m *machine) pciDevice(device value) {
	name := device.get("deviceName").text()
	if id := m.PCIDevices[name]; id != "" && name != "" {
		device.get("name").use()
		m.spec.PciDevices = append(m.spec.PciDevices, id)
	} else {
		device.leaveOut("say which device %s is with --pci-device %[1]s=VENDOR:DEVICE", name)
	}
}

// enlightenments has each of KubeVirt's that Drover has too, with Drover's names for it and for those that it needs.
var enlightenments = map[string][]string{
	"relaxed": {"relaxed"}, "vapic": {"vapic"}, "spinlocks": {"spinlocks"}, "vpindex": {"vpindex"}, "runtime": {"runtime"},
	"reset": {"reset"}, "frequencies": {"frequencies"}, "reenlightenment": {"reenlightenment"}, "evmcs": {"vapic", "evmcs"},
	"synic": {"vpindex", "synic"}, "synictimer": {"vpindex", "synic", "stimer"}, "tlbflush": {"vpindex", "tlbflush"},
	"ipi": {"vpindex", "ipi"},
}

// spinlockRetries is the number that Drover always gives.
const spinlockRetries = "8191"

func (m *machine) features() {
	features := m.domain.get("features")
	for _, key := range []string{"acpi", "apic"} {
		if feature := features.get(key); feature.given() && !feature.enabled() {
			feature.leaveOut("it is always on")
		}
	}
	if smm := features.get("smm"); smm.given() && smm.enabled() != m.spec.GetBoot().GetSecureBoot() {
		smm.leaveOut("it is on exactly if Secure Boot is")
	}
	for key, feature := range features.get("hyperv").or(m.preference.get("features", "preferredHyperv")).entries() {
		if enlightenments[key] == nil || !feature.enabled() {
			continue
		}
		if retries := feature.get("spinlocks"); retries.peek() == spinlockRetries {
			retries.use()
		}
		for _, name := range enlightenments[key] {
			if !slices.Contains(m.spec.GetHyperv(), name) {
				m.spec.Hyperv = append(m.spec.Hyperv, name)
			}
		}
	}
}

func (m *machine) clock() {
	clock := m.domain.get("clock")
	clock.get("utc").present()
	if zone := clock.get("timezone"); zone.text() != "" && zone.text() != "UTC" {
		m.spec.Clock = droverv1.Clock_CLOCK_LOCAL_TIME
		zone.leaveOut("the clock shows the time of its host's zone, which may not be %s", zone.text())
	}
	for key, timer := range clock.get("timer").entries() {
		// Any enlightenment brings Hyper-V's clock with it.
		if key != "hyperv" || len(m.spec.GetHyperv()) == 0 || !timer.get("present").boolOr(true) {
			timer.leaveOut("Drover chooses the timers")
		}
	}
}
