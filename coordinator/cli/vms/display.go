package vms

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/rfb"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) vncCommand() *cobra.Command {
	var listen string
	command := &cobra.Command{
		Use:   "vnc VM",
		Short: "Offer a guest's display to a VNC viewer on this machine",
		Long: "It prints the address for the viewer, and serves until it is interrupted or a viewer finds the guest stopped. The\n" +
			"viewer stays connected through a migration. It needs no password, so every user of this machine can connect to a\n" +
			"port. Where that matters, give --listen the path of a socket, which only you can open.",
		Example: "  drover vnc web --listen 127.0.0.1:5900 &\n  remote-viewer vnc://127.0.0.1:5900",
		Args:    cobra.RangeArgs(1, 2),
	}
	command.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "a loopback `address`, or the path of a Unix socket; port 0 is any free one")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		name, err := a.namedVM(ctx, args)
		if err != nil {
			return err
		}
		// A guest without a display is refused now, and not once a viewer has connected.
		server, err := a.dialDisplay(ctx, name)
		if err == nil {
			_, err = server.Read(make([]byte, 1))
			_ = server.Close()
		}
		if err != nil {
			return err
		}
		listener, url, err := listenLocally(ctx, listen)
		if err != nil {
			return err
		}
		a.Printf("%s", url)
		return a.serveViewers(ctx, listener, name)
	})
	return command
}

func (a *app) namedVM(ctx context.Context, args []string) (string, error) {
	name, err := env.ParseName(state.KindVM, args)
	if err == nil {
		_, err = a.ExistingNames(ctx, state.KindVM, []string{name})
	}
	return name, err
}

func listenLocally(ctx context.Context, address string) (_ net.Listener, url string, _ error) {
	if strings.Contains(address, "/") {
		listener, err := new(net.ListenConfig).Listen(ctx, "unix", address)
		if err != nil {
			return nil, "", err
		}
		return listener, "vnc+unix://" + address, os.Chmod(address, 0o600)
	}
	if at, err := netip.ParseAddrPort(strings.Replace(address, "localhost", "127.0.0.1", 1)); err != nil || !at.Addr().IsLoopback() {
		return nil, "", env.WrongCallf("--listen: %q is not a loopback address such as 127.0.0.1:5900, or a path; "+
			"whoever reaches it has the guest's keyboard", address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, "", err
	}
	return listener, "vnc://" + listener.Addr().String(), nil
}

func (a *app) serveViewers(ctx context.Context, listener net.Listener, name string) error {
	ctx, stop := context.WithCancelCause(ctx)
	var viewers sync.WaitGroup
	defer viewers.Wait()
	defer stop(nil)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		viewer, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		viewers.Go(func() {
			err := rfb.Serve(ctx, viewer, func(ctx context.Context) (io.ReadWriteCloser, error) { return a.dialDisplay(ctx, name) })
			if err != nil {
				a.Notef("the viewer is disconnected: %s", apierror.Message(err))
			}
			if errors.Is(err, rfb.ErrGone) {
				stop(err)
			}
		})
	}
}

// dialDisplay connects to the guest's VNC server, wherever that is now.
func (a *app) dialDisplay(ctx context.Context, name string) (io.ReadWriteCloser, error) {
	err := a.Client.WaitFor(ctx, state.KindVM, name, func(typed object.Typed) (bool, error) {
		vm, _ := typed.(*droverv1.VirtualMachine)
		switch phase := vm.GetStatus().GetPhase(); {
		case vm == nil || phase == vmctl.Stopped || phase == vmctl.Failed:
			return false, rfb.ErrGone
		default:
			return phase != vmctl.Starting && phase != vmctl.Pending, nil
		}
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stream, err := a.Client.VMs.ConnectDisplay(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	_ = stream.Send(&droverv1.ConnectDisplayRequest{Vm: name}) // if this fails, Recv returns the cause
	return &displayStream{stream: stream, cancel: cancel}, nil
}

// displayStream is a call of ConnectDisplay as a connection.
type displayStream struct {
	stream droverv1.VirtualMachineService_ConnectDisplayClient
	cancel context.CancelFunc
	unread []byte
}

func (d *displayStream) Read(into []byte) (int, error) {
	for len(d.unread) == 0 {
		response, err := d.stream.Recv()
		if err != nil {
			return 0, err
		}
		d.unread = response.GetData()
	}
	n := copy(into, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *displayStream) Write(data []byte) (int, error) {
	return len(data), d.stream.Send(&droverv1.ConnectDisplayRequest{Data: bytes.Clone(data)})
}

func (d *displayStream) Close() error {
	d.cancel()
	return nil
}

func (a *app) screenshotCommand() *cobra.Command {
	var file string
	command := &cobra.Command{
		Use:     "screenshot VM",
		Short:   "Save what a guest's screen shows as a PNG file",
		Example: "  drover screenshot web --file web.png",
		Args:    cobra.RangeArgs(1, 2),
	}
	o := env.OutputFlag(command)
	command.Flags().StringVarP(&file, "file", "f", "", "where to save it, or - for standard output (default: VM-DATE-TIME.png)")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		name, err := a.namedVM(ctx, args)
		if err != nil {
			return err
		}
		if file == "-" && o.Structured() {
			return env.WrongCallf("--file - and -o both need standard output")
		}
		picture, err := a.screenshot(ctx, name)
		if err != nil || file == "-" {
			return a.Write(picture, err)
		}
		file = cmp.Or(file, name+time.Now().Format("-20060102-150405.png"))
		if err := os.WriteFile(file, picture, 0o600); err != nil {
			return err
		}
		if o.Structured() {
			return env.WriteResult(a.Env, o, map[string]string{"vm": name, "file": file})
		}
		a.Printf("%s", file)
		return nil
	})
	return command
}

func (a *app) screenshot(ctx context.Context, name string) (picture []byte, _ error) {
	parts, err := a.Client.VMs.Screenshot(ctx, &droverv1.ScreenshotRequest{Vm: name})
	for err == nil {
		var part *droverv1.ScreenshotResponse
		part, err = parts.Recv()
		picture = append(picture, part.GetData()...)
	}
	if errors.Is(err, io.EOF) {
		return picture, nil
	}
	return nil, err
}
