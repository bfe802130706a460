// Package cli is the drover command.
//
// Results go to standard output, and progress and errors to standard error. The exit status is 0
// for success, 1 for a refusal or a failure, and 2 for a wrong call or input that cannot be read.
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

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
)

// app is one run of the command.
type app struct {
	// stdin reads from keyboard, which may be a terminal.
	keyboard       io.Reader
	stdin          *bufio.Reader
	stdout, stderr io.Writer

	destination
	credentials *pki.Credentials
	client      *client.Client
	// ran is set once the arguments have been accepted. An error before that is a wrong call.
	ran bool
}

// wrongCall marks an error in what the user gave.
type wrongCall struct{ error }

func (w wrongCall) Unwrap() error { return w.error }

func wrongf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

// errAnswerIsNo ends a command that has printed its answer with status 1.
var errAnswerIsNo = errors.New("the answer is no")

// Main runs the command and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	a := &app{keyboard: stdin, stdin: bufio.NewReader(stdin), stdout: stdout, stderr: stderr}
	root := a.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	a.disconnect(ctx, a.ran && err == nil && ctx.Err() == nil)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errAnswerIsNo):
		return 1
	}
	for line := range strings.Lines(a.explainError(err)) {
		if line = strings.TrimSpace(line); line != "" {
			fmt.Fprintln(stderr, "drover:", plain(line))
		}
	}
	if !a.ran {
		fmt.Fprintf(stderr, "Usage: %s\nRun '%s --help' for more.\n", command.UseLine(), command.CommandPath())
		return 2
	}
	if errors.As(err, new(wrongCall)) || status.Code(err) == codes.InvalidArgument {
		return 2
	}
	return 1
}

func (a *app) explainError(err error) string {
	message := strings.TrimSpace(apierror.Message(err))
	if status.Code(err) == codes.Unavailable && apierror.Reason(err) == 0 {
		return fmt.Sprintf("cannot reach a coordinator at %s: %s", a.servers, message)
	}
	if status.Code(err) == codes.Unimplemented {
		return "this needs an upgrade of the coordinators: " + message
	}
	return message
}

// Command returns the tree of commands, for their documentation.
func Command() *cobra.Command { return new(app).root() }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "drover",
		Short:         "Run VMs on a fleet of KVM hosts, and move them between hosts with different CPUs",
		Example:       "  drover status\n  drover apply -f vm.yaml\n  drover migrate db --dry-run",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.declare(root)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Objects", a.applyCommand(), a.diffCommand(), a.createCommand(), a.getCommand(), a.describeCommand(), a.deleteCommand(), a.waitCommand())
	group("VMs", a.startCommand(), a.stopCommand(), a.rebootCommand(), a.pauseCommand(), a.resumeCommand(), a.consoleCommand(),
		a.migrateCommand(), a.cancelCommand(), a.resolveCommand(), a.imageCommand(), a.adoptCommand(), a.releaseCommand())
	group("Hosts", a.cordonCommand(), a.uncordonCommand(), a.labelCommand(), a.taintCommand(), a.aggregateCommand(), a.fenceCommand(), a.poolCommand())
	group("The control plane", a.statusCommand(), a.uiCommand(), a.memberCommand(), a.snapshotCommand())
	group("Access", a.loginCommand(), a.contextCommand(), a.userCommand(), a.tokenCommand(), a.auditCommand())
	group("Maintenance", a.drainCommand(), a.maintainCommand(), a.rebalanceCommand())
	group("Planning, with or without a cluster", a.explainCommand(), a.capacityCommand(), a.resilienceCommand(), a.mobilityCommand(), a.cpuCommand(),
		a.hazardsCommand())
	a.addCompletion(root)
	return root
}

// parent returns a command that only holds others.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	var names, examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		names, examples = append(names, child.Name()), append(examples, first)
	}
	command := &cobra.Command{
		Use:     name + " " + strings.Join(names, "|"),
		Short:   short,
		Example: strings.Join(examples, "\n"),
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return errors.New("say which: " + strings.Join(names, ", ")) },
	}
	command.AddCommand(children...)
	return command
}

// runs adapts a command's work to cobra.
func (a *app) runs(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		a.ran = true
		return work(command.Context(), args)
	}
}

// runsWith is runs for work that needs the cluster at once.
func (a *app) runsWith(work func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return a.runs(func(ctx context.Context, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		return work(ctx, c, args)
	})
}

func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.stdout, plain(fmt.Sprintf(format, args...)))
}

func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, plain(fmt.Sprintf(format, args...)))
}
