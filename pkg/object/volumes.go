package object

import (
	"cmp"
	"regexp"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Variables returns the volume of a VM's UEFI variables, or nil if it has none.
func Variables(spec *droverv1.VirtualMachineSpec) *droverv1.Volume {
	boot, disks := spec.GetBoot(), spec.GetDisks()
	if boot.GetFirmware() != droverv1.Firmware_FIRMWARE_UEFI || len(disks) == 0 {
		return boot.GetVariables()
	}
	return cmp.Or(boot.GetVariables(), &droverv1.Volume{Pool: disks[0].GetPool(), Volume: disks[0].GetVolume() + ".nvram"})
}

// Written returns the volumes that a VM writes to: its disks, and then its UEFI variables.
func Written(spec *droverv1.VirtualMachineSpec) []*droverv1.Disk {
	if variables := Variables(spec); variables != nil {
		return append(slices.Clone(spec.GetDisks()), &droverv1.Disk{Pool: variables.GetPool(), Volume: variables.GetVolume()})
	}
	return spec.GetDisks()
}

// Images returns the names of the images that a VM's disks are made from and its drives hold.
func Images(spec *droverv1.VirtualMachineSpec) (names []string) {
	for _, disk := range spec.GetDisks() {
		names = append(names, disk.GetImage())
	}
	for _, cdrom := range spec.GetCdroms() {
		names = append(names, cdrom.GetImage())
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

var plainName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_.]{0,127}$`)

// IsPlainName reports whether text can name a pool, a volume or a network.
func IsPlainName(text string) bool { return plainName.MatchString(text) }
