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

// runAs takes nil for root.
func runAs(ctx context.Context, as *hypervisor.User, program string, args ...string) ([]byte, error) {
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr, command.SysProcAttr = &complaint, &syscall.SysProcAttr{Credential: credentialOf(as)}
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.TrimSuffix(program+": "+strings.Join(strings.Fields(complaint.String()), " "), ": "), err)
	}
	return output, nil
}

func exitedWith(err error, status int) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == status
}
