package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage/tool"
)

// QEMUUser holds the account that guests run as, once libvirt has reported it. All pools of a host share one.
type QEMUUser struct {
	atomic.Pointer[hypervisor.User]
}

// Get returns the account, or nil if it is not known. It may be called on nil.
func (u *QEMUUser) Get() *hypervisor.User {
	if u == nil {
		return nil
	}
	return u.Load()
}

// Set records the account. On nil it does nothing.
func (u *QEMUUser) Set(account *hypervisor.User) {
	if u != nil {
		u.Store(account)
	}
}

// Remote reports whether the pool is on a server that may treat root as nobody, as NFS does with root_squash.
func (d Directory) Remote() bool {
	var stat unix.Statfs_t
	return unix.Statfs(d.Path, &stat) == nil && (stat.Type == unix.NFS_SUPER_MAGIC || stat.Type == unix.FUSE_SUPER_MAGIC)
}

// Use runs work on the pool's files. On a remote pool it runs as QEMU's user, as libvirt does, and again as root if that user is
// denied. So work may run twice. Its argument is the account that it runs as, or nil for root.
func (d Directory) Use(work func(as *hypervisor.User) error) error {
	qemu := d.QEMU.Get()
	if qemu == nil || qemu.UID == 0 || !d.Remote() {
		return work(nil)
	}
	if err := As(qemu, func() error { return work(qemu) }); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	err := work(nil)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w, for root and for QEMU's user; on the server, run chown %d:%d on the exported directory", err, qemu.UID, qemu.GID)
	}
	return err
}

// Reader returns the account that Use would read a file as.
func (d Directory) Reader(path string) (reader *hypervisor.User) {
	_ = d.Use(func(as *hypervisor.User) error { // whoever reads it reports an error
		reader = as
		_, err := readHeader(path)
		return err
	})
	return reader
}

// withAccess is like Use, for work that returns a result and starts no program.
func withAccess[T any](d Directory, work func() (T, error)) (result T, err error) {
	err = d.Use(func(*hypervisor.User) (err error) {
		result, err = work()
		return err
	})
	return result, err
}

// As runs work with a user's access to files. This affects only the goroutine that runs work, and not a program that it starts.
func As(account *hypervisor.User, work func() error) error {
	if account == nil || account.UID == os.Geteuid() {
		return work()
	}
	groups, result := tool.GroupsOf(account), make(chan error, 1)
	go func() {
		// The thread is never unlocked, so it ends with the goroutine and no other runs with these rights.
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(account.GID), unix.Setfsuid(account.UID))
		if now, _ := unix.SetfsuidRetUid(-1); err != nil || now != account.UID { // setfsuid reports no failure
			result <- fmt.Errorf("cannot act as QEMU's user, which needs CAP_SETUID and CAP_SETGID: %w", fs.ErrPermission)
			return
		}
		result <- work()
	}()
	return <-result
}

// Grant lets QEMU's user open a file with os.O_RDONLY or os.O_RDWR. It changes the file's owner only if it has to.
func Grant(path string, qemu *hypervisor.User, access int) error {
	if hasAccess(path, qemu, access) {
		return nil
	}
	errOwner := os.Chown(path, qemu.UID, qemu.GID)
	if errOwner == nil || mayOpen(path, qemu, access) {
		return nil
	}
	return fmt.Errorf("QEMU's user cannot open %s, and root cannot give it to that user; on its server, run chown %d:%d on it (%w)",
		path, qemu.UID, qemu.GID, errOwner)
}

// hasAccess goes by a file's mode. Opening a file on NFS can block until a dead host's lease expires.
func hasAccess(path string, qemu *hypervisor.User, access int) bool {
	info, err := os.Stat(path)
	return qemu == nil || err == nil && permits(info, qemu, access)
}

// mayOpen reports false only if QEMU's user is denied a file. libvirt will report any other problem.
func mayOpen(path string, qemu *hypervisor.User, access int) bool {
	return hasAccess(path, qemu, access) || !errors.Is(As(qemu, func() error {
		f, err := os.OpenFile(path, access|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		return f.Close()
	}), fs.ErrPermission)
}

// permits reports whether a file's owner and mode give an account some access. It ignores groups and ACLs.
func permits(info fs.FileInfo, account *hypervisor.User, access int) bool {
	return ownerOf(info) == account.UID || access == os.O_RDONLY && info.Mode()&0o004 != 0
}

// ownerOf returns the ID of a file's owner, or -1.
func ownerOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}

// MayRead reports whether a file's owner and mode let QEMU's user read it.
func MayRead(info fs.FileInfo, qemu *hypervisor.User) bool {
	return qemu == nil || qemu.UID == 0 || permits(info, qemu, os.O_RDONLY)
}
