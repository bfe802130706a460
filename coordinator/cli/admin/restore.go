package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const confirmPoll = 250 * time.Millisecond

func (a *app) restoreCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Replace all that the cluster stores with a snapshot",
		Long: "Guests run on. The cluster asks every host what it runs, believes that over the snapshot, and\n" +
			"starts, moves and destroys nothing until drover cluster snapshot confirm.",
		Example: "  drover cluster snapshot restore drover.snap && drover cluster snapshot confirm",
		Args:    cobra.ExactArgs(1),
	}
	o := env.OutputFlag(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		data, file, err := a.readSnapshot(args[0])
		if err != nil {
			return err
		}
		c, err := a.Connect()
		if err != nil {
			return err
		}
		what := fmt.Sprintf("the snapshot of %s, with %s", file.Time.Format(time.RFC3339), describeSize(file.State))
		if !yes && !a.Ask(ctx, "This replaces all that the cluster stores with "+what+". Go ahead?") {
			return errors.New("nothing was restored; answer yes, or give --yes")
		}
		if _, err := c.Restore(ctx, data); err != nil {
			return err
		}
		a.Sayf(o, "restored %s; drover cluster snapshot confirm puts the cluster back to work", what)
		return a.writeSummary(o, file)
	})
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return command
}

func (a *app) confirmCommand() *cobra.Command {
	var yes bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "confirm [HOST...]",
		Short: "Put a restored cluster back to work, once you know that it has every host",
		Long: "Confirm waits until each host has said what it runs or has been fenced, and shows what was found.\n" +
			"A host that joined after the snapshot and is silent now is not known to the cluster, which could\n" +
			"start its guests a second time. Name every host to have your list checked, or look at the one shown.",
		Example: "  drover cluster snapshot confirm h1 h2 h3",
	}
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, given []string) error {
		status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		if err != nil {
			return err
		}
		if status.GetRestoration() == nil {
			return errors.New("there is nothing to confirm: the cluster is at work")
		}
		names, ready, err := a.showFindings(ctx, o, given, timeout)
		if err != nil {
			return err
		}
		if len(given) == 0 && ready && !yes && !a.Ask(ctx, "Are these all the hosts that may run this cluster's guests?") {
			return errors.New("nothing was confirmed; answer yes, name the hosts, or give --yes")
		}
		if len(given) > 0 {
			names = given
		}
		if _, err := c.Snapshots.Confirm(ctx, &droverv1.ConfirmRequest{Hosts: names}); err != nil {
			return err
		}
		a.Sayf(o, "the cluster is back at work")
		if o.Structured() {
			return env.WriteResult(a.Env, o, map[string][]string{"hosts": append([]string{}, names...)})
		}
		return nil
	})
	command.Flags().BoolVarP(&yes, "yes", "y", false, "take the hosts that the cluster knows to be all")
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait for hosts to answer")
	return command
}

// awaitHosts returns the hosts once each has answered or been fenced and the expected ones are among them, or when the time is
// up.
func (a *app) awaitHosts(ctx context.Context, expected []string, timeout time.Duration) (hosts []*droverv1.Host, ready bool, err error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(confirmPoll) {
		hosts, err = client.All[*droverv1.Host](ctx, a.Client)
		if err != nil {
			return nil, false, err
		}
		missing := map[string]bool{}
		for _, name := range expected {
			missing[name] = true
		}
		for _, host := range hosts {
			delete(missing, host.GetMetadata().GetName())
		}
		ready = len(missing) == 0 && !slices.ContainsFunc(hosts, func(h *droverv1.Host) bool { return restore.WhyUnknown(h) != "" })
		if ready || time.Now().After(deadline) {
			return hosts, ready, nil
		}
	}
}

func (a *app) showFindings(
	ctx context.Context, o *env.Output, expected []string, timeout time.Duration,
) (names []string, ready bool, err error) {
	hosts, ready, err := a.awaitHosts(ctx, expected, timeout)
	if err != nil {
		return nil, false, err
	}
	vms, err := client.All[*droverv1.VirtualMachine](ctx, a.Client)
	if err != nil {
		return nil, false, err
	}
	running := map[string]int{}
	var unseen []string
	for _, vm := range vms {
		running[vm.GetStatus().GetHost()]++
		if vm.GetStatus().GetHost() == "" && vm.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_UNKNOWN {
			unseen = append(unseen, vm.GetMetadata().GetName())
		}
	}
	t := env.NewTable("HOST", "PHASE", "VMS", "WAITING-FOR")
	for _, host := range hosts {
		name := host.GetMetadata().GetName()
		names = append(names, name)
		t.Add(name, env.HostPhase(host), fmt.Sprint(running[name]), cmp.Or(restore.WhyUnknown(host), "-"))
	}
	t.SortBy(0)
	if o.Structured() {
		err = t.Write(a.Stderr)
	} else {
		err = t.Write(a.Stdout)
	}
	if len(unseen) > 0 {
		a.Sayf(o, "Found on no host: %s. Each is left stopped, unless it is highly available and its last host is fenced.",
			spelling.Some(unseen, 20))
	}
	return names, ready, err
}
