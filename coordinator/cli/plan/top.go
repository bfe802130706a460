package plan

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) topCommand() *cobra.Command {
	return env.Parent("top", "Show what VMs and hosts really use", a.topVMsCommand(), a.topHostsCommand())
}

// topFlags are those of both lists.
type topFlags struct {
	output           *env.Output
	selector, sortBy string
}

func addTopFlags(command *cobra.Command) *topFlags {
	f := &topFlags{output: env.ListFlags(command, env.FormatName)}
	command.Flags().StringVarP(&f.selector, "selector", "l", "", "only those whose labels match, such as `app=web`")
	command.Flags().StringVar(&f.sortBy, "sort-by", "cpu", "the `order`: cpu, wait, memory, disk, network or name")
	return f
}

func (f *topFlags) order() (order droverv1.UsageOrder, err error) {
	if err := env.ParseEnum(&order, f.sortBy); err != nil {
		return 0, env.WrongCallf("--sort-by: %w", err)
	}
	return order, nil
}

func (a *app) topVMsCommand() *cobra.Command {
	request := new(droverv1.TopVMsRequest)
	command := &cobra.Command{
		Use:     "vms [NAME...]",
		Aliases: []string{"vm", "virtualmachines", "virtualmachine"},
		Short:   "Show the CPU, memory, disk and network use of running VMs",
		Long: "The figures are of the last ten seconds. WAIT is how many vCPUs were ready to run and had no CPU.\n" +
			"SUSTAINED is the CPU that the guest has lately wanted, which a rebalance by usage goes by.",
		Example: "  drover top vms\n  drover top vms --host h1 --sort-by wait",
	}
	f := addTopFlags(command)
	command.Flags().StringVar(&request.Host, "host", "", "only the VMs on this `host`")
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		request.Names, request.Selector = args, f.selector
		request.SortBy, err = f.order()
		if err != nil {
			return err
		}
		return a.topVMs(ctx, f.output, request)
	})
	return command
}

func (a *app) topVMs(ctx context.Context, o *env.Output, request *droverv1.TopVMsRequest) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	response, err := c.Usage.TopVMs(ctx, request)
	if err != nil {
		return err
	}
	t := env.NewTable("NAME", "HOST", "CPU", "CPU%", "WAIT", "SUSTAINED", "MEMORY", "MEMORY%", "DISK R/W", "NETWORK IN/OUT")
	unmeasured := 0
	for _, vm := range response.GetItems() {
		if vm.GetTime() == nil {
			unmeasured++
			t.Add(vm.GetName(), vm.GetHost(), "-", "-", "-", "-", "-", "-", "-", "-")
			continue
		}
		cpu, memory := percents(&droverv1.Resources{Cpu: vm.GetCpu(), Memory: vm.GetMemory()}, vm.GetSize())
		disk, network := describeTraffic(vm.GetTraffic())
		t.Add(vm.GetName(), vm.GetHost(), vm.GetCpu(), cpu, vm.GetCpuWait(), vm.GetSustained().GetCpu(), vm.GetMemory(), memory, disk, network)
	}
	return writeTop(a, o, response.GetItems(), response.GetOmitted(), t, unmeasured)
}

func (a *app) topHostsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "hosts [NAME...]",
		Aliases: []string{"host", "nodes", "node"},
		Short:   "Show the use and the pressure of hosts",
		Long: "The figures are of the last ten seconds. PRESSURE is the share of the time in which something waited for a CPU,\n" +
			"for memory and for I/O. SUSTAINED is how full it has lately been, which a rebalance by usage goes by.",
		Example: "  drover top hosts\n  drover top hosts --sort-by memory",
	}
	f := addTopFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		order, err := f.order()
		if err != nil {
			return err
		}
		return a.topHosts(ctx, f.output, &droverv1.TopHostsRequest{Names: args, Selector: f.selector, SortBy: order})
	})
	return command
}

func (a *app) topHosts(ctx context.Context, o *env.Output, request *droverv1.TopHostsRequest) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	response, err := c.Usage.TopHosts(ctx, request)
	if err != nil {
		return err
	}
	t := env.NewTable("NAME", "VMS", "CPU", "CPU%", "WAIT", "MEMORY", "MEMORY%", "PRESSURE", "DISK R/W", "NETWORK IN/OUT", "SUSTAINED")
	unmeasured := 0
	for _, h := range response.GetItems() {
		if h.GetTime() == nil {
			unmeasured++
			t.Add(h.GetName(), fmt.Sprint(h.GetVms()), "-", "-", "-", "-", "-", "-", "-", "-", "-")
			continue
		}
		cpu, memory := percents(&droverv1.Resources{Cpu: h.GetCpu(), Memory: h.GetMemory()}, h.GetCapacity())
		disk, network := describeTraffic(h.GetTraffic())
		pressure, sustained := "-", "-"
		if p := h.GetPressure(); p != nil {
			pressure = fmt.Sprintf("%.0f/%.0f/%.0f%%", p.GetCpu(), p.GetMemory(), p.GetIo())
		}
		if h.GetSustained() != nil {
			sustained = fmt.Sprint(h.GetSustainedPercent(), "%")
		}
		if h.GetHot() {
			sustained += " hot"
		}
		t.Add(h.GetName(), fmt.Sprint(h.GetVms()), h.GetCpu(), cpu, h.GetCpuWait(), h.GetMemory(), memory, pressure, disk, network, sustained)
	}
	return writeTop(a, o, response.GetItems(), response.GetOmitted(), t, unmeasured)
}

func writeTop[Item proto.Message](a *app, o *env.Output, items []Item, omitted uint32, t env.Table, unmeasured int) error {
	if unmeasured > 0 {
		a.Notef("No figures for %d of them. A new guest or leader has some in seconds; an absent or older agent sends none.", unmeasured)
	}
	if omitted > 0 {
		a.Notef("%d more are left out; narrow the list with --selector.", omitted)
	}
	if !o.Structured() {
		return a.WriteTable(o, t, 0)
	}
	list := []json.RawMessage{}
	for _, item := range items {
		encoded, err := manifest.JSON(item)
		if err != nil {
			return err
		}
		list = append(list, encoded)
	}
	return env.WriteResult(a.Env, o, map[string][]json.RawMessage{"items": list})
}

func percents(part, whole *droverv1.Resources) (cpu, memory string) {
	p, w := quantity.Read(part, quantity.Resources{}), quantity.Read(whole, quantity.Resources{})
	percent := func(part, whole int64) string { return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1))) }
	return percent(int64(p.CPU), int64(w.CPU)), percent(int64(p.Memory), int64(w.Memory))
}

// describeTraffic is in bytes a second.
func describeTraffic(t *droverv1.Traffic) (disk, network string) {
	return env.Size(t.GetDiskRead()) + "/" + env.Size(t.GetDiskWrite()), env.Size(t.GetNetworkIn()) + "/" + env.Size(t.GetNetworkOut())
}
