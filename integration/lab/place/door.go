package place

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// Door lets any process that runs as root into a running place. It is the process ID of the place's init.
type Door int

// Start starts cmd in the place, as a child of this process. Without a cmd.Dir it starts in /.
func (d Door) Start(cmd *exec.Cmd) error { return d.enter(namespaces, cmd.Start) }

// InNetwork calls f in the place's network. That holds for the sockets which f opens on its own
// goroutine, for as long as they stay open.
func (d Door) InNetwork(f func() error) error { return d.enter(unix.CLONE_NEWNET, f) }

// Dial connects from the place. It takes no names, since Go looks those up on other goroutines.
func (d Door) Dial(ctx context.Context, network string, address netip.AddrPort) (conn net.Conn, err error) {
	err = d.InNetwork(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address.String())
		return err
	})
	return conn, err
}

// Path is where the machine finds a path of the place.
func (d Door) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", d, path) }

func (d Door) enter(which int, f func() error) error {
	pidfd, err := unix.PidfdOpen(int(d), 0)
	if err != nil {
		return fmt.Errorf("find the place's init: %w", err)
	}
	defer func() { _ = unix.Close(pidfd) }()

	return onThrowawayThread(func() error {
		// Threads share a root and a working directory, which setns has to change.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("detach a thread: %w", err)
		}
		if err := unix.Setns(pidfd, which); err != nil {
			return fmt.Errorf("enter the place: %w", err)
		}
		return f()
	})
}

// onThrowawayThread calls f on a thread that ends with it, so that no other goroutine ever runs in the
// namespaces that f joined.
func onThrowawayThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread cannot end. Holding it here makes the next attempt land on another.
		defer runtime.UnlockOSThread()
		result <- onThrowawayThread(f)
	}()
	return <-result
}
