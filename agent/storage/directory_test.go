package storage_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/quantity"
)

func blank() (storage.Content, error) { return storage.Content{Size: 2 * quantity.MiB}, nil }

func TestHostsThatMeetAPoolAtOnceAgreeOnItsID(t *testing.T) {
	pool := storage.Directory{Name: "p", Path: t.TempDir()}
	ids := make([]string, 8)
	var hosts sync.WaitGroup
	for i := range ids {
		hosts.Go(func() { ids[i], _ = pool.ID(t.Context()) })
	}
	hosts.Wait()
	for _, id := range ids {
		if id == "" || id != ids[0] {
			t.Fatal(ids)
		}
	}
	if entries, _ := os.ReadDir(pool.Path); len(entries) != 1 {
		t.Errorf("the pool holds %v", entries)
	}
}

func TestProvideNeverTouchesAVolumeThatExists(t *testing.T) {
	pool := storage.Directory{Name: "p", Path: t.TempDir()}
	if err := os.WriteFile(filepath.Join(pool.Path, "old"), []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	for volume, want := range map[string]quantity.Bytes{"old": 4, "new": 2 * quantity.MiB} {
		if err := pool.Provide(t.Context(), volume, blank); err != nil {
			t.Fatal(err)
		}
		path, _ := pool.File(volume)
		if info, err := os.Stat(path); err != nil || info.Size() != int64(want) {
			t.Errorf("%s: %v, %v", volume, info, err)
		}
	}
}

func TestAVolumeIsNeverAPath(t *testing.T) {
	root := t.TempDir()
	pool := storage.Directory{Name: "p", Path: filepath.Join(root, "pool")}
	if err := os.CopyFS(root, os.DirFS(".")); err != nil || os.Mkdir(pool.Path, 0o700) != nil {
		t.Fatal(err)
	}
	for _, volume := range []string{"../pool.go", filepath.Join(root, "pool.go"), "..", ".drover-pool-id", ""} {
		if path, err := pool.Locate(t.Context(), volume); err == nil || pool.Provide(t.Context(), volume, blank) == nil {
			t.Errorf("%q was taken for %v", volume, path)
		}
	}
}

func TestACopyOfAPoolFailsTheProof(t *testing.T) {
	pool, copied, proof := storage.Directory{Path: t.TempDir()}, storage.Directory{Path: t.TempDir()}, uuid.New()
	if err := pool.LeaveProof(t.Context(), proof); err != nil {
		t.Fatal(err)
	}
	if pool.CheckProof(t.Context(), proof) != nil || copied.CheckProof(t.Context(), proof) == nil {
		t.Error("the proof does not tell the two apart")
	}
	if pool.RemoveProof(t.Context(), proof) != nil ||
		pool.CheckProof(t.Context(), proof) == nil || pool.RemoveProof(t.Context(), proof) != nil {
		t.Error("the proof is not removed, or not safely twice")
	}
}

func TestAMigrationDiscardsOnlyTheVolumeThatItMade(t *testing.T) {
	pool := storage.Directory{Path: t.TempDir()}
	first, _ := pool.Incoming(uuid.New(), "disk")
	second, _ := pool.Incoming(uuid.New(), "disk")
	if err := first.Make(t.Context(), 0, 512); err != nil || second.Make(t.Context(), 0, 512) == nil {
		t.Fatalf("the first gives %v, or the second overwrites it", err)
	}
	if !first.Exists() {
		t.Fatal("the volume was not created")
	}
	if err := errors.Join(second.Discard(), first.Keep(), first.Discard()); err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(pool.Path); len(entries) != 1 || entries[0].Name() != "disk" {
		t.Errorf("the pool holds %v", entries)
	}
}

func TestAVolumeThatSomethingNeedsIsKept(t *testing.T) {
	pool := storage.Directory{Path: t.TempDir()}
	overlay := append([]byte("QFI\xfb\x00\x00\x00\x03"), make([]byte, 100)...)
	overlay[15], overlay[19] = byte(len(overlay)), byte(len("base"))
	for name, data := range map[string][]byte{"base": nil, "open": nil, "overlay": append(overlay, "base"...)} {
		if err := os.WriteFile(filepath.Join(pool.Path, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// QEMU locks single bytes, from 100 on.
	open, err := os.Open(filepath.Join(pool.Path, "open"))
	if err != nil || unix.FcntlFlock(open.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 100, Len: 1}) != nil {
		t.Fatal(err)
	}
	for _, volume := range []string{"base", "open"} {
		if err := pool.Remove(t.Context(), volume); !errors.Is(err, storage.ErrInUse) {
			t.Errorf("%s: %v", volume, err)
		}
	}
	if err := errors.Join(open.Close(), pool.Remove(t.Context(), "open"), pool.Remove(t.Context(), "overlay"),
		pool.Remove(t.Context(), "base")); err != nil {
		t.Error(err)
	}
}

func TestAChainEndsAtARawBaseWhateverItHolds(t *testing.T) {
	dir := storage.Directory{Path: t.TempDir()}
	overlay := func(name, base, format string) string {
		const headerLength, nameAt = 104, 512
		header := make([]byte, headerLength)
		copy(header, "QFI\xfb\x00\x00\x00\x03")
		binary.BigEndian.PutUint64(header[8:], nameAt)
		binary.BigEndian.PutUint32(header[16:], uint32(len(base)))
		binary.BigEndian.PutUint32(header[100:], headerLength)
		header = append(header, "\x68\x03\xf8\x57\x00\x00\x00\x01x\x00\x00\x00\x00\x00\x00\x00"...) // an extension of another kind
		header = append(binary.BigEndian.AppendUint32(append(header, "\xe2\x79\x2a\xca"...), uint32(len(format))), format...)
		header = append(append(header, make([]byte, nameAt-len(header))...), base...)
		path := filepath.Join(dir.Path, name)
		if err := os.WriteFile(path, header, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	written := overlay("disk.raw", "secret", "raw") // as its guest has written it
	middle := overlay("middle.qcow2", "disk.raw", "raw")
	if got, err := dir.Bases(overlay("top.qcow2", "middle.qcow2", "qcow2")); err != nil || !slices.Equal(got, []string{middle, written}) {
		t.Errorf("the bases are %v, %v", got, err)
	}
	if _, err := dir.Bases(overlay("loop.qcow2", "loop.qcow2", "qcow2")); err == nil {
		t.Error("a chain without an end was accepted")
	}
}
