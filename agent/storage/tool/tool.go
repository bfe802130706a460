// Package tool runs qemu-img and Ceph's programs, as root or as another user.
package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Run runs a program as root, and returns its output.
func Run(ctx context.Context, program string, args ...string) ([]byte, error) {
	return RunAs(ctx, nil, program, args...)
}

// RunAs runs a program as a user, or as root if that is nil, and returns its output.
func RunAs(ctx context.Context, as *hypervisor.User, program string, args ...string) ([]byte, error) {
	var output bytes.Buffer
	err := runInto(ctx, as, &output, program, args...)
	return output.Bytes(), err
}

// runInto ends the program if the agent dies, so that it does not go on writing to what the next agent cleans up.
func runInto(ctx context.Context, as *hypervisor.User, output io.Writer, program string, args ...string) error {
	// The kernel sends that signal when the thread that started the program ends, and storage.As ends threads.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdout, command.Stderr = output, &stderr
	command.SysProcAttr = &syscall.SysProcAttr{Credential: credentialOf(as), Pdeathsig: syscall.SIGKILL}
	if command.SysProcAttr.Credential != nil {
		// The user is for a server's sake. A copy may have its other end on this host, in a file that is root's.
		command.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_DAC_OVERRIDE}
	}
	if err := command.Run(); err != nil {
		said := strings.Join(strings.Fields(stderr.String()), " ")
		return fmt.Errorf("%s: %w", strings.TrimSuffix(program+": "+said, ": "), err)
	}
	return nil
}

// QEMUImg runs a command of qemu-img as a user, or as root if that is nil. advanced, if it is set, is told what fraction is done.
func QEMUImg(ctx context.Context, as *hypervisor.User, advanced func(fraction float64), args ...string) error {
	if advanced == nil {
		return runInto(ctx, as, io.Discard, "qemu-img", args...)
	}
	return runInto(ctx, as, progressBar(advanced), "qemu-img", slices.Insert(args, 1, "-p")...)
}

// progressBar reads what qemu-img prints with -p, such as "(12.50/100%)". It skips a figure that a write has cut in two.
type progressBar func(fraction float64)

var percentDone = regexp.MustCompile(`\((\d+\.\d+)/100%\)\s*$`)

func (advanced progressBar) Write(output []byte) (int, error) {
	if found := percentDone.FindSubmatch(output); found != nil {
		percent, _ := strconv.ParseFloat(string(found[1]), 64) // the pattern has checked it
		advanced(percent / 100)
	}
	return len(output), nil
}

// ExitedWith reports whether a program has failed with a status.
func ExitedWith(err error, status int) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == status
}

// GroupsOf returns the groups that libvirt gives QEMU. An account known only to a directory service gets just its primary group.
func GroupsOf(account *hypervisor.User) []int {
	groups := []int{account.GID}
	if found, err := user.LookupId(strconv.Itoa(account.UID)); err == nil {
		ids, _ := found.GroupIds()
		for _, id := range ids {
			if gid, err := strconv.Atoi(id); err == nil && gid != account.GID {
				groups = append(groups, gid)
			}
		}
	}
	return groups
}

func credentialOf(account *hypervisor.User) *syscall.Credential {
	if account == nil || account.UID == os.Geteuid() {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(account.UID), Gid: uint32(account.GID)}
	for _, gid := range GroupsOf(account) {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	return credential
}
