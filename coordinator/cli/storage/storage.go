// Package storage has the commands that change a VM's disks, and those for its snapshots, clones and backups.
package storage

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// Commands returns the top-level commands of this package. The control plane's snapshot commands once lived under drover snapshot,
// and formerCommands keeps them working there.
func Commands(e *env.Env, formerCommands []*cobra.Command) []*cobra.Command {
	a := &app{e}
	snapshot := a.snapshotCommand()
	snapshot.AddCommand(formerCommands...)
	return []*cobra.Command{a.diskCommand(), a.discCommand(), snapshot, a.cloneCommand(), a.backupCommand()}
}

// workFlags is the flags that the commands for work on disks have in common.
type workFlags struct {
	wait            bool
	bandwidth, host string
	output          *env.Output
}

func newWorkFlags(command *cobra.Command) *workFlags {
	f := &workFlags{output: env.OutputFlag(command)}
	command.Flags().BoolVar(&f.wait, "wait", true, "return only when it is done; Ctrl-C then cancels it")
	return f
}

func (f *workFlags) withBandwidth(command *cobra.Command) *workFlags {
	command.Flags().StringVar(&f.bandwidth, "bandwidth", "", "copy at most this `size` each second, such as 100Mi")
	return f
}

func (f *workFlags) withHost(command *cobra.Command) *workFlags {
	command.Flags().StringVar(&f.host, "host", "", "for a stopped VM, the `host` whose local pool is meant")
	return f
}

// work has an action carried out on a VM. Unless the flags say not to, it waits for that. It reports whether it has waited.
func (a *app) work(ctx context.Context, vm string, action *droverv1.OperationAction, f *workFlags) (done bool, err error) {
	name, err := env.ParseName(state.KindVM, []string{vm})
	if err != nil {
		return false, err
	}
	c, err := a.ConnectFor(ctx, state.KindBackup) // work on disks came with that kind
	if err != nil {
		return false, err
	}
	// Ctrl-C must not come between the request and its answer, or the work would go on unseen.
	request := &droverv1.OperateRequest{Vm: name, Action: action, NoWait: true, Bandwidth: f.bandwidth, Host: f.host}
	response, err := c.VMs.Operate(context.WithoutCancel(ctx), request)
	if err != nil || !f.wait {
		return false, err
	}
	result, err := a.FollowWork(ctx, response.GetVm(), response.GetResult().GetId(), vmctl.DescribeAction(action, name))
	if err == nil && result.GetMessage() != "" {
		a.Notef("warning: %s", result.GetMessage())
	}
	return err == nil, err
}

// report prints a VM as the flags ask, or else a line that says what has been done.
func (a *app) report(ctx context.Context, vm string, done bool, f *workFlags, format string, args ...any) error {
	name, _ := env.ParseName(state.KindVM, []string{vm}) // work has checked it
	switch {
	case f.output.Structured():
		latest, err := client.Get[*droverv1.VirtualMachine](context.WithoutCancel(ctx), a.Client, name)
		if err != nil {
			return err
		}
		return a.WriteMessage(f.output, latest)
	case done:
		a.Printf("%s: %s", env.Reference(state.KindVM, name), fmt.Sprintf(format, args...))
	default:
		a.Printf("%s: begun; drover describe vm %s shows the progress", env.Reference(state.KindVM, name), name)
	}
	return nil
}

// workAndReport is work and then report.
func (a *app) workAndReport(
	ctx context.Context, vm string, action *droverv1.OperationAction, f *workFlags, format string, args ...any,
) error {
	done, err := a.work(ctx, vm, action, f)
	if err != nil {
		return err
	}
	return a.report(ctx, vm, done, f, format, args...)
}
