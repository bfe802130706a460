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
	// quietTimeout is how long to wait for more output after piped input has ended.
	quietTimeout = 2 * time.Second
	// typeAhead is how many reads of the keyboard are buffered while no console is open.
	typeAhead = 4096
)

var errLeft = errors.New("the user has left the console")

func (a *app) consoleCommand() *cobra.Command {
	var log, force bool
	command := &cobra.Command{
		Use:   "console VM",
		Short: "Join a guest's serial console, or print its recent output",
		Long: "Ctrl-] leaves the console. It follows the guest through a migration. With input that is not a\n" +
			"terminal, it ends when that has, and the guest has been quiet for two seconds.",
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
		defer func() { _ = term.Restore(int(terminal.Fd()), before) }() // nothing more can be done if this fails
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	keys := a.readKeys(interactive, leave)
	for host, err := a.awaitStableHost(ctx, name, false); ; {
		if err == nil {
			err = a.attach(ctx, &droverv1.ConsoleRequest{Vm: name, Force: force}, keys)
		}
		if errors.Is(err, errLeft) || ctx.Err() != nil {
			return nil
		}
		// A migration may end the console with or without an error, so only the VM's host tells whether to attach again.
		now, _ := a.awaitStableHost(ctx, name, true)
		if ctx.Err() != nil || now == host || now == "" {
			return err
		}
		host, err = now, nil
	}
}

// awaitStableHost returns a VM's host once the VM has finished starting. With afterMigration, it also waits for a migration to
// end.
func (a *app) awaitStableHost(ctx context.Context, name string, afterMigration bool) (host string, err error) {
	err = a.Client.WaitFor(ctx, state.KindVM, name, func(typed object.Typed) (bool, error) {
		vm, _ := typed.(*droverv1.VirtualMachine)
		status := vm.GetStatus()
		host = status.GetHost()
		return (!afterMigration || status.GetMigration() == "") &&
			status.GetPhase() != droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING, nil
	})
	return host, err
}

// readKeys sends what is typed, and closes the channel at the end of the input. On a terminal it calls leave at the end of the
// input or at the escape key, even if the guest has not received everything yet.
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

// attach connects the keys and the output to a console. It returns nil if the guest's side ends it. The output is not escaped,
// because a console is meant to control the terminal.
func (a *app) attach(ctx context.Context, first *droverv1.ConsoleRequest, keys <-chan []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.Client.VMs.Console(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(first) // if this fails, Recv returns the cause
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
				keys, quiet = nil, time.After(quietTimeout)
			}
		case <-heard:
			if keys == nil {
				quiet = time.After(quietTimeout)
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
