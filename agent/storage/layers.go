package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A volume's other files are named VOLUME@SOMETHING. No volume's name has an "@", so they cannot clash with one.
const (
	layerMark   = "@"
	indexSuffix = layerMark + "index.json"
	layerSuffix = ".qcow2"
	copySuffix  = ".copy"
)

// Layers is the files of one volume in a directory.
//
// A volume begins as one file. A snapshot freezes the file that the guest writes to, called the head, and puts a new qcow2 head on
// top of it. A revert puts a new head on an older snapshot, so the files form a tree whose root is the first. Each names its
// parent by a relative path, and so the tree can be copied to another pool as it is.
//
// An index beside them says which file is the head and which holds each snapshot. It is in the pool and not in the cluster's
// state, so that a host which boots the VM after any crash or restore finds the data that the guest last wrote.
type Layers struct {
	dir    Directory
	volume string
	index  *storev1.Layers
}

// Layers reads a volume's index. The volume need not exist.
func (d Directory) Layers(volume string) (*Layers, error) {
	if err := checkName(volume); err != nil {
		return nil, err
	}
	l := &Layers{dir: d, volume: volume, index: &storev1.Layers{Head: volume}}
	data, err := d.readFresh(volume + indexSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, d.wrap(err)
	}
	err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, l.index)
	if err != nil || slices.ContainsFunc(l.pinned(), func(file string) bool { return !l.Owns(file) }) {
		return nil, fmt.Errorf("pool %s: %s is damaged, so it is unknown which file has the volume's data", d.Name, volume+indexSuffix)
	}
	return l, nil
}

// Layers is Directory.Layers for a volume of any pool. It returns nil if the pool is not a directory.
func (s *Store) Layers(volume Volume) (*Layers, error) {
	pool, err := s.Pool(volume.GetPool())
	if err != nil || pool.Traits().Directory == nil {
		return nil, err
	}
	return pool.Traits().Directory.Layers(volume.GetVolume())
}

// layerEnding is strict, so that a file which someone has put beside a volume is never taken for a layer and removed.
var layerEnding = regexp.MustCompile(`@([0-9a-f]{12}\.(qcow2|copy)|index\.json)$`)

// volumeOf returns the volume that a file of a pool belongs to.
func volumeOf(file string) string { return layerEnding.ReplaceAllString(file, "") }

// Owns reports whether a name is one that a file of this volume could have.
func (l *Layers) Owns(file string) bool { return volumeOf(file) == l.volume }

// Path returns the path of one of the volume's files.
func (l *Layers) Path(file string) string { return filepath.Join(l.dir.Path, file) }

// Head returns the file that a guest writes to.
func (l *Layers) Head() string { return l.index.GetHead() }

// Snapshot returns the file that holds a snapshot, or "".
func (l *Layers) Snapshot(id string) string { return l.index.GetSnapshots()[id] }

// Snapshots returns the IDs of the volume's snapshots.
func (l *Layers) Snapshots() []string { return slices.Sorted(maps.Keys(l.index.GetSnapshots())) }

// Layered reports whether the volume is more than its first file. It may be called on nil.
func (l *Layers) Layered() bool {
	return l != nil && (l.Head() != l.volume || len(l.index.GetSnapshots()) > 0)
}

// pinned returns the files whose content matters: the head, and each snapshot.
func (l *Layers) pinned() []string {
	return append(slices.Sorted(maps.Values(l.index.GetSnapshots())), l.Head())
}

// Files lists the volume's files that exist, without its index.
func (l *Layers) Files() (files []string, err error) {
	entries, err := l.dir.list()
	for _, entry := range entries {
		if l.Owns(entry.Name()) && entry.Name() != l.volume+indexSuffix {
			files = append(files, entry.Name())
		}
	}
	return files, l.dir.wrap(err)
}

// Space returns the space that the volume's files take.
func (l *Layers) Space() (total uint64, err error) {
	files := []string{l.volume}
	if l.Layered() {
		files, err = l.Files()
	}
	for _, file := range files {
		_, space, errFile := Measure(l.Path(file))
		total, err = total+space, cmp.Or(err, errFile)
	}
	return total, err
}

// parent returns the file that another is based on, and its format, or "". It never reads the volume's first file, whose
// header a guest may have written.
func (l *Layers) parent(file string) (parent, format string, err error) {
	if file == l.volume || !strings.HasSuffix(file, layerSuffix) {
		return "", "", nil
	}
	path, format := l.dir.base(l.Path(file))
	if path == "" && l.dir.startsAsQCOW2(l.Path(file)) {
		return "", "", nil // someone has pulled the files below into it
	}
	parent = filepath.Base(path)
	if path == "" || !l.Owns(parent) {
		return "", "", fmt.Errorf("pool %s: %s is missing, or is not based on another file of %s", l.dir.Name, file, l.volume)
	}
	return parent, format, nil
}

// Chain returns a file and then each that it is based on.
func (l *Layers) Chain(file string) (chain []string, err error) {
	for file != "" && err == nil {
		if slices.Contains(chain, file) {
			return nil, fmt.Errorf("pool %s: %s is based on itself", l.dir.Name, file)
		}
		chain = append(chain, file)
		file, _, err = l.parent(file)
	}
	return chain, err
}

// Source describes a file and its chain for QEMU. The volume's first file alone gets no format, as that is for its disk to say.
func (l *Layers) Source(file string) (domain.Source, error) {
	chain, err := l.Chain(file)
	var base *domain.Source
	for i, name := range slices.Backward(chain) {
		source := domain.Source{Path: l.Path(name), Base: base}
		if i > 0 {
			_, source.Format, _ = l.parent(chain[i-1]) // Chain has read it
		} else if name != l.volume {
			source.Format = "qcow2"
		}
		base = &source
	}
	if err != nil {
		return domain.Source{}, err
	}
	base.Direct = l.dir.allowsDirectIO(base.Path)
	return *base, nil
}

// Format returns the format of one of the volume's files, given that of its first.
func (l *Layers) Format(file string, first droverv1.DiskFormat) droverv1.DiskFormat {
	if file != l.volume && strings.HasSuffix(file, layerSuffix) {
		return diskimage.QCOW2
	}
	return first
}

// LayerName returns the name of the layer that AddLayer makes for an ID.
func (l *Layers) LayerName(id string) string { return l.volume + layerMark + id + layerSuffix }

// AddLayer makes an empty qcow2 file on top of another. first is the format of the volume's first file.
func (l *Layers) AddLayer(ctx context.Context, file, parent string, first droverv1.DiskFormat, size uint64) error {
	return l.dir.wrap(l.dir.Use(func(as *hypervisor.User) error {
		return publish(l.Path(file), 0o600, func(f *os.File) error {
			return createOverlay(ctx, as, f.Name(), parent, l.Format(parent, first), size)
		})
	}))
}

// createOverlay does not open the parent, which a guest may have locked.
func createOverlay(ctx context.Context, as *hypervisor.User, path, parent string, format droverv1.DiskFormat, size uint64) error {
	name := domain.FormatName(format)
	return tool.QEMUImg(ctx, as, nil, "create", "-q", "-f", "qcow2", "-u", "-b", parent, "-F", name, path, fmt.Sprint(size))
}

// SetHead makes a file the one that a guest writes to.
func (l *Layers) SetHead(file string) error {
	return l.change(func(index *storev1.Layers) { index.Head = file })
}

// Pin records that a file holds a snapshot.
func (l *Layers) Pin(id, file string) error {
	return l.change(func(index *storev1.Layers) { index.Snapshots[id] = file })
}

// PinCopy keeps some content as a snapshot. It is for state files, which are small and cannot have layers.
func (l *Layers) PinCopy(id string, content []byte) error {
	file := l.volume + layerMark + id + copySuffix
	if err := l.dir.Use(func(*hypervisor.User) error { return publish(l.Path(file), 0o600, writeString(string(content))) }); err != nil {
		return l.dir.wrap(err)
	}
	return l.Pin(id, file)
}

// Read returns the content of a small file of the volume.
func (l *Layers) Read(file string) ([]byte, error) {
	return withAccess(l.dir, func() ([]byte, error) { return os.ReadFile(l.Path(file)) })
}

// Open opens a file of the volume for reading.
func (l *Layers) Open(file string) (*os.File, error) {
	return withAccess(l.dir, func() (*os.File, error) { return os.Open(l.Path(file)) })
}

// RevertCopy gives the volume the content that PinCopy has kept.
func (l *Layers) RevertCopy(id string) error {
	content, err := l.Read(l.Snapshot(id))
	if err != nil {
		return l.dir.wrap(err)
	}
	return l.dir.replace(l.Path(l.volume), 0o600, content)
}

// Unpin forgets some snapshots. Their files stay until Prune and Merged remove them.
func (l *Layers) Unpin(ids ...string) error {
	return l.change(func(index *storev1.Layers) {
		maps.DeleteFunc(index.Snapshots, func(id, _ string) bool { return slices.Contains(ids, id) })
	})
}

// Follow corrects the index after a merge that it does not know of, and returns the snapshots which that has destroyed: those made of
// a file that has been written to. written is the path that a guest writes to, or "". That file becomes the head, which also
// takes back a new head that was never handed to QEMU.
func (l *Layers) Follow(written string) (lost []string, err error) {
	head := l.Head()
	if !l.Layered() {
		return nil, nil
	} else if file := filepath.Base(written); l.Owns(file) && SameFile(written, l.Path(file)) {
		head = file
	}
	chain, err := l.Chain(head)
	if err != nil || head == l.Head() && slices.Equal(chain, l.index.GetChain()) {
		return nil, err
	}
	err = l.change(func(index *storev1.Layers) {
		index.Head = head
		for _, id := range l.Snapshots() {
			if held, _ := l.Chain(l.Snapshot(id)); slices.Contains(held, head) || l.isOverwritten(held, chain) { // as far as it can be read
				lost = append(lost, id)
				delete(index.Snapshots, id)
			}
		}
	})
	return lost, err
}

// isOverwritten reports whether a snapshot's chain has a file into which another has been merged, and lacks that other.
func (l *Layers) isOverwritten(held, chain []string) bool {
	before := l.index.GetChain()
	for i, merged := range before {
		into := slices.IndexFunc(before[i:], func(file string) bool { return slices.Contains(chain, file) })
		if into > 0 && slices.Contains(held, before[i+into]) && !slices.Contains(held, merged) {
			return true
		}
	}
	return false
}

// change edits the index, and returns once that is on disk. merged has any file that is about to leave the head's chain.
func (l *Layers) change(edit func(*storev1.Layers), merged ...string) error {
	next := &Layers{l.dir, l.volume, &storev1.Layers{Head: l.Head(), Snapshots: map[string]string{}}}
	maps.Copy(next.index.Snapshots, l.index.GetSnapshots())
	edit(next.index)
	if next.Layered() {
		chain, _ := next.Chain(next.Head()) // whoever needs a file that cannot be read reports it
		next.index.Chain = slices.DeleteFunc(chain, func(file string) bool { return slices.Contains(merged, file) })
	}
	if proto.Equal(next.index, l.index) {
		return nil
	}
	err := next.save()
	if err == nil {
		l.index = next.index
	}
	return err
}

func (l *Layers) save() error {
	path := l.Path(l.volume + indexSuffix)
	if !l.Layered() {
		return l.dir.wrap(l.dir.Use(func(*hypervisor.User) error { return errors.Join(remove(path), Sync(l.dir.Path)) }))
	}
	data, err := protojson.Marshal(l.index)
	if err != nil {
		return err
	}
	return l.dir.replace(path, 0o644, append(data, '\n'))
}

// PulledError is for a live copy of a volume whose head is based on none of its other files.
func PulledError(volume string) error {
	return fmt.Errorf("the files of %s have been pulled into its newest through libvirt, so it can move only while the VM is stopped", volume)
}

// IndexName returns the name of the volume's index.
func (l *Layers) IndexName() string { return l.volume + indexSuffix }

// IsEvidentlyNot reports, without a look at any storage, whether a drive's name shows that it is not one of a volume's files.
func IsEvidentlyNot(written domain.Layer, volume Volume) bool {
	return (written.IsFile || written.Ceph != nil) && volumeOf(filepath.Base(written.Path)) != volume.GetVolume()
}
