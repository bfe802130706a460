package storage_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
)

var qemu = &hypervisor.User{UID: 64055, GID: 64055}

// openDir returns a directory that anyone can enter.
func openDir(t *testing.T) string {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestAFileIsGivenToQEMUOnlyIfItCannotUseIt(t *testing.T) {
	dir := openDir(t)
	for _, c := range []struct {
		mode   fs.FileMode
		access int
		given  bool
	}{{0o644, os.O_RDONLY, false}, {0o600, os.O_RDONLY, true}, {0o644, os.O_RDWR, true}} {
		path := filepath.Join(dir, "file")
		if err := errors.Join(os.RemoveAll(path), os.WriteFile(path, nil, c.mode)); err != nil {
			t.Fatal(err)
		}
		open := func() error {
			f, err := os.OpenFile(path, c.access, 0)
			return errors.Join(err, f.Close())
		}
		if denied := errors.Is(storage.As(qemu, open), fs.ErrPermission); denied != c.given {
			t.Errorf("%+v: denied is %v before the grant", c, denied)
		}
		var stat syscall.Stat_t
		err := errors.Join(storage.Grant(path, qemu, c.access), storage.As(qemu, open), syscall.Stat(path, &stat))
		if err != nil || (stat.Uid != 0) != c.given {
			t.Errorf("%+v: the owner is %d: %v", c, stat.Uid, err)
		}
	}
}

func TestAPoolIsTriedAsQEMUsUser(t *testing.T) {
	parent := filepath.Join(openDir(t), "closed")
	pool := storage.Directory{Name: "p", Path: filepath.Join(parent, "pool")}
	if err := errors.Join(os.Mkdir(parent, 0o700), os.Mkdir(pool.Path, 0o711)); err != nil {
		t.Fatal(err)
	}
	if err := pool.Try(t.Context(), qemu); err == nil || !strings.Contains(err.Error(), "QEMU's user cannot write") {
		t.Errorf("under a closed directory: %v", err)
	}
	if err := errors.Join(os.Chmod(parent, 0o701), pool.Try(t.Context(), qemu)); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(pool.Path); len(left) > 0 {
		t.Errorf("it has left %v", left)
	}
}

func TestAFileIsReadOnceUntilItChanges(t *testing.T) {
	path, digests, reads := filepath.Join(t.TempDir(), "disc"), new(storage.Digests), 0
	sumOf := func(ctx context.Context, open func() (*os.File, error)) string {
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		return digests.Of(ctx, info, open)
	}
	slow := make(chan struct{})
	open := func() (*os.File, error) { <-slow; reads++; return os.Open(path) }
	if err := os.WriteFile(path, []byte("abc"), 0o600); err != nil {
		t.Fatal(err)
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if sum := sumOf(impatient, open); sum != "" {
		t.Errorf("it is %s before the file has been read", sum)
	}
	close(slow)
	if sum := sumOf(t.Context(), open); !strings.HasPrefix(sum, "ba7816bf") || sumOf(impatient, open) != sum || reads != 1 {
		t.Errorf("it is %s, after %d reads", sum, reads)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if sum := sumOf(t.Context(), open); !strings.HasPrefix(sum, "e3b0c442") {
		t.Errorf("it is %s after a change", sum)
	}
}
