package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/rpc"
	"os"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab/place"
)

// Socket is the name of the supervisor's socket in its directory.
const Socket = "control.sock"

const serviceName = "Supervisor"

// ErrGone means that no supervisor is running.
var ErrGone = errors.New("the lab's supervisor is not running; clear the lab away with drover-lab down")

type none = struct{}

// Client instructs the supervisor that listens in Dir.
type Client struct{ Dir string }

// Boot starts a place and plugs it into the network. The first must be Switch.
func (c Client) Boot(ctx context.Context, site Site) error {
	return c.call(ctx, "Boot", site, new(none))
}

// Halt kills everything in a place and unplugs it, and returns when that is done.
func (c Client) Halt(ctx context.Context, name string) error {
	return c.call(ctx, "Halt", name, new(none))
}

// Door returns the way into a running place.
func (c Client) Door(ctx context.Context, name string) (door place.Door, err error) {
	err = c.call(ctx, "Door", name, &door)
	return door, err
}

// Spawn starts a daemon that is not running.
func (c Client) Spawn(ctx context.Context, daemon Daemon) error {
	return c.call(ctx, "Spawn", daemon, new(none))
}

// Kill sends SIGKILL to a daemon, but not to its children, and returns when it is dead.
func (c Client) Kill(ctx context.Context, id DaemonID) error {
	return c.call(ctx, "Kill", id, new(none))
}

// Terminate sends SIGTERM to a daemon, and returns when it has ended.
func (c Client) Terminate(ctx context.Context, id DaemonID) error {
	return c.call(ctx, "Terminate", id, new(none))
}

// Status returns the state of every daemon that was spawned in a place which still runs.
func (c Client) Status(ctx context.Context) (status map[DaemonID]State, err error) {
	err = c.call(ctx, "Status", none{}, &status)
	return status, err
}

// Forward opens a port on the machine's loopback that leads to an address on the lab's network.
func (c Client) Forward(ctx context.Context, to netip.AddrPort) (from string, err error) {
	err = c.call(ctx, "Forward", to, &from)
	return from, err
}

// Stop asks the supervisor to end, if it runs. It does not wait.
func (c Client) Stop(ctx context.Context) error {
	if err := c.call(ctx, "Stop", none{}, new(none)); !errors.Is(err, ErrGone) {
		return err
	}
	return nil
}

func (c Client) call(ctx context.Context, method string, request, reply any) error {
	var conn net.Conn
	err := atSocket(c.Dir, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if err == nil {
		client := rpc.NewClient(conn)
		defer func() { _ = client.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		err = client.Call(serviceName+"."+method, request, reply)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, sign := range []error{unix.ENOENT, unix.ECONNREFUSED, unix.ECONNRESET, unix.EPIPE, io.ErrUnexpectedEOF, rpc.ErrShutdown} {
		if errors.Is(err, sign) {
			return ErrGone
		}
	}
	if errors.Is(err, unix.EACCES) {
		return fmt.Errorf("only root can control the lab in %s; use sudo", c.Dir)
	}
	return err
}

// listen returns a listening socket that only this user can connect to.
func listen(dir string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), Socket)
	err = atSocket(dir, func(path string) error {
		// Linux gives the new file the socket's mode, so it is never open to others.
		if err := socket.Chmod(0o600); err != nil {
			return err
		}
		if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen in %s: %w", dir, err), socket.Close())
	}
	return socket, nil
}

// atSocket calls f with a path of the socket in dir that fits the 108 bytes of a socket's address.
func atSocket(dir string, f func(path string) error) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Close() }()
	return f(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), Socket))
}
