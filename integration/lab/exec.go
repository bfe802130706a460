package lab

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/place"
)

// Start starts cmd in a place: a host, a coordinator or Net. The caller waits for it as usual.
//
// The command sees the caller's files and working directory. Its environment is amended so that virsh
// reaches the host's libvirtd, and drover and curl reach the lab.
func (l *Lab) Start(ctx context.Context, place string, cmd *exec.Cmd) error {
	door, err := l.door(ctx, place)
	if err != nil {
		return err
	}
	if cmd.Dir, err = filepath.Abs(cmd.Dir); err != nil {
		return err
	}
	cmd.Env = slices.Concat(cmd.Environ(), l.Env(), []string{
		"DROVER_SERVERS=" + strings.Join(l.apiAddresses(), ","),
		"LIBVIRT_DEFAULT_URI=qemu:///system",
		"VIRSH_DEFAULT_CONNECT_URI=qemu:///system",
		"no_proxy=*",
		"NO_PROXY=*",
	})
	return door.Start(cmd)
}

// Output runs a command in a place, and returns its standard output without the space around it.
// The error of one that fails wraps an *exec.ExitError and quotes its standard error.
func (l *Lab) Output(ctx context.Context, place, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Env = append(os.Environ(), "LC_ALL=C") // The output is for a program to read.
	if err := l.Start(ctx, place, cmd); err != nil {
		return "", err
	}
	err := cmd.Wait()
	if err != nil {
		err = fmt.Errorf("%s on %s: %w: %s", strings.Join(cmd.Args, " "), place, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(stdout.String()), err
}

// DialContext connects from Net to an IP address and port on the lab's network.
func (l *Lab) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	endpoint, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("dial %s: the lab takes only an IP address and a port: %w", address, err)
	}
	door, err := l.door(ctx, Net)
	if err != nil {
		return nil, err
	}
	return door.Dial(ctx, network, endpoint)
}

func (l *Lab) door(ctx context.Context, name string) (place.Door, error) {
	if err := l.refuseSimulated("enter " + name); err != nil {
		return 0, err
	}
	if !l.Address(name).IsValid() {
		return 0, fmt.Errorf("the lab has no place %q; it has %s", name, strings.Join(l.places(), ", "))
	}
	return l.supervisor.Door(ctx, name)
}
