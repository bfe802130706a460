// Package env is what every drover command runs in: the standard streams, the connection to the cluster, the flags that
// commands share, and the code that reads input and writes results and progress.
//
// Text that is written through this package has its control characters escaped, so it cannot steer a terminal.
package env

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
)

// Env is the surroundings of one run of the command.
type Env struct {
	// Stdin buffers Keyboard, which may be a terminal. Read from Stdin, so that no input is lost.
	Keyboard       io.Reader
	Stdin          *bufio.Reader
	Stdout, Stderr io.Writer

	destination
	Credentials *pki.Credentials
	Client      *client.Client
	// Ran is set once the arguments have been accepted. An error before that is a wrong call.
	Ran bool
	// Selected is set if the command's objects were not named one by one, so that their number could have been any.
	Selected bool
}

// WrongCallError is an error in what the user gave.
type WrongCallError struct{ error }

// WrongCall marks an error as one in what the user gave, which gives exit status 2.
func WrongCall(err error) error { return WrongCallError{err} }

func (w WrongCallError) Unwrap() error { return w.error }

// WrongCallf is WrongCall for a formatted message.
func WrongCallf(format string, args ...any) error { return WrongCall(fmt.Errorf(format, args...)) }

// ErrAnswerIsNo ends a command that has printed its answer with status 1.
var ErrAnswerIsNo = errors.New("the answer is no")

// ExplainError returns the text of an error as the user should see it.
func (e *Env) ExplainError(err error) string {
	message := strings.TrimSpace(apierror.Message(err))
	if status.Code(err) == codes.Unavailable && apierror.Reason(err) == 0 {
		return fmt.Sprintf("cannot reach a coordinator at %s: %s", e.Servers, message)
	}
	if status.Code(err) == codes.Unimplemented {
		return "this needs an upgrade of the coordinators: " + message
	}
	return message
}

// Parent returns a command that has only subcommands.
func Parent(name, short string, children ...*cobra.Command) *cobra.Command {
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

// Runs adapts a command's work to cobra, and records that its arguments were accepted.
func (e *Env) Runs(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		e.Ran = true
		return work(command.Context(), args)
	}
}

// RunsWith is Runs for work that always needs a connection to the cluster.
func (e *Env) RunsWith(work func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return e.Runs(func(ctx context.Context, args []string) error {
		c, err := e.Connect()
		if err != nil {
			return err
		}
		return work(ctx, c, args)
	})
}

// Printf writes a line of the result to standard output.
func (e *Env) Printf(format string, args ...any) {
	fmt.Fprintln(e.Stdout, Escape(fmt.Sprintf(format, args...)))
}

// Notef writes a line of progress, or a warning, to standard error.
func (e *Env) Notef(format string, args ...any) {
	fmt.Fprintln(e.Stderr, Escape(fmt.Sprintf(format, args...)))
}
