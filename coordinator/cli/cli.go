// Package cli is the drover command.
//
// Results go to standard output, and progress and errors to standard error. The exit status is 0
// for success, 1 for a refusal or a failure, and 2 for a wrong call or input that cannot be read.
//
// This package has the root command, shell completion and -l. The other commands are in objects, vms, storage, hosts, plan,
// interop and admin, which do not import each other. What they share is in env.
package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/coordinator/cli/admin"
	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/cli/hosts"
	"github.com/drover-kvm/drover/coordinator/cli/interop"
	"github.com/drover-kvm/drover/coordinator/cli/objects"
	"github.com/drover-kvm/drover/coordinator/cli/plan"
	"github.com/drover-kvm/drover/coordinator/cli/storage"
	"github.com/drover-kvm/drover/coordinator/cli/vms"
	"github.com/drover-kvm/drover/pkg/version"
)

// app is the receiver of the root command and of shell completion.
type app struct{ *env.Env }

// Main runs the command and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	a := &app{&env.Env{Keyboard: stdin, Stdin: bufio.NewReader(stdin), Stdout: stdout, Stderr: stderr}}
	root := a.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	a.Disconnect(ctx, a.Ran && err == nil && ctx.Err() == nil)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, env.ErrAnswerIsNo):
		return 1
	case !a.Ran:
		err = suggestCommand(command, err)
	}
	for line := range strings.Lines(a.ExplainError(err)) {
		line = strings.TrimSpace(line)
		if line != "" {
			fmt.Fprintln(stderr, "drover:", env.Escape(line))
		}
	}
	if !a.Ran {
		fmt.Fprintf(stderr, "Usage: %s\nRun '%s --help' for more.\n", command.UseLine(), command.CommandPath())
		return 2
	}
	if errors.As(err, new(env.WrongCallError)) || status.Code(err) == codes.InvalidArgument {
		return 2
	}
	return 1
}

// Command returns the tree of commands, for their documentation.
func Command() *cobra.Command { return (&app{new(env.Env)}).root() }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "drover",
		Short:         "Run VMs on a fleet of KVM hosts, and move them between hosts with different CPUs",
		Example:       "  drover status\n  drover apply -f vm.yaml\n  drover migrate db --dry-run",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// Cobra suggests any command that is two letters away, such as ui for ls.
		DisableSuggestions: true,
	}
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	a.Declare(root)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Objects", objects.Commands(a.Env,
		vms.CreateCommand(a.Env), hosts.CreateAggregateCommand(a.Env), hosts.CreateFlavorCommand(a.Env))...)
	group("VMs", vms.Commands(a.Env)...)
	group("Storage", storage.Commands(a.Env, admin.FormerSnapshotCommands(a.Env))...)
	group("Hosts", hosts.Commands(a.Env)...)
	group("The control plane", admin.ControlPlaneCommands(a.Env)...)
	group("Access", admin.AccessCommands(a.Env)...)
	group("Maintenance", hosts.MaintenanceCommands(a.Env)...)
	group("Planning, with or without a cluster", plan.Commands(a.Env)...)
	group("Other tools", interop.Commands(a.Env)...)
	a.addOpenStackVerbs(root)
	a.addSelectors(root)
	acceptKubectlDryRuns(root)
	a.addCompletion(root)
	return root
}
