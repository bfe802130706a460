package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/drover-kvm/drover/integration/bench"
	"github.com/drover-kvm/drover/integration/lab"
)

// benchCall is the flags that every suite takes.
type benchCall struct {
	options bench.Options
	output  string
}

func benchCommand() *cobra.Command {
	call := new(benchCall)
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure Drover against its goals, on labs made for the purpose",
		Long: `Measure Drover against its goals, on labs that are made in $TMPDIR and removed afterwards.

A goal that is missed is reported, and is no failure. footprint, migration, freed, drain and
forecast run real hosts, and need root. The other suites simulate theirs.`,
		Example: `  drover-lab bench placement --hosts 500 --vms 5000 --shape apart -o json
  sudo drover-lab bench all --peer /opt/kubernetes/bin`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return lab.UsageError("name a suite, or all; see drover-lab bench --help")
		},
	}
	flags := cmd.PersistentFlags()
	flags.StringVarP(&call.output, "output", "o", "text", "the `format`: text, or json with a line for each suite")
	flags.StringVar(&call.options.Peer, "peer",
		"", "compare placement and memory with the etcd, kube-apiserver and kube-scheduler in this `directory`")
	flags.StringVar(&call.options.Profiles, "profiles", "", "write the coordinator's profiles into this `directory`")
	flags.BoolVar(&call.options.Emulate, "emulate", false, "never use KVM")
	for _, suite := range bench.Suites() {
		cmd.AddCommand(call.suiteCommand(suite))
	}
	cmd.AddCommand(&cobra.Command{Use: "all", Short: "Run every suite at the size of its goal", Args: cobra.NoArgs, RunE: call.runAll})
	return cmd
}

func (c *benchCall) suiteCommand(suite bench.Suite) *cobra.Command {
	size := suite.Defaults
	cmd := &cobra.Command{Use: suite.Name, Short: suite.Summary, Args: cobra.NoArgs}
	flags := cmd.Flags()
	if size.Hosts > 0 {
		flags.IntVar(&size.Hosts, "hosts", size.Hosts, "the `number` of simulated hosts")
		flags.IntVar(&size.VMs, "vms", size.VMs, "the `number` of VMs")
	}
	if size.Shape != "" {
		flags.StringVar((*string)(&size.Shape), "shape", string(size.Shape), "the VMs' `rule`: plain, spread or apart")
	}
	if size.Duration > 0 {
		flags.DurationVar(&size.Duration, "duration", size.Duration, "how long to watch")
	}
	if size.Traces != "" {
		flags.StringVar(&size.Traces, "traces", size.Traces, "a tar.gz `file` with a trace for each VM: CPU and memory in percent, every 5 min")
		flags.IntVar(&size.ClusterSize, "cluster-size", size.ClusterSize, "the `number` of VMs in each cluster")
		flags.IntVar(&size.HostCPUs, "host-cpus", size.HostCPUs, "the `number` of CPUs of each host")
	}
	if size.Rounds > 0 {
		flags.IntVar(&size.Rounds, "rounds", size.Rounds, "the `number` of moves each way of moving makes")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if value := f.Value.String(); value == "0" || value == "0s" || value != "" && value[0] == '-' {
				err = lab.UsageError(fmt.Sprintf("--%s must be more than 0, not %s", f.Name, value))
			}
		})
		if err != nil {
			return err
		}
		return c.run(cmd, suite, size)
	}
	return cmd
}

func (c *benchCall) runAll(cmd *cobra.Command, _ []string) error {
	for _, suite := range bench.Suites() {
		shapes := []bench.Shape{""}
		if suite.Defaults.Shape != "" {
			shapes = bench.Shapes()
		}
		if suite.Real && os.Geteuid() != 0 {
			cmd.PrintErrf("%s is left out, as real hosts need root\n", suite.Name)
			continue
		}
		for _, shape := range shapes {
			if err := c.run(cmd, suite, bench.Options{Shape: shape}); errors.Is(err, bench.ErrNoTraces) {
				cmd.PrintErrf("%s is left out: %v\n", suite.Name, err)
			} else if err != nil {
				return fmt.Errorf("%s: %w", suite.Name, err)
			}
		}
	}
	return nil
}

func (c *benchCall) run(cmd *cobra.Command, suite bench.Suite, o bench.Options) error {
	if !slices.Contains([]string{"text", "json"}, c.output) {
		return lab.UsageError(fmt.Sprintf("there is no format %q; use text or json", c.output))
	}
	o.Peer = c.options.Peer
	o.Profiles = c.options.Profiles
	o.Emulate = c.options.Emulate
	o.Log = progress(cmd)
	if o.Peer != "" {
		if err := bench.CheckPeer(o.Peer); err != nil {
			return err
		}
	}
	debug.SetGCPercent(800) // the clients share the CPUs with what they measure, and need little memory
	report, err := suite.Run(cmd.Context(), o)
	switch {
	case err != nil:
		return err
	case c.output == "json":
		return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	default:
		return report.WriteText(cmd.OutOrStdout())
	}
}
