package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// digestPatience lets the checksum of a small disc into the same report as the disc. A large one's follows.
const digestPatience = 200 * time.Millisecond

const (
	discFile     = droverv1.FileUse_FILE_USE_DISC
	firmwareFile = droverv1.FileUse_FILE_USE_FIRMWARE
	otherFile    = droverv1.FileUse_FILE_USE_OTHER
)

// foundFile is a file as it was when it was looked at. info is nil for one that is absent.
type foundFile struct {
	*droverv1.File
	info fs.FileInfo
}

// findFile describes this host's copy of a file, and waits for a disc's checksum until ctx ends.
// It reports false if it cannot tell whether there is one.
func (a *agent) findFile(ctx context.Context, wanted *droverv1.File) (_ foundFile, known bool) {
	stat := func() (fs.FileInfo, error) { return os.Stat(wanted.GetPath()) }
	open := func() (*os.File, error) { return os.Open(wanted.GetPath()) }
	if wanted.GetPool() != "" {
		dir, err := a.directory(wanted.GetPool())
		if err != nil {
			return foundFile{}, false
		}
		stat = func() (fs.FileInfo, error) { return dir.Stat(wanted.GetVolume()) }
		open = func() (*os.File, error) { return dir.Open(wanted.GetVolume()) }
	}
	file := &droverv1.File{Use: wanted.GetUse(), Pool: wanted.GetPool(), Volume: wanted.GetVolume(), Path: wanted.GetPath()}
	info, err := stat()
	if file.Absent = errors.Is(err, fs.ErrNotExist); err != nil {
		return foundFile{File: file}, file.GetAbsent()
	}
	// Another host can name any path. It learns nothing of the content of a file that is kept from QEMU.
	if file.GetUse() == otherFile || file.GetPool() == "" && !storage.MayRead(info, a.config.qemuUser()) {
		return foundFile{file, info}, file.GetUse() == otherFile
	}
	if file.Size = uint64(info.Size()); file.GetUse() == discFile {
		file.Sha256 = a.digests.Of(ctx, info, open)
	}
	return foundFile{file, info}, true
}

// describeFiles returns this host's copies of those files of which it needs its own.
func (a *agent) describeFiles(ctx context.Context, wanted []*droverv1.File, pools []*droverv1.Pool) (copies []*droverv1.File) {
	// Where one file has two uses, the one that asks more of it comes first.
	for _, use := range []droverv1.FileUse{discFile, firmwareFile, otherFile} {
		for _, file := range wanted {
			listed := slices.ContainsFunc(copies, func(c *droverv1.File) bool { return hazard.SamePlace(c, file) })
			if file.GetUse() != use || listed || !needsReport(file, poolNamed(pools, file.GetPool())) {
				continue
			}
			if found, known := a.findFile(ctx, file); known {
				copies = append(copies, found.File)
			}
		}
	}
	return copies
}

// needsReport includes a file that a guest here is reading from a local pool, as the guest may come back for it.
func needsReport(file *droverv1.File, pool *droverv1.Pool) bool {
	return pool.GetLocal() || hazard.NeedsCopy(file, pool)
}

func poolNamed(pools []*droverv1.Pool, name string) *droverv1.Pool {
	if i := slices.IndexFunc(pools, func(pool *droverv1.Pool) bool { return pool.GetName() == name }); i >= 0 {
		return pools[i]
	}
	return nil
}

// describeWantedFiles is describeFiles for those of the roster. If storage hangs, all of them are unknown.
func (a *agent) describeWantedFiles(ctx context.Context, pools []*droverv1.Pool) []*droverv1.File {
	a.mu.Lock()
	wanted := a.roster.GetFiles()
	a.mu.Unlock()
	if len(wanted) == 0 {
		return nil
	}
	copies, _ := once(ctx, a, "wanted files", func() ([]*droverv1.File, error) {
		ctx, cancel := context.WithTimeout(ctx, digestPatience)
		defer cancel()
		return a.describeFiles(ctx, wanted, pools), nil
	})
	return copies
}

// guestFiles completes the files that a domain's XML names. opened has them as they were at the last look,
// as QEMU goes on reading a disc that has been replaced or deleted since.
func (a *agent) guestFiles(ctx context.Context, named []*droverv1.File, opened []foundFile) (files []foundFile) {
	for _, file := range named {
		if file.GetSize() > 0 { // it was frozen at the boot
			files = append(files, foundFile{File: file})
			continue
		}
		file = a.inPool(file)
		if file == nil {
			continue
		}
		found, known := a.findFile(ctx, file)
		i := slices.IndexFunc(opened, func(o foundFile) bool { return o.info != nil && hazard.SamePlace(o.File, file) })
		switch {
		case i >= 0 && !known:
			files = append(files, opened[i])
		case i >= 0 && !os.SameFile(opened[i].info, found.info):
			file.Size, file.Sha256, file.Absent = opened[i].GetSize(), opened[i].GetSha256(), found.GetAbsent()
			file.Replaced = !found.GetAbsent() && (file.GetSha256() == "" || file.GetSha256() != found.GetSha256())
			files = append(files, foundFile{file, opened[i].info})
		default:
			file.Size, file.Sha256, file.Absent = found.GetSize(), found.GetSha256(), found.GetAbsent()
			files = append(files, foundFile{file, found.info})
		}
	}
	return files
}

// canChange reports whether a guest's file has to be looked at again and again, as no event says that it was replaced or deleted.
// Firmware is read once, at the boot.
func canChange(file *droverv1.File) bool { return file.GetUse() != firmwareFile }

// inPool names a file by its pool, if it is in one. It returns nil for one that a target makes or fetches by itself.
func (a *agent) inPool(file *droverv1.File) *droverv1.File {
	source := domain.Source{Path: file.GetPath()}
	if !filepath.IsAbs(source.Path) {
		source.Ceph = new(domain.CephAccess)
	}
	volume, local := a.volumeAt(source)
	// A target opens the name that the guest did, so a link within a pool is not followed. Nor can a deleted file be.
	if named, isLocal := a.volumeNamedBy(source); named != nil {
		if _, err := os.Stat(source.Path); volume.GetPool() == named.GetPool() || errors.Is(err, fs.ErrNotExist) {
			volume, local = named, isLocal
		}
	}
	if volume != nil {
		id, _ := a.config.knownPools().ID(volume.GetPool(), a.config.Pools[volume.GetPool()]) // describePools says if that cannot be read
		return &droverv1.File{Use: file.GetUse(), Pool: volume.GetPool(), Volume: volume.GetVolume(), PoolId: id, Local: local}
	}
	if source.Ceph != nil || source.Path == a.config.ConsoleDir || storage.SameFile(filepath.Dir(source.Path), string(a.config.Media)) {
		return nil
	}
	return file
}

// volumeNamedBy is volumeAt by a path's directory alone, wherever the name leads and whether or not it exists.
func (a *agent) volumeNamedBy(source domain.Source) (volume *droverv1.Volume, local bool) {
	folder, name := filepath.Split(source.Path)
	if source.Ceph != nil || !object.IsPlainName(name) {
		return nil, false
	}
	for _, pool := range slices.Sorted(maps.Keys(a.config.Pools)) {
		if dir, err := a.directory(pool); err == nil && storage.SameFile(folder, dir.Path) {
			return &droverv1.Volume{Pool: pool, Volume: name}, dir.Local
		}
	}
	return nil, false
}

// lookAgain has the host and its guests described afresh.
func (a *agent) lookAgain() {
	a.stale.raise()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.workers {
		w.poke()
	}
}

// grant lets QEMU's user read a file, or write to it.
func (a *agent) grant(source domain.Source, access int) error {
	if source.Ceph != nil || source.Path == "" {
		return nil
	}
	return storage.Grant(source.Path, a.config.qemuUser(), access)
}

// grantChain lets QEMU's user read what an adopted overlay is based on.
func (a *agent) grantChain(disk *droverv1.Disk, path string) error {
	dir, err := a.directory(disk.GetPool())
	if err != nil {
		return nil // Ceph's volumes have no chain
	}
	bases, err := dir.Bases(path)
	if err != nil {
		return fmt.Errorf("the volume %s: %w", disk.GetVolume(), err)
	}
	for _, base := range bases {
		if err := a.grant(domain.Source{Path: base}, os.O_RDONLY); err != nil {
			return err
		}
	}
	return nil
}
