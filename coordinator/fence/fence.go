// Package fence cuts the power of hosts, through the fence agents of ClusterLabs.
//
// What an agent needs, passwords included, is in one file on each coordinator and goes to the agent on
// its standard input. None of it is in the cluster's state or in arguments, and secrets are blotted out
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
	// statusOff is how an agent ends when it has read the power as off.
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
		if err = d.off(ctx); err == nil {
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

// off asks for the status only after the agent has taken the same options for off, since 2 is also
// how it ends when it does not like them.
func (d device) off(ctx context.Context) error {
	switch status, said, err := d.run(ctx, "off"); {
	case err != nil:
		return err
	case status != 0:
		return fmt.Errorf("it could not cut the power (exit status %d)%s", status, said)
	}
	switch status, said, err := d.run(ctx, "status"); {
	case err != nil || status == statusOff:
		return err
	case status == 0:
		return errors.New("the power is still on")
	default:
		return fmt.Errorf("it could not read the power back (exit status %d)%s", status, said)
	}
}

func (d device) run(ctx context.Context, action string) (status int, said string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, actionTimeout, fmt.Errorf("it has not answered within %s", actionTimeout))
	defer cancel()
	var input, output bytes.Buffer
	for _, key := range slices.Sorted(maps.Keys(d.options)) {
		fmt.Fprintf(&input, "%s=%s\n", key, d.options[key])
	}
	fmt.Fprintf(&input, "action=%s\n", action)
	command := exec.CommandContext(ctx, d.program)
	command.Stdin, command.Stdout, command.Stderr, command.WaitDelay = &input, &output, &output, time.Second
	// Its helpers, such as ipmitool, must not cut the power after the attempt has been given up.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	switch err := command.Run(); {
	case ctx.Err() != nil:
		return 0, "", context.Cause(ctx)
	case command.ProcessState == nil:
		return 0, "", err
	default:
		return command.ProcessState.ExitCode(), d.excerpt(output.String()), nil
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
	if output = strings.Join(strings.Fields(output), " "); output == "" {
		return ""
	}
	return ": " + strings.ToValidUTF8(output[max(0, len(output)-quoted):], "")
}
