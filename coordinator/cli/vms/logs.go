package vms

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/acarl005/stripansi"
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const logPoll = 500 * time.Millisecond

type logOptions struct {
	output         *env.Output
	follow, prefix bool
	tail           int
}

func (a *app) logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "logs VM...",
		Short: "Print what guests have written to their serial consoles",
		Long: "It prints the last 256 KiB from the VM's present or last host, without colours or other control characters.\n" +
			"With -f it goes on through restarts and migrations, and leaves the console free for others.",
		Example: "  drover logs web --tail 20\n  drover logs -f -l app=web",
	}
	options := logOptions{output: env.OutputFlag(command)}
	selector := env.SelectorFlag(command, "VMs")
	command.Flags().BoolVarP(&options.follow, "follow", "f", false, "go on printing until interrupted, or until the VMs are deleted")
	command.Flags().IntVar(&options.tail, "tail", -1, "begin with only this many `lines`; -1 is all")
	command.Flags().BoolVar(&options.prefix, "prefix", false, "put the VM's name before each line, as is always done for several VMs")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		names, err := env.ParseNames(state.KindVM, args)
		if err != nil {
			return err
		} else if options.tail < -1 {
			return env.WrongCallf("--tail must be a number of lines, or -1 for all")
		}
		vms, err := a.ChooseSome(ctx, state.KindVM, names, *selector)
		if err != nil {
			return err
		}
		options.prefix = options.prefix || len(vms) > 1
		var logs []*serialLog
		for _, name := range env.NamesOf(vms) {
			logs = append(logs, &serialLog{vm: name})
		}
		return a.printLogs(ctx, logs, &options)
	})
	return command
}

func (a *app) printLogs(ctx context.Context, logs []*serialLog, options *logOptions) (failures error) {
	for len(logs) > 0 {
		var unfinished []*serialLog
		for _, log := range logs {
			goOn, err := a.pollLog(ctx, log, options)
			failures = errors.Join(failures, err)
			if goOn {
				unfinished = append(unfinished, log)
			}
		}
		logs = unfinished
		if len(logs) > 0 {
			select {
			case <-ctx.Done():
				return failures
			case <-time.After(logPoll):
			}
		}
	}
	return failures
}

// pollLog prints what is new in a log, and reports whether to ask again.
func (a *app) pollLog(ctx context.Context, log *serialLog, options *logOptions) (goOn bool, _ error) {
	first := log.seen == nil
	response, err := a.Client.VMs.ConsoleLog(ctx, &droverv1.ConsoleLogRequest{Vm: log.vm})
	switch {
	case ctx.Err() != nil:
		return false, nil
	case err != nil && first:
		return false, errors.New(a.ExplainError(err))
	case apierror.Reason(err) == apierror.NotFound:
		a.Notef("%s has been deleted", env.Reference(state.KindVM, log.vm))
		return false, nil
	case apierror.Reason(err) == apierror.Forbidden:
		return false, err
	case err != nil: // its host or the leader may come back
		if !log.failing {
			a.Notef("warning: %s; still trying", a.ExplainError(err))
		}
		log.failing = true
		return true, nil
	}
	log.failing = false
	text := log.advance(response, !options.follow)
	if first && options.tail >= 0 {
		text = log.keepLast(text, options.tail)
	}
	if text == "" && !first {
		return true, nil
	}
	err = a.writeLog(options, log.vm, response.GetHost(), env.EscapeLines(strings.ReplaceAll(stripansi.Strip(text), "\r", "")))
	return options.follow && err == nil, err
}

func (a *app) writeLog(options *logOptions, vm, host, text string) error {
	if options.output.Structured() {
		return env.WriteResult(a.Env, options.output, map[string]string{"vm": vm, "host": host, "output": text})
	} else if !options.prefix {
		return a.Write([]byte(text), nil)
	}
	var out []byte
	for line := range strings.Lines(text) {
		out = fmt.Appendf(out, "[%s] %s\n", env.Reference(state.KindVM, vm), strings.TrimSuffix(line, "\n"))
	}
	return a.Write(out, nil)
}

// serialLog turns repeated readings of the end of a log into one stream.
type serialLog struct {
	vm string
	// seen has the last reading from each host, as a guest that comes back adds to the log that it left there.
	seen map[string]*droverv1.ConsoleLogResponse
	// unfinished is the start of a line. It is held back for one reading, so that no character or escape sequence is split.
	unfinished []byte
	failing    bool
}

// advance returns the text that a reading adds.
func (l *serialLog) advance(reading *droverv1.ConsoleLogResponse, last bool) string {
	if l.seen == nil {
		l.seen = map[string]*droverv1.ConsoleLogResponse{}
	}
	added := addedSince(l.seen[reading.GetHost()], reading)
	l.seen[reading.GetHost()] = reading
	text := slices.Concat(l.unfinished, added)
	end := len(text)
	if len(added) > 0 && !last {
		end = bytes.LastIndexByte(text, '\n') + 1
	}
	l.unfinished = text[end:]
	return string(text[:end])
}

// keepLast returns the last n lines of text. A line that is held back counts as one of them.
func (l *serialLog) keepLast(text string, n int) string {
	if n == 0 {
		l.unfinished = nil
	} else if len(l.unfinished) > 0 {
		n--
	}
	lines := slices.Collect(strings.Lines(text))
	return strings.Join(lines[max(len(lines)-n, 0):], "")
}

// addedSince returns what follows an earlier reading. If the two do not agree where they overlap, the log has been rotated, and all is new.
func addedSince(before, now *droverv1.ConsoleLogResponse) []byte {
	if now.GetOffset() < before.GetOffset() {
		return now.GetOutput()
	}
	overlap := before.GetOutput()[min(now.GetOffset()-before.GetOffset(), uint64(len(before.GetOutput()))):]
	return bytes.TrimPrefix(now.GetOutput(), overlap)
}
