package vms

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// escapeKey is Ctrl-], as in virsh and telnet.
	escapeKey = 0x1d
	// quietTime is how long the output is waited for once piped input has ended.
	quietTime = 2 * time.Second
	// typeAhead is how many reads of the keyboard wait while no console is open.
	typeAhead = 4096
)

var errLeft = errors.New("the user has left the console")

func (a *app) consoleCommand() *cobra.Command {
	var log, force bool
	command := &cobra.Command{
		Use:     "console VM",
		Short:   "Join a guest's serial console, or print its recent output",
		Long:    "Ctrl-] leaves the console. It follows the guest through a migration. With input that is not a\nterminal, it ends when that has, and the guest has been quiet for two seconds.",
		Example: "  drover console web",
		Args:    cobra.RangeArgs(1, 2),
	}
	command.Flags().BoolVar(&log, "log", false, "print the recent output on the VM's present or last host, and end")
	command.Flags().BoolVar(&force, "force", false, "take the console from whoever has it")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		name, err := env.ParseName(state.KindVM, args)
		if err != nil {
			return err
		}
		if _, err := a.Connect(); err != nil {
			return err
		}
		if log {
			response, err := a.Client.VMs.ConsoleLog(ctx, &droverv1.ConsoleLogRequest{Vm: name})
			return a.Write(response.GetOutput(), err)
		}
		return a.console(ctx, name, force)
	})
	return command
}

func (a *app) console(ctx context.Context, name string, force bool) error {
	if _, err := a.GetNamed(ctx, state.KindVM, []string{name}); err != nil {
		return err
	}
	terminal, ok := a.Keyboard.(*os.File)
	interactive := ok && term.IsTerminal(int(terminal.Fd()))
	if interactive {
		a.Notef("Ctrl-] leaves the console of %s.", name)
		before, err := term.MakeRaw(int(terminal.Fd()))
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(int(terminal.Fd()), before) }() // there is no better state to leave it in
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	keys := a.readKeys(interactive, leave)
	for host, err := a.settledHost(ctx, name, false); ; {
		if err == nil {
			err = a.attach(ctx, &droverv1.ConsoleRequest{Vm: name, Force: force}, keys)
		}
		if errors.Is(err, errLeft) || ctx.Err() != nil {
			return nil
		}
		// Whether libvirt ends a console with an error says nothing of whether its domain has migrated away.
		now, _ := a.settledHost(ctx, name, true)
		if ctx.Err() != nil || now == host || now == "" {
			return err
		}
		host, err = now, nil
	}
}

// settledHost returns a VM's host once the VM is not booting and, if that is asked, not between two hosts.
func (a *app) settledHost(ctx context.Context, name string, moved bool) (host string, err error) {
	err = a.Client.WaitFor(ctx, state.KindVM, name, func(typed object.Typed) (bool, error) {
		vm, _ := typed.(*droverv1.VirtualMachine)
		status := vm.GetStatus()
		host = status.GetHost()
		return (!moved || status.GetMigration() == "") && status.GetPhase() != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING, nil
	})
	return host, err
}

// readKeys closes its channel at the end of the input. On a terminal it calls leave then, or at the
// escape key, however much has been typed that the guest has yet to get.
func (a *app) readKeys(interactive bool, leave func()) <-chan []byte {
	keys := make(chan []byte, typeAhead)
	go func() {
		defer close(keys)
		for {
			buffer := make([]byte, 1024)
			n, err := a.Stdin.Read(buffer)
			typed, escaped := buffer[:n], false
			if interactive {
				typed, _, escaped = bytes.Cut(typed, []byte{escapeKey})
			}
			if len(typed) > 0 {
				keys <- typed
			}
			if escaped || err != nil {
				if interactive {
					leave()
				}
				return
			}
		}
	}()
	return keys
}

// attach returns nil if the console ends from the guest's side. What the guest writes goes out as it
// is, since a console is a terminal.
func (a *app) attach(ctx context.Context, first *droverv1.ConsoleRequest, keys <-chan []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.Client.VMs.Console(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(first) // Recv says why not
	if _, err := stream.Recv(); err != nil {
		return err
	}
	heard, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() { ended <- a.showOutput(stream, heard) }()
	var quiet <-chan time.Time
	for {
		select {
		case typed, more := <-keys:
			if more {
				_ = stream.Send(&droverv1.ConsoleRequest{Input: typed})
			} else {
				keys, quiet = nil, time.After(quietTime)
			}
		case <-heard:
			if keys == nil {
				quiet = time.After(quietTime)
			}
		case <-quiet:
			return errLeft
		case err := <-ended:
			return err
		}
	}
}

func (a *app) showOutput(stream droverv1.VirtualMachineService_ConsoleClient, heard chan<- struct{}) error {
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err := a.Write(response.GetOutput(), err); err != nil {
			return err
		}
		select {
		case heard <- struct{}{}:
		default:
		}
	}
}
