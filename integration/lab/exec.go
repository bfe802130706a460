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

// Start starts cmd in a place: a host, a coordinator, Net or NFS. The caller waits for it as usual.
//
// The command sees the caller's files and working directory. Its environment is amended so that virsh
// reaches the host's libvirtd, and drover and curl reach the lab.
//
// In a machine, it runs as root in /root instead, with that machine's files and environment. Start then
// turns cmd into the ssh that carries its streams and exit status.
func (l *Lab) Start(ctx context.Context, place string, cmd *exec.Cmd) error {
	return l.runnerOf(place).enter(ctx, place, cmd)
}

func (l *Lab) startInNamespaces(ctx context.Context, place string, cmd *exec.Cmd) error {
	door, err := l.door(ctx, place)
	if err != nil {
		return err
	}
	cmd.Dir, err = filepath.Abs(cmd.Dir)
	if err != nil {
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
	cmd := exec.CommandContext(ctx, program, args...)
	return collect(cmd, strings.Join(cmd.Args, " ")+" on "+place, func() error { return l.Start(ctx, place, cmd) })
}

// collect starts cmd with the function start, and returns its output as Output does. Errors use what as the command's name.
func collect(cmd *exec.Cmd, what string, start func() error) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Env = append(os.Environ(), "LC_ALL=C") // The output is for a program to read.
	if err := start(); err != nil {
		return "", err
	}
	err := cmd.Wait()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", what, err, bytes.TrimSpace(stderr.Bytes()))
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
	if err := l.checkPlace(name); err != nil {
		return 0, err
	}
	return l.supervisor.Door(ctx, name)
}

// checkPlace refuses a place that cannot be entered, whether it is up or down.
func (l *Lab) checkPlace(name string) error {
	if err := l.refuseSimulated("enter " + name); err != nil {
		return err
	}
	if !l.Address(name).IsValid() {
		return fmt.Errorf("the lab has no place %q; it has %s", name, strings.Join(l.places(), ", "))
	}
	return nil
}
