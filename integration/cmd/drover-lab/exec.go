package main

import (
	"errors"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
)

// grace is how long a command has to obey SIGTERM when this program is told to stop.
const grace = 5 * time.Second

func execCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "exec PLACE -- COMMAND...",
		Short: "Run a command on a host, or on the lab's network",
		Long: `Run a command in a place, with this terminal's files, directory and standard input, and exit as it does.

PLACE is a host, where virsh works; a coordinator; or net, from which guests are reached.
In a lab of machines, a host and the NFS server nfs have their own files, and the command runs there as root.`,
		Example: `  drover-lab exec old -- virsh list
  drover-lab exec net -- curl -s 10.77.128.1/boot-id`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() != 1 {
				return errors.New("exec needs a place, then --, then a command")
			}
			return nil
		},
		RunE: onLab(dir, func(l *lab.Lab, cmd *cobra.Command, args []string) error {
			child := exec.CommandContext(cmd.Context(), args[1], args[2:]...)
			child.Stdin = cmd.InOrStdin()
			child.Stdout = cmd.OutOrStdout()
			child.Stderr = cmd.ErrOrStderr()
			child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
			child.WaitDelay = grace
			if err := l.Start(cmd.Context(), args[0], child); err != nil {
				return err
			}
			if err := child.Wait(); child.ProcessState == nil {
				return err
			}
			if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exitStatus(128 + status.Signal()) // As a shell reports it.
			}
			return exitStatus(child.ProcessState.ExitCode())
		}),
	}
}
