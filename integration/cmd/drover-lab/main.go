// Drover-lab runs a Drover cluster of real libvirt hosts on one machine. docs/lab.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "drover-lab",
		Short:         "Run a Drover cluster of real libvirt hosts on this machine",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	dir := root.PersistentFlags().String("dir", os.Getenv("DROVER_LAB"), "the lab's `directory`, if not $DROVER_LAB")
	root.AddCommand(
		demoCommand(),
		upCommand(dir),
		downCommand(dir),
		guestCommand(dir),
		execCommand(dir),
		killCommand(dir),
		reviveCommand(dir),
		upgradeCommand(dir),
		cutCommand(dir),
		healCommand(dir),
		kernelCommand(dir),
		benchCommand(),
	)
	root.AddCommand(hiddenCommands(dir)...)
	return root
}

// onLab opens the lab for a command that needs one.
func onLab(dir *string, run func(*lab.Lab, *cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		l, err := lab.Open(*dir)
		if err != nil {
			return err
		}
		return run(l, cmd, args)
	}
}

// exitStatus ends the program with that status, and without a message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// run returns 0 for success, 1 for a failure and 2 for a wrong call.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Cobra's errors have no type, but all come before this hook.
	understood := false
	root.PersistentPreRun = func(*cobra.Command, []string) { understood = true }

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	root.PrintErrln("drover-lab:", err)
	if !understood {
		root.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	if errors.As(err, new(lab.UsageError)) {
		return 2
	}
	return 1
}

func progress(cmd *cobra.Command) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: cmd.ErrOrStderr(), DisableTime: true})
}
