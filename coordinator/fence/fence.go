// Package fence cuts the power of hosts, through the fence agents of ClusterLabs.
//
// What an agent needs, passwords included, is in one file on each coordinator and goes to the agent on
// its standard input. None of it is in the cluster's state or in arguments, and secrets are masked out
// of what the agent prints. Nothing that a manifest says can choose a program or an option.
package fence

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// actionTimeout allows for the agents' own waits, 20 s for the power and 5 s for each login.
	actionTimeout = time.Minute
	// statusOff is an agent's exit status when it has read the power as off.
	statusOff = 2
	// quoted is how much of an agent's output goes into an error.
	quoted = 300
)

// Off cuts a host's power, and returns nil only if that was then read back as off.
func (f File) Off(ctx context.Context, host string) error {
	devices, err := f.devices(host)
	if err != nil {
		return err
	}
	var failures []string
	for _, d := range devices {
		err = d.off(ctx)
		if err == nil {
			return nil
		}
		failures = append(failures, d.name+": "+err.Error())
	}
	return errors.New(strings.Join(failures, "; "))
}

// device is an agent, with its options for one host.
type device struct {
	name, program string
	options       map[string]string
}

// answer is how a run of an agent ended.
type answer struct {
	status int
	// output is all that it printed, secrets included. Only an excerpt may be shown.
	output string
}

// off cuts the power and reads it back. An agent also exits with statusOff when it rejects its
// options. So that status is proof only if the agent has just accepted the same options for the action "off".
func (d device) off(ctx context.Context) error {
	cut, err := d.run(ctx, "off")
	if err != nil {
		return err
	}
	read, err := d.run(ctx, "status")
	switch {
	case cut.status != 0 && err == nil && d.offAlready(cut, read):
		return nil
	case cut.status != 0:
		return fmt.Errorf("it could not cut the power (exit status %d)%s", cut.status, d.excerpt(cut.output))
	case err != nil || read.status == statusOff:
		return err
	case read.status == 0:
		return errors.New("the power is still on")
	default:
		return fmt.Errorf("it could not read the power back (exit status %d)%s", read.status, d.excerpt(read.output))
	}
}

const saysOff = "Status: OFF"

var (
	statusLine = regexp.MustCompile(`(?m)^Status:.*$`)
	// badOptions matches how agents and their argument parsers complain of their options.
	badOptions = regexp.MustCompile(`(?im)^\W*usage\b|please use '-h'|parse error|` +
		`\b(unknown|unrecogni[sz]ed|invalid|illegal) (option|argument|parameter)`)
)

// offAlready reports whether "off" failed only because the host was already off, which some controllers treat as an
// error. Agents say that only in their output: it must have a line "Status: OFF", and no other status line.
func (d device) offAlready(cut, read answer) bool {
	if read.status != statusOff || badOptions.MatchString(cut.output) || badOptions.MatchString(read.output) {
		return false
	}
	// An agent may repeat its options, so the words prove nothing if an option has them.
	for _, value := range d.options {
		if strings.Contains(value, saysOff) {
			return false
		}
	}
	lines := statusLine.FindAllString(read.output, -1)
	return len(lines) > 0 && !slices.ContainsFunc(lines, func(line string) bool { return strings.TrimSpace(line) != saysOff })
}

func (d device) run(ctx context.Context, action string) (answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, actionTimeout, fmt.Errorf("it has not answered within %s", actionTimeout))
	defer cancel()
	var input, output bytes.Buffer
	for _, key := range slices.Sorted(maps.Keys(d.options)) {
		fmt.Fprintf(&input, "%s=%s\n", key, d.options[key])
	}
	fmt.Fprintf(&input, "action=%s\n", action)
	command := exec.CommandContext(ctx, d.program)
	command.Stdin = &input
	command.Stdout = &output
	command.Stderr = &output
	command.WaitDelay = time.Second
	// Its helpers, such as ipmitool, must not cut the power after the attempt has been given up.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	switch err := command.Run(); {
	case ctx.Err() != nil:
		return answer{}, context.Cause(ctx)
	case command.ProcessState == nil:
		return answer{}, err
	default:
		return answer{command.ProcessState.ExitCode(), output.String()}, nil
	}
}

// harmless matches the options whose values may be shown. Any other may be a secret.
var harmless = regexp.MustCompile(`^(ip|ipaddr|ipport|plug|port|lanplus|ssl\w*|\w*(timeout|wait)|delay|verbose|type|method)$`)

// excerpt returns the end of an agent's output, without secrets.
func (d device) excerpt(output string) string {
	var secrets []string
	for key, value := range d.options {
		if !harmless.MatchString(key) && len(value) > 1 {
			secrets = append(secrets, value)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		output = strings.ReplaceAll(output, secret, "***")
	}
	output = strings.Join(strings.Fields(output), " ")
	if output == "" {
		return ""
	}
	return ": " + strings.ToValidUTF8(output[max(0, len(output)-quoted):], "")
}
