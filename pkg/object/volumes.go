package object

import (
	"regexp"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Variables returns the volume of a VM's UEFI variables, or nil if it has none.
func Variables(spec *droverv1.VirtualMachineSpec) *droverv1.Volume { return UEFIVariables.Of(spec) }

// Written returns the volumes that a VM writes to: its disks, and then its state files.
func Written(spec *droverv1.VirtualMachineSpec) []*droverv1.Disk {
	written := slices.Clip(spec.GetDisks())
	for _, file := range StateFiles() {
		if volume := file.Of(spec); volume != nil {
			written = append(written, &droverv1.Disk{Pool: volume.GetPool(), Volume: volume.GetVolume()})
		}
	}
	return written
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
