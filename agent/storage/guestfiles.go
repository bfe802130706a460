package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// ChecksumPatience is how long a report waits for the checksum of a disc. That is enough for a small disc.
// The checksum of a large one follows in a later report.
const ChecksumPatience = 200 * time.Millisecond

const (
	discFile     = droverv1.FileUse_FILE_USE_DISC
	firmwareFile = droverv1.FileUse_FILE_USE_FIRMWARE
	otherFile    = droverv1.FileUse_FILE_USE_OTHER
)

// GuestFile is a file that a guest reads, such as a disc, as it was found on this host.
type GuestFile struct {
	*droverv1.File
	// info identifies the file that QEMU has open. It is nil if the file was absent.
	info fs.FileInfo
	// watched has the names by which the file was reached, and what each led to at the time.
	watched []watchedFile
}

type watchedFile struct {
	file *droverv1.File
	info fs.FileInfo
}

func (s *Store) statFile(file *droverv1.File) (fs.FileInfo, error) {
	if file.GetPool() != "" {
		return s.Stat(file)
	}
	return os.Stat(file.GetPath())
}

func (s *Store) openFile(file *droverv1.File) (*os.File, error) {
	if file.GetPool() != "" {
		return s.OpenVolume(file)
	}
	return os.Open(file.GetPath())
}

// FindFile describes this host's copy of a file. It waits for the checksum of a disc until ctx ends.
// It reports false if it cannot tell whether the host has a usable copy.
func (s *Store) FindFile(ctx context.Context, wanted *droverv1.File) (_ GuestFile, known bool) {
	file := &droverv1.File{Use: wanted.GetUse(), Pool: wanted.GetPool(), Volume: wanted.GetVolume(), Path: wanted.GetPath()}
	info, err := s.statFile(file)
	if err != nil {
		file.Absent = errors.Is(err, fs.ErrNotExist)
		return GuestFile{File: file}, file.GetAbsent()
	}
	found := GuestFile{File: file, info: info}
	switch {
	case file.GetUse() == otherFile:
		return found, true
	case file.GetPool() == "" && !MayRead(info, s.config.QEMU.Get()):
		// Another host can ask about any path, and must learn nothing about the content of a file that QEMU may not read.
		return found, false
	}
	file.Size = uint64(info.Size())
	if file.GetUse() == discFile {
		file.Sha256 = s.digests.Of(ctx, info, func() (*os.File, error) { return s.openFile(wanted) })
	}
	return found, true
}

// DescribeCopies describes this host's copies of the wanted files. It leaves out those in shared pools, which need no copy.
func (s *Store) DescribeCopies(ctx context.Context, wanted []*droverv1.File, pools []*droverv1.Pool) (copies []*droverv1.File) {
	// A file with two uses is described once, for the use that asks the most of it.
	for _, use := range []droverv1.FileUse{discFile, firmwareFile, otherFile} {
		for _, file := range wanted {
			listed := slices.ContainsFunc(copies, func(c *droverv1.File) bool { return hazard.SamePlace(c, file) })
			if file.GetUse() != use || listed || !needsReport(file, PoolNamed(pools, file.GetPool())) {
				continue
			}
			if found, known := s.FindFile(ctx, file); known {
				copies = append(copies, found.File)
			}
		}
	}
	return copies
}

// needsReport is also true of a file in this host's own local pool, because a guest that reads it may leave and want to return.
func needsReport(file *droverv1.File, pool *droverv1.Pool) bool {
	return pool.GetLocal() || hazard.NeedsCopy(file, pool)
}

// GuestFiles describes the files that a running domain names. previous is the result of the last call for that domain.
// It is needed because QEMU goes on reading a disc that has since been replaced or deleted.
func (s *Store) GuestFiles(ctx context.Context, named []*droverv1.File, previous []GuestFile) (files []GuestFile) {
	for _, name := range named {
		if name.GetSize() > 0 { // firmware, which was measured at the boot
			files = append(files, GuestFile{File: name})
			continue
		}
		file := s.Classify(name)
		if file == nil {
			continue
		}
		watched := s.watch(name, file)
		current := s.compareFile(ctx, file, previous)
		current.watched = watched
		files = append(files, current)
	}
	return files
}

// compareFile fills in the size and the checksum of the file that QEMU has open, and whether its name still leads to it.
func (s *Store) compareFile(ctx context.Context, file *droverv1.File, previous []GuestFile) GuestFile {
	found, known := s.FindFile(ctx, file)
	i := slices.IndexFunc(previous, func(p GuestFile) bool { return p.info != nil && hazard.SamePlace(p.File, file) })
	if i >= 0 && !known {
		return previous[i]
	}
	opened := found
	if i >= 0 && !os.SameFile(previous[i].info, found.info) {
		opened = previous[i]
		file.Replaced = !found.GetAbsent() && (opened.GetSha256() == "" || opened.GetSha256() != found.GetSha256())
	}
	file.Size, file.Sha256 = opened.GetSize(), opened.GetSha256()
	file.Absent = found.GetAbsent()
	return GuestFile{File: file, info: opened.info}
}

// watch notes what some names of a file lead to now. Firmware is not watched, as QEMU reads it only at the boot.
func (s *Store) watch(names ...*droverv1.File) (watched []watchedFile) {
	for _, name := range names {
		if name.GetUse() != firmwareFile {
			info, _ := s.statFile(name) // nil stands for any failure
			watched = append(watched, watchedFile{name, info})
		}
	}
	return watched
}

// CanChange reports whether the file has to be polled. No event says that a file was replaced or deleted.
func (f GuestFile) CanChange() bool { return len(f.watched) > 0 }

// Changed reports whether GuestFiles could now describe any of the files differently. It costs only a stat of each.
func (s *Store) Changed(files []GuestFile) bool {
	for _, file := range files {
		for _, before := range file.watched {
			now, _ := s.statFile(before.file)
			if !sameVersion(before.info, now) {
				return true
			}
		}
		// Reading the disc for its checksum has failed or not finished, and only asking again retries it.
		if file.GetUse() == discFile && file.GetSize() > 0 && file.GetSha256() == "" && !file.GetAbsent() && !file.GetReplaced() {
			return true
		}
	}
	return false
}

// sameVersion reports whether two results of stat, which may be nil, describe one file with the same content and permissions.
func sameVersion(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	sameContent := a.IsDir() || a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	return os.SameFile(a, b) && sameContent && a.Mode() == b.Mode() && ownerOf(a) == ownerOf(b)
}

// Classify returns a file named by its pool and volume if it is in a pool, and otherwise as it is.
// It returns nil for a file that is not the target's concern: an image or a seed, which the target gets for itself,
// or a Ceph image outside the pools.
func (s *Store) Classify(file *droverv1.File) *droverv1.File {
	source := domain.Source{Path: file.GetPath()}
	if !filepath.IsAbs(source.Path) {
		source.Ceph = new(domain.CephAccess)
	}
	volume := s.VolumeAt(source)
	// The target opens the same name as the guest did, so a link within one pool is not followed. A deleted file has only its name.
	if named := s.findVolume(source, Pool.VolumeNamed); named != nil {
		if _, err := os.Stat(source.Path); volume.GetPool() == named.GetPool() || errors.Is(err, fs.ErrNotExist) {
			volume = named
		}
	}
	switch pool := volume.GetPool(); {
	case volume != nil:
		return &droverv1.File{Use: file.GetUse(), Pool: pool, Volume: volume.GetVolume(), PoolId: s.knownID(pool), Local: s.IsLocal(pool)}
	case source.Ceph != nil || s.IsMedia(source.Path):
		return nil
	default:
		return file
	}
}
