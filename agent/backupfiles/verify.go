package backupfiles

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// longestChain is far more than Drover ever makes. It ends the walk of a chain that someone has made into a circle.
const longestChain = 1000

// link is one file of the chain that a disk is restored from.
type link struct {
	backup string
	file   *droverv1.BackupFile
	// base is the backup that the file is based on, or "".
	base string
}

func fileNamed(backup *droverv1.Backup, name string) *droverv1.BackupFile {
	for _, file := range backup.GetStatus().GetFiles() {
		if file.GetFile() == name {
			return file
		}
	}
	return nil
}

// chain returns a file of a backup, and then each that it is based on.
func (s Shelf) chain(backup *droverv1.Backup, name string) (links []link, err error) {
	for range longestChain {
		next := link{backup: backup.GetMetadata().GetName(), file: fileNamed(backup, name)}
		if next.file == nil {
			return nil, &Damage{next.backup, "it has no " + name}
		} else if !next.file.GetIncremental() {
			return append(links, next), nil
		}
		next.base = backup.GetStatus().GetBase()
		base, err := s.Read(next.base)
		if err != nil {
			return nil, err
		}
		// Names can be used again, and a base of the same name from another time would restore to a mixture of two disks.
		if uid := base.GetBackup().GetMetadata().GetUid(); uid != backup.GetStatus().GetBaseUid() {
			return nil, &Damage{next.backup, "its base " + next.base + " has been replaced by another backup"}
		}
		links, backup = append(links, next), base.GetBackup()
	}
	return nil, &Damage{backup.GetMetadata().GetName(), "it is based on itself"}
}

func backingName(base, file string) string { return filepath.Join("..", base, file) }

// checkShape checks all of a link but its content: its size, and that it refers to no file but its base.
func (s Shelf) checkShape(l link) error {
	name, start := l.file.GetFile(), make([]byte, 64<<10)
	var size int64
	err := s.use(func() error {
		f, err := os.Open(s.path(l.backup, name))
		if err != nil {
			return err
		}
		n, _ := io.ReadFull(f, start) // a file that is cut short is found by its size
		start = start[:n]
		size, err = f.Seek(0, io.SeekEnd)
		return errors.Join(err, f.Close())
	})
	wanted := ""
	if l.base != "" {
		wanted = backingName(l.base, name)
	}
	switch {
	case err != nil:
		return asDamage(l.backup, name, err)
	case uint64(size) != l.file.GetBytes():
		return &Damage{l.backup, fmt.Sprintf("%s has %d bytes, and had %d", name, size, l.file.GetBytes())}
	case formatOf(name) == diskimage.QCOW2 && !diskimage.RefersOnlyTo(start, wanted):
		return &Damage{l.backup, name + " refers to another file than it did"}
	default:
		return nil
	}
}

// CheckBase returns why a volume's changes cannot be stored on top of a file of a backup, or nil. It reads only headers.
func (s Shelf) CheckBase(base *droverv1.Backup, file, volume string) error {
	// A volume keeps its name when it moves to another pool.
	namesakes := slices.DeleteFunc(slices.Clone(base.GetStatus().GetFiles()), func(other *droverv1.BackupFile) bool {
		return filepath.Base(other.GetVolume()) != filepath.Base(volume)
	})
	if fileNamed(base, file).GetVolume() != volume && (len(namesakes) != 1 || namesakes[0].GetFile() != file) {
		return fmt.Errorf("backup %s does not have it", base.GetMetadata().GetName())
	}
	links, err := s.chain(base, file)
	for _, l := range links {
		err = cmp.Or(err, s.checkShape(l))
	}
	return err
}

// Verify reads a backup and those that it is based on. known is the backup as the cluster has it. It returns Damage if anything differs.
func (s Shelf) Verify(ctx context.Context, known *droverv1.Backup, advanced func(done, total uint64)) error {
	name := known.GetMetadata().GetName()
	m, err := s.Read(name)
	if err != nil {
		return err
	}
	sameFile := func(a, b *droverv1.BackupFile) bool { return proto.Equal(a, b) }
	if !slices.EqualFunc(m.GetBackup().GetStatus().GetFiles(), known.GetStatus().GetFiles(), sameFile) {
		return &Damage{name, manifestName + " lists other files than it did"}
	}
	if err := s.checkSums(ctx, name, m); err != nil {
		return err
	}
	var links []link
	var done, total uint64
	for _, file := range m.GetBackup().GetStatus().GetFiles() {
		chain, err := s.chain(m.GetBackup(), file.GetFile())
		if err != nil {
			return err
		}
		links = append(links, chain...)
	}
	for _, l := range links {
		total += l.file.GetBytes()
	}
	for _, l := range links {
		if err := s.checkShape(l); err != nil {
			return err
		}
		sum, err := s.checksum(ctx, s.path(l.backup, l.file.GetFile()), func(n int) {
			done += uint64(n)
			advanced(done, total)
		})
		if err != nil {
			return err
		} else if sum != l.file.GetXxh64() {
			return &Damage{l.backup, l.file.GetFile() + " does not match its checksum"}
		}
	}
	return nil
}

// checkSums compares XXH64SUMS with the manifests, and with what those say of the disks.
func (s Shelf) checkSums(ctx context.Context, name string, m *storev1.BackupManifest) error {
	stored, err := s.readFile(name, sumsName)
	if err != nil {
		return asDamage(name, sumsName, err)
	}
	expected, err := s.sums(ctx, name, m)
	if err == nil && string(stored) != expected {
		return &Damage{name, "its manifests do not match " + sumsName}
	}
	return asDamage(name, vmName, err)
}

// sums returns what the file XXH64SUMS in a directory of the shelf should hold.
func (s Shelf) sums(ctx context.Context, dir string, m *storev1.BackupManifest) (string, error) {
	var text strings.Builder
	for _, file := range m.GetBackup().GetStatus().GetFiles() {
		fmt.Fprintf(&text, "%s  %s\n", file.GetXxh64(), file.GetFile())
	}
	for _, file := range []string{vmName, manifestName} {
		sum, err := s.checksum(ctx, s.path(dir, file), func(int) {})
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&text, "%s  %s\n", sum, file)
	}
	return text.String(), nil
}

func (s Shelf) checksum(ctx context.Context, path string, advanced func(n int)) (string, error) {
	var f *os.File
	if err := s.use(func() (err error) {
		f, err = os.Open(path)
		return err
	}); err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }() // it was only read
	hash, buffer := xxhash.New(), make([]byte, 256*quantity.KiB)
	for ctx.Err() == nil {
		n, err := f.Read(buffer)
		_, _ = hash.Write(buffer[:n]) // it cannot fail
		advanced(n)
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
