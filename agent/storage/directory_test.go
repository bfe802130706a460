package storage_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/google/uuid"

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
	if pool.RemoveProof(t.Context(), proof) != nil || pool.CheckProof(t.Context(), proof) == nil || pool.RemoveProof(t.Context(), proof) != nil {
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
	if _, err := os.Stat(first.Path()); second.Discard() != nil || first.Keep() != nil || first.Discard() != nil || err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(pool.Path); len(entries) != 1 || entries[0].Name() != "disk" {
		t.Errorf("the pool holds %v", entries)
	}
}
