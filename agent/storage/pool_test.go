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

func TestHostsThatMeetAPoolAtOnceAgreeOnItsID(t *testing.T) {
	pool := storage.Pool{Name: "p", Dir: t.TempDir()}
	ids := make([]string, 8)
	var hosts sync.WaitGroup
	for i := range ids {
		hosts.Go(func() { ids[i], _ = pool.ID() })
	}
	hosts.Wait()
	for _, id := range ids {
		if id == "" || id != ids[0] {
			t.Fatal(ids)
		}
	}
	if entries, _ := os.ReadDir(pool.Dir); len(entries) != 1 {
		t.Errorf("the pool holds %v", entries)
	}
}

func TestProvideNeverTouchesAVolumeThatExists(t *testing.T) {
	pool := storage.Pool{Name: "p", Dir: t.TempDir()}
	if err := os.WriteFile(filepath.Join(pool.Dir, "old"), []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	for volume, want := range map[string]quantity.Bytes{"old": 4, "new": 2 * quantity.MiB} {
		if err := pool.Provide(volume, 2*quantity.MiB); err != nil {
			t.Fatal(err)
		}
		path, _ := pool.Find(volume)
		if info, err := os.Stat(path); err != nil || info.Size() != int64(want) {
			t.Errorf("%s: %v, %v", volume, info, err)
		}
	}
}

func TestAVolumeIsNeverAPath(t *testing.T) {
	root := t.TempDir()
	pool := storage.Pool{Name: "p", Dir: filepath.Join(root, "pool")}
	if err := os.CopyFS(root, os.DirFS(".")); err != nil || os.Mkdir(pool.Dir, 0o700) != nil {
		t.Fatal(err)
	}
	for _, volume := range []string{"../pool.go", filepath.Join(root, "pool.go"), "..", ".drover-pool-id", ""} {
		if path, err := pool.Find(volume); err == nil || pool.Provide(volume, quantity.MiB) == nil {
			t.Errorf("%q was taken for %s", volume, path)
		}
	}
}

func TestACopyOfAPoolFailsTheProof(t *testing.T) {
	pool, copied, proof := storage.Pool{Dir: t.TempDir()}, storage.Pool{Dir: t.TempDir()}, uuid.New()
	if err := pool.LeaveProof(proof); err != nil {
		t.Fatal(err)
	}
	if pool.CheckProof(proof) != nil || copied.CheckProof(proof) == nil {
		t.Error("the proof does not tell the two apart")
	}
	if pool.RemoveProof(proof) != nil || pool.CheckProof(proof) == nil || pool.RemoveProof(proof) != nil {
		t.Error("the proof is not removed, or not safely twice")
	}
}
