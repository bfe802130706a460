package object

import (
	"slices"
	"strings"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DriveNames returns the name of each of a spec's disks, then of each of its CD-ROM drives, and then of its cloud-init seed.
//
// A drive keeps the name that stored has for it, wherever it now is in the spec. Any other gets the first free name after that
// of the drive before it. With nothing stored, that gives the names of the first release: vda, vdb and so on for the disks and
// then the seed, and sda, sdb and so on for CD-ROM drives. SATA and SCSI disks share those with them.
// An adopted VM begins with the names in its own XML.
func DriveNames(spec *droverv1.VirtualMachineSpec, adoption *droverv1.Adoption, stored []*droverv1.DriveName) []*droverv1.DriveName {
	names := unnamedDrives(spec)
	if len(stored) == 0 {
		for i, target := range adoption.GetDrives() {
			if i < len(names) {
				names[i].Target = target
			}
		}
	}
	unclaimed := slices.Clone(stored)
	prefixOf := func(i int) string {
		if _, isCDROM := names[i].GetDrive().(*droverv1.DriveName_Cdrom); isCDROM || i < len(spec.GetDisks()) && !IsVirtio(spec.GetDisks()[i]) {
			return "sd"
		}
		return "vd"
	}
	for at, name := range names {
		fits := func(other *droverv1.DriveName) bool {
			return sameDrive(name, other) && (adoption != nil || strings.HasPrefix(other.GetTarget(), prefixOf(at)))
		}
		if i := slices.IndexFunc(unclaimed, fits); i >= 0 {
			name.Target = unclaimed[i].GetTarget()
			unclaimed = slices.Delete(unclaimed, i, i+1) // two CD-ROM drives can hold the same disc
		}
	}
	taken := func(target string) bool {
		return slices.ContainsFunc(names, func(name *droverv1.DriveName) bool { return name.GetTarget() == target })
	}
	next := map[string]int{} // by prefix
	for at, name := range names {
		prefix := prefixOf(at)
		for ; name.GetTarget() == ""; next[prefix]++ {
			if target := targetAt(prefix, next[prefix]); !taken(target) {
				name.Target = target
			}
		}
		next[prefix] = TargetIndex(name.GetTarget()) + 1
	}
	return names
}

// IsVirtio reports whether a disk is on the default bus.
func IsVirtio(disk *droverv1.Disk) bool { return disk.GetBus() <= droverv1.DiskBus_DISK_BUS_VIRTIO }

// NamedByPosition reports whether a running VM's drives have the names that an agent of the first release would assume.
func NamedByPosition(vm *droverv1.VirtualMachine) bool {
	stored := vm.GetStatus().GetDriveNames()
	if len(stored) == 0 {
		return true
	}
	byPosition := DriveNames(RunningSpec(vm), vm.GetStatus().GetAdoption(), nil)
	same := func(a, b *droverv1.DriveName) bool { return sameDrive(a, b) && a.GetTarget() == b.GetTarget() }
	return slices.EqualFunc(stored, byPosition, same)
}

func unnamedDrives(spec *droverv1.VirtualMachineSpec) (names []*droverv1.DriveName) {
	for _, disk := range spec.GetDisks() {
		names = append(names, &droverv1.DriveName{Drive: &droverv1.DriveName_Disk{Disk: VolumeName(disk)}})
	}
	for _, cdrom := range spec.GetCdroms() {
		disc := cdrom.GetImage()
		if disc == "" {
			disc = cdrom.GetPool() + "/" + cdrom.GetVolume() // which is "/" for an empty drive
		}
		names = append(names, &droverv1.DriveName{Drive: &droverv1.DriveName_Cdrom{Cdrom: disc}})
	}
	if spec.GetCloudInit() != nil {
		names = append(names, &droverv1.DriveName{Drive: &droverv1.DriveName_Seed{Seed: true}})
	}
	return names
}

func sameDrive(a, b *droverv1.DriveName) bool {
	return a.GetDisk() == b.GetDisk() && a.GetCdrom() == b.GetCdrom() && a.GetSeed() == b.GetSeed()
}

// targetAt counts as libvirt does: vda is 0, vdz is 25 and vdaa is 26.
func targetAt(prefix string, index int) string {
	if index >= 26 {
		prefix = targetAt(prefix, index/26-1)
	}
	return prefix + string(rune('a'+index%26))
}

// TargetIndex returns the place of a name such as vdb on its bus, counted from 0.
func TargetIndex(target string) int {
	index := 0
	for _, letter := range target[min(len(target), len("vd")):] {
		index = index*26 + int(letter-'a') + 1
	}
	return index - 1
}
