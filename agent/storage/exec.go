package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

func run(ctx context.Context, program string, args ...string) ([]byte, error) {
	return runAs(ctx, nil, program, args...)
}

// runAs runs a program as a user, or as root if that is nil, and returns its output.
func runAs(ctx context.Context, as *hypervisor.User, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr, command.SysProcAttr = &stderr, &syscall.SysProcAttr{Credential: credentialOf(as)}
	output, err := command.Output()
	if err != nil {
		said := strings.Join(strings.Fields(stderr.String()), " ")
		return nil, fmt.Errorf("%s: %w", strings.TrimSuffix(program+": "+said, ": "), err)
	}
	return output, nil
}

func exitedWith(err error, status int) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == status
}
