package hazard

import (
	"cmp"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SamePlace reports whether two files have the same name in the same pool, or the same path.
func SamePlace(a, b *droverv1.File) bool {
	return a.GetPool() == b.GetPool() && a.GetVolume() == b.GetVolume() && a.GetPath() == b.GetPath()
}

// NeedsCopy reports whether a host with that pool has to have a copy of its own of a guest's file.
// A file in a shared pool is left to the boot to find, if no guest is reading it yet.
func NeedsCopy(file *droverv1.File, pool *droverv1.Pool) bool {
	switch {
	case file.GetPool() == "":
		return true
	case pool == nil: // that is for the rule about storage
		return false
	case file.GetPoolId() == "":
		return pool.GetLocal()
	default:
		return file.GetPoolId() != pool.GetId()
	}
}

func checkFiles(m *Move) (all result) {
	pools, copies := m.Target.Status.GetPools(), m.Target.Status.GetFiles()
	for _, file := range m.Guest.GetFiles() {
		var pool *droverv1.Pool
		if i := slices.IndexFunc(pools, func(p *droverv1.Pool) bool { return p.GetName() == file.GetPool() }); i >= 0 {
			pool = pools[i]
		}
		switch i := slices.IndexFunc(copies, func(c *droverv1.File) bool { return SamePlace(c, file) }); {
		case !NeedsCopy(file, pool):
			all = all.and(checkSharedFile(file))
		case i < 0:
			all = all.and(unknown)
		default:
			all = all.and(compareFile(file, copies[i], m.Live))
		}
	}
	return all
}

func describeFile(file *droverv1.File) string {
	use := map[droverv1.FileUse]string{
		droverv1.FileUse_FILE_USE_DISC: "the disc ", droverv1.FileUse_FILE_USE_FIRMWARE: "the firmware ",
	}[file.GetUse()]
	return use + cmp.Or(file.GetPath(), file.GetPool()+"/"+file.GetVolume())
}

// checkSharedFile goes by what the source sees, as the target would open the same name on the same storage.
func checkSharedFile(guest *droverv1.File) result {
	switch {
	case guest.GetAbsent():
		return found("it lacks %s, which was deleted while the guest was using it", describeFile(guest))
	case guest.GetReplaced() && guest.GetUse() == droverv1.FileUse_FILE_USE_DISC:
		return found("it would open another file for %s, which was replaced while the guest was using it, "+
			"and is not known to have the same content", describeFile(guest))
	}
	return safe
}

func compareFile(guest, target *droverv1.File, live bool) result {
	what := describeFile(guest)
	switch {
	case target.GetAbsent():
		return found("it lacks %s, which the guest uses", what)
	case !live || guest.GetUse() == droverv1.FileUse_FILE_USE_OTHER:
		return safe
	case guest.GetSize() != 0 && guest.GetSize() != target.GetSize():
		return found("its copy of %s has %d bytes and the guest's has %d", what, target.GetSize(), guest.GetSize())
	case guest.GetUse() != droverv1.FileUse_FILE_USE_DISC:
		return safe
	case guest.GetSha256() == "" || target.GetSha256() == "":
		return unknown
	case guest.GetSha256() != target.GetSha256():
		return found("its copy of %s has other content than the guest's", what)
	}
	return safe
}
