package hosts

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// claimInterval is how often a claim on a host is renewed, or tried again while another worker has it.
	claimInterval = 2 * time.Second
	// commandGrace is how long a command may outlast Ctrl-C, and how long its children may keep its output open.
	commandGrace = 2 * time.Second
)

func (at *attendant) report(ctx context.Context, host string, event droverv1.WorkEvent, message string) error {
	request := &droverv1.ReportWorkRequest{
		Maintenance: at.name, Host: host, Event: event, Message: message, Worker: at.worker, RequestId: uuid.NewString(),
	}
	return at.throughOutages(ctx, func() error { return at.runner.reportWork(ctx, request) })
}

// reportOutcome only warns if the host no longer waits for this worker. The watch then shows what became of it.
func (at *attendant) reportOutcome(ctx context.Context, host string, failure error) error {
	event, message := droverv1.WorkEvent_WORK_EVENT_DONE, ""
	if failure != nil {
		event, message = droverv1.WorkEvent_WORK_EVENT_FAILED, failure.Error()
	}
	err := at.report(ctx, host, event, message)
	if reason := apierror.Reason(err); reason == apierror.WrongPhase || reason == apierror.InUse || reason == apierror.NotFound {
		at.display.Notef("warning: the work on %s was not recorded as %s: %s", host, spelling.Of(event), apierror.Message(err))
		return nil
	}
	return err
}

// confirmWork asks the user whether they have done the work on a host.
func (at *attendant) confirmWork(ctx context.Context, host string) error {
	if !at.Ask(ctx, host+" is empty. Is its maintenance done?") {
		return declinedError{fmt.Errorf("the maintenance of %s was not confirmed, and it stays cordoned", host)}
	}
	return at.reportOutcome(ctx, host, nil)
}

// work claims a host, runs the command for it, and reports the outcome.
func (at *attendant) work(ctx context.Context, host string) error {
	if claimed, err := at.claim(ctx, host); !claimed {
		return err
	}
	running, finish := context.WithCancel(ctx)
	var renewal sync.WaitGroup
	renewal.Go(func() {
		for sleep(running, claimInterval) {
			// If the claim is lost, interrupting the command would do more harm than letting it finish.
			_ = at.report(running, host, droverv1.WorkEvent_WORK_EVENT_STARTED, "")
		}
	})
	failure := at.runCommand(ctx, host)
	finish()
	renewal.Wait()
	if ctx.Err() != nil {
		return ctx.Err() // the claim runs out, and whoever attaches next runs the command again
	}
	return at.reportOutcome(ctx, host, failure)
}

// claim waits while another worker has the host. It reports false if the host no longer needs the work.
func (at *attendant) claim(ctx context.Context, host string) (claimed bool, _ error) {
	for first := true; ; first = false {
		err := at.report(ctx, host, droverv1.WorkEvent_WORK_EVENT_STARTED, "")
		switch reason := apierror.Reason(err); {
		case reason == apierror.WrongPhase || reason == apierror.NotFound:
			return false, nil
		case reason != apierror.InUse:
			return err == nil, err
		case first:
			at.display.Notef("%s; waiting until that finishes or goes silent", apierror.Message(err))
		}
		if !sleep(ctx, claimInterval) {
			return false, ctx.Err()
		}
	}
}

// runCommand runs the operator's command. The host's name is passed as data, and is never part of the command's text.
func (at *attendant) runCommand(ctx context.Context, host string) error {
	output, input := io.Pipe()
	command := exec.CommandContext(ctx, "sh", "-c", at.flags.command, "sh", host)
	command.Env = append(os.Environ(), "DROVER_HOST="+host)
	command.Stdout, command.Stderr = input, input
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = commandGrace
	var relay sync.WaitGroup
	relay.Go(func() {
		for lines := bufio.NewReader(output); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			at.display.Notef("%s: %s", host, line)
		}
	})
	err := command.Run()
	_ = input.Close() // it never fails
	relay.Wait()
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil // it succeeded, and left something running
	}
	return err
}
