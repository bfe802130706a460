package storage_test

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newStore returns a store with the pools "files", which is local, and "ceph", and the directory of the first.
func newStore(t *testing.T) (*storage.Store, string) {
	dir := t.TempDir()
	store, err := storage.Open(storage.Config{
		Pools: map[string]storage.Pool{
			"files": storage.Directory{Name: "files", Path: dir, Local: true},
			"ceph":  storage.RBD{Name: "ceph", CephPool: "vms"},
		},
		Media: storage.Media(t.TempDir()), Known: storage.KnownIDs(t.TempDir()), Logger: hclog.NewNullLogger(),
	})
	must(t, err)
	return store, dir
}

func disc(path string) *droverv1.File {
	return &droverv1.File{Use: droverv1.FileUse_FILE_USE_DISC, Path: path}
}

func TestWhichVolumeAPathIs(t *testing.T) {
	store, dir := newStore(t)
	outside := t.TempDir()
	must(t, os.WriteFile(dir+"/real", nil, 0o644), os.Symlink("real", dir+"/alias"), os.Symlink(dir+"/real", outside+"/link"))
	for _, c := range []struct{ path, leadsTo, openedAs string }{
		{dir + "/real", "files/real", "files/real"},
		{dir + "/alias", "files/real", "files/alias"},
		{dir + "/deleted", "", "files/deleted"},
		{outside + "/link", "files/real", "files/real"},
		{outside + "/other", "", ""},
		{"vms/web", "ceph/web", "ceph/web"},
		{"other/web", "", ""},
	} {
		source := domain.Source{Path: c.path}
		if !filepath.IsAbs(c.path) {
			source.Ceph = new(domain.CephAccess)
		}
		if got := storage.Name(store.VolumeAt(source)); got != c.leadsTo {
			t.Errorf("%s leads to %q, want %q", c.path, got, c.leadsTo)
		}
		if got := storage.Name(store.Classify(disc(c.path))); got != c.openedAs {
			t.Errorf("a target would open %s as %q, want %q", c.path, got, c.openedAs)
		}
	}
}

func TestAStatNoticesEveryChangeToADisc(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"rewritten": func(dir string) error { return os.WriteFile(dir+"/a.iso", []byte("longer"), 0o644) },
		"replaced":  func(dir string) error { return os.Rename(dir+"/b.iso", dir+"/a.iso") },
		"deleted":   func(dir string) error { return os.Remove(dir + "/a.iso") },
		"relinked":  func(dir string) error { return errors.Join(os.Remove(dir+"/link"), os.Symlink("b.iso", dir+"/link")) },
	} {
		store, dir := newStore(t)
		must(t, os.WriteFile(dir+"/a.iso", []byte("a"), 0o644), os.WriteFile(dir+"/b.iso", []byte("b"), 0o644), os.Symlink("a.iso", dir+"/link"))
		named := []*droverv1.File{disc(dir + "/link")}
		before := store.GuestFiles(t.Context(), named, nil)
		if store.Changed(before) {
			t.Errorf("%s: a change is seen too early", name)
		}
		must(t, change(dir))
		if !store.Changed(before) {
			t.Errorf("%s: the change is missed", name)
		}
		if store.Changed(store.GuestFiles(t.Context(), named, before)) {
			t.Errorf("%s: the change is seen twice", name)
		}
	}
}

func TestHungStorageTiesUpOneThreadForAQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := newStore(t)
		var asked atomic.Int32
		recovered := make(chan struct{})
		defer close(recovered)
		for range 3 {
			_, err := storage.Ask(t.Context(), store, "size", func() (int, error) {
				asked.Add(1)
				<-recovered
				return 0, nil
			})
			if !errors.Is(err, storage.ErrHung) || asked.Load() != 1 {
				t.Fatalf("got %v after %d questions", err, asked.Load())
			}
		}
	})
}

func TestAPoolThatIsGoneIsATemporaryFailure(t *testing.T) {
	store, dir := newStore(t)
	disks := []*droverv1.Disk{{Pool: "files", Volume: "root"}}
	must(t, store.CheckPools(t.Context(), disks), os.RemoveAll(dir), os.Mkdir(dir, 0o755))
	if err := store.CheckPools(t.Context(), disks); !storage.IsTemporary(err) {
		t.Errorf("an empty mount point gives %v", err)
	}
	if _, err := store.Locate(t.Context(), disks[0]); err == nil || storage.IsTemporary(err) {
		t.Errorf("a missing volume gives %v", err)
	}
}
