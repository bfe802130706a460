package storage_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A block is half of a qcow2 cluster, so writes have to fill clusters from the layers below.
const blockSize, blocks = 32 << 10, 8

// modelDisk is a volume with layers, and what it and its snapshots should read as.
type modelDisk struct {
	t         *testing.T
	dir       storage.Directory
	format    droverv1.DiskFormat
	content   []byte
	snapshots map[string][]byte
	ids       int
}

func newModelDisk(t *testing.T, format droverv1.DiskFormat) *modelDisk {
	if _, err := exec.LookPath("qemu-io"); err != nil {
		t.Skip("it needs qemu-img and qemu-io")
	}
	d := &modelDisk{
		t: t, dir: storage.Directory{Name: "p", Path: t.TempDir()}, format: format,
		content: make([]byte, blocks*blockSize), snapshots: map[string][]byte{},
	}
	must(t, d.dir.Provide(t.Context(), "disk", func() (storage.Content, error) {
		return storage.Content{Format: format, Size: blocks * blockSize}, nil
	}))
	return d
}

// layers reads the index afresh, as another host would.
func (d *modelDisk) layers() *storage.Layers {
	d.t.Helper()
	layers, err := d.dir.Layers("disk")
	must(d.t, err)
	return layers
}

func (d *modelDisk) formatOf(file string) string {
	return domain.FormatName(d.layers().Format(file, d.format))
}

// write fills a block with a byte. Zeroes are written as a hole, which has to hide what lies below.
func (d *modelDisk) write(block int, value byte) {
	d.t.Helper()
	how, layers := fmt.Sprint("-P ", value), d.layers()
	if value == 0 {
		how = "-z"
	}
	command := fmt.Sprintf("write %s %d %d", how, block*blockSize, blockSize)
	args := []string{"-t", "unsafe", "-f", d.formatOf(layers.Head()), "-c", command, layers.Path(layers.Head())}
	if output, err := exec.CommandContext(d.t.Context(), "qemu-io", args...).CombinedOutput(); err != nil {
		d.t.Fatalf("%v: %s", err, output)
	}
	copy(d.content[block*blockSize:], bytes.Repeat([]byte{value}, blockSize))
}

func (d *modelDisk) newHead(parent string) (id string) {
	d.t.Helper()
	d.ids++
	id, layers := fmt.Sprintf("%012x", d.ids*7%64), d.layers() // real IDs do not sort by age either
	must(d.t, layers.AddLayer(d.t.Context(), layers.LayerName(id), parent, d.format, blocks*blockSize), layers.SetHead(layers.LayerName(id)))
	return id
}

func (d *modelDisk) snapshot() (id string) {
	d.t.Helper()
	frozen := d.layers().Head()
	id = d.newHead(frozen)
	must(d.t, d.layers().Pin(id, frozen))
	d.snapshots[id] = slices.Clone(d.content)
	return id
}

func (d *modelDisk) revert(id string) {
	d.t.Helper()
	d.newHead(d.layers().Snapshot(id))
	d.content = slices.Clone(d.snapshots[id])
}

func (d *modelDisk) forget(ids ...string) {
	d.t.Helper()
	must(d.t, d.layers().Unpin(ids...))
	for _, id := range ids {
		delete(d.snapshots, id)
	}
}

// shorten merges what it can. If dies is set, it gives up once it has copied the data of the first merge.
func (d *modelDisk) shorten(dies bool) {
	d.t.Helper()
	for {
		layers := d.layers()
		must(d.t, layers.Prune())
		m, found, err := layers.NextMerge()
		must(d.t, err)
		if !found {
			return
		}
		must(d.t, layers.Commit(d.t.Context(), m, storage.Pace{}))
		if dies {
			return
		}
		must(d.t, layers.Merged(d.t.Context(), m, d.format))
	}
}

func (d *modelDisk) check() {
	d.t.Helper()
	layers, flat := d.layers(), filepath.Join(d.t.TempDir(), "flat")
	if lost, err := layers.Follow(""); len(lost) > 0 || err != nil {
		d.t.Fatalf("the snapshots %v are taken for destroyed: %v", lost, err)
	}
	if want := slices.Sorted(maps.Keys(d.snapshots)); !slices.Equal(layers.Snapshots(), want) {
		d.t.Fatalf("the snapshots are %v, want %v", layers.Snapshots(), want)
	}
	reads := func(what, file string, want []byte) {
		d.t.Helper()
		must(d.t, tool.QEMUImg(d.t.Context(), nil, nil, "convert", "-f", d.formatOf(file), "-O", "raw", layers.Path(file), flat))
		if got, err := os.ReadFile(flat); err != nil || !bytes.Equal(got, want) {
			d.t.Fatalf("%s, in %s, has changed: %v", what, file, err)
		}
	}
	reads("the disk", layers.Head(), d.content)
	for id, content := range d.snapshots {
		reads("the snapshot "+id, layers.Snapshot(id), content)
	}
}

func (d *modelDisk) poolHolds(want ...string) {
	d.t.Helper()
	entries, err := os.ReadDir(d.dir.Path)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if err != nil || !slices.Equal(got, want) {
		d.t.Fatalf("the pool holds %v, %v; want %v", got, err, want)
	}
}

func TestNoSequenceOfSnapshotsRevertsAndMergesChangesAnyData(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			d := newModelDisk(t, []droverv1.DiskFormat{diskimage.Raw, diskimage.QCOW2}[seed%2])
			for range 20 {
				d.write(random.IntN(blocks), byte(max(random.IntN(256)-50, 0)))
				ids := slices.Sorted(maps.Keys(d.snapshots))
				switch choice := random.IntN(10); {
				case len(ids) == 0 || choice < 4 && len(ids) < 4:
					d.snapshot()
					continue
				case choice < 6:
					d.revert(ids[random.IntN(len(ids))])
				case choice < 9:
					d.forget(ids[random.IntN(len(ids))])
				default:
					target := storage.Directory{Name: "p", Path: t.TempDir()}
					must(t, d.layers().CopyTo(t.Context(), target, false, func(string) storage.Content { return storage.Content{} }))
					must(t, os.RemoveAll(d.dir.Path))
					d.dir = target
				}
				d.shorten(random.IntN(4) == 0)
				d.check()
			}
			d.forget(d.layers().Snapshots()...)
			d.shorten(false)
			d.check()
			d.poolHolds("disk")
		})
	}
}

// The agent can die once the index names the base, and before the layer above has been put on that.
func TestAMergeThatEndsBeforeItsLastStepChangesNoData(t *testing.T) {
	d := newModelDisk(t, diskimage.Raw)
	d.write(0, 1)
	first := d.snapshot()
	d.write(1, 2)
	second := d.snapshot()
	d.write(2, 3)
	d.forget(first)
	d.shorten(true)
	must(t, d.layers().Pin(second, "disk"))
	d.check()

	d.forget(second)
	d.shorten(false)
	d.check()
	d.poolHolds("disk")
}

func TestAHeadThatTheGuestNeverGotIsDroppedWithItsSnapshot(t *testing.T) {
	d := newModelDisk(t, diskimage.Raw)
	d.snapshot()
	written := d.layers().Path(d.layers().Head())
	delete(d.snapshots, d.snapshot())
	for range 2 {
		_, err := d.layers().Follow(written)
		must(t, err)
	}
	if source, err := d.dir.Locate(t.Context(), "disk"); err != nil || source.Path != written || source.Base.Format != "raw" {
		t.Errorf("it would boot from %+v, %v", source, err)
	}
	d.check()
}

func TestAVolumeWithADamagedIndexOrAMissingLayerDoesNotBoot(t *testing.T) {
	for name, damage := range map[string]func(l *storage.Layers) error{
		"cut short":      func(l *storage.Layers) error { return os.Truncate(l.Path(l.IndexName()), 10) },
		"empty":          func(l *storage.Layers) error { return os.Truncate(l.Path(l.IndexName()), 0) },
		"without a head": func(l *storage.Layers) error { return os.WriteFile(l.Path(l.IndexName()), []byte(`{}`), 0o600) },
		"another's head": func(l *storage.Layers) error {
			return os.WriteFile(l.Path(l.IndexName()), []byte(`{"head": "db"}`), 0o600)
		},
		"a layer has gone": func(l *storage.Layers) error { return os.Remove(l.Path(l.Snapshot(l.Snapshots()[1]))) },
	} {
		d := newModelDisk(t, diskimage.Raw)
		d.snapshot()
		d.snapshot()
		must(t, damage(d.layers()))
		if source, err := d.dir.Locate(t.Context(), "disk"); err == nil || !strings.Contains(err.Error(), "pool p") {
			t.Errorf("%s: it would boot from %+v, %v", name, source, err)
		}
	}
}

func TestPruningLeavesWhatIsNotALayer(t *testing.T) {
	d := newModelDisk(t, diskimage.Raw)
	others := []string{"disk.bak", "disk2@000000000001.qcow2", "disk@mine.qcow2"}
	for _, name := range others {
		must(t, os.WriteFile(filepath.Join(d.dir.Path, name), nil, 0o600))
	}
	d.forget(d.snapshot())
	d.shorten(false)
	d.poolHolds(append([]string{"disk"}, others...)...)
}
