package objects

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) describeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "describe KIND [NAME...]",
		Short:   "Show objects in full, with their events",
		Example: "  drover describe vm web\n  drover describe hosts -l topology.kubernetes.io/zone=rack1",
		Args:    cobra.MinimumNArgs(1),
	}
	o, selector := env.OutputFlag(command), env.SelectorFlag(command, "objects")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		kind, names, err := env.ParseObjects(args)
		if err != nil {
			return err
		}
		objects, err := a.Choose(ctx, kind, names, *selector)
		switch {
		case err != nil:
			return err
		case o.Structured():
			return a.writeWithEvents(ctx, o, objects)
		case len(objects) == 0:
			a.Notef("Nothing found.")
		}
		for i, typed := range objects {
			if i > 0 {
				fmt.Fprintln(a.Stdout)
			}
			if err := a.describe(ctx, typed); err != nil {
				return err
			}
		}
		return nil
	})
	return command
}

// writeWithEvents writes objects as get does, each with one more field for its events.
func (a *app) writeWithEvents(ctx context.Context, o *env.Output, objects []object.Typed) error {
	items := []map[string]json.RawMessage{}
	for _, typed := range objects {
		events, err := a.eventsOf(ctx, typed)
		if err != nil {
			return err
		}
		item, err := env.Merge(typed, &droverv1.ListEventsResponse{Events: events})
		if err != nil {
			return err
		}
		items = append(items, item)
	}
	if len(items) == 1 && !a.Selected {
		return env.WriteResult(a.Env, o, items[0])
	}
	return env.WriteResult(a.Env, o, map[string][]map[string]json.RawMessage{"items": items})
}

// eventsOf returns an object's events. A migration has those of its VM.
func (a *app) eventsOf(ctx context.Context, typed object.Typed) ([]*droverv1.Event, error) {
	if m, ok := typed.(*droverv1.Migration); ok {
		return a.Client.ListEvents(ctx, &droverv1.ListEventsRequest{Kind: state.KindVM, Uid: m.GetStatus().GetVmUid()})
	}
	meta := typed.GetMetadata()
	return a.Client.ListEvents(ctx, &droverv1.ListEventsRequest{Kind: object.KindOf(typed), Name: meta.GetName(), Uid: meta.GetUid()})
}

// sheet adds to env.Sheet the descriptions of particular kinds.
type sheet struct{ env.Sheet }

func (a *app) describe(ctx context.Context, typed object.Typed) error {
	meta := typed.GetMetadata()
	s := new(sheet)
	s.Line("Name", meta.GetName())
	s.Line("UID", meta.GetUid())
	s.Line("Created", env.Timestamp(meta.GetCreationTimestamp()))
	s.Pairs("Labels", shownLabels(typed))
	s.Pairs("Annotations", meta.GetAnnotations())

	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		s.vm(o)
		s.Line("Outdated", planner.DescribeOutdated(a.outdated(ctx, o)[meta.GetName()]))
	case *droverv1.Host:
		here := fields.OneTermEqualSelector("status.host", meta.GetName()).String()
		vms, err := a.Client.List(ctx, &droverv1.ListRequest{Kind: state.KindVM, FieldSelector: here})
		if err != nil {
			return err
		}
		s.host(o, vms)
	case *droverv1.Migration:
		s.migration(o)
	case object.Job:
		s.job(o)
	default:
		s.YAML("Spec", env.Part(typed, "spec"))
		s.YAML("Status", env.Part(typed, "status"))
	}
	events, err := a.eventsOf(ctx, typed)
	if err != nil {
		return err
	}
	if err := s.Write(a.Stdout); err != nil {
		return err
	}
	if len(events) == 0 {
		a.Printf("Events: none")
		return nil
	}
	a.Printf("Events:")
	t := env.NewTable("", "AGE", "TYPE", "REASON", "USER", "MESSAGE")
	for _, e := range events {
		t.Add("", env.Age(e.GetTime()), spelling.Of(e.GetType()), e.GetReason(), cmp.Or(e.GetUser(), "-"), e.GetMessage())
	}
	return t.Write(a.Stdout)
}

func (s *sheet) job(job object.Job) {
	status := job.GetStatus()
	s.Line("Phase", spelling.Of(status.GetPhase()))
	s.Line("Message", status.GetMessage())
	s.Line("Deadline", env.Timestamp(status.GetDeadline()))
	s.Line("Ended", env.Timestamp(status.GetEndTime()))
	var steps []string
	for _, step := range status.GetSteps() {
		steps = append(steps, fmt.Sprintf("%s: %s, %s (%s)", step.GetVm(), spelling.Of(step.GetPhase()),
			strings.TrimSuffix(spelling.Of(step.GetAction())+" to "+step.GetTarget(), " to "), cmp.Or(step.GetMessage(), step.GetReason())))
	}
	s.Line("Steps", steps...)
}

func (s *sheet) vm(vm *droverv1.VirtualMachine) {
	spec, status := object.RunningSpec(vm), vm.GetStatus()
	s.Line("Phase", env.VMPhase(vm))
	s.Line("Message", status.GetMessage())
	var conditions []string
	for _, c := range status.GetConditions() {
		conditions = append(conditions, fmt.Sprintf("%s since %s: %s", spelling.Of(c.GetType()), env.Timestamp(c.GetSince()), c.GetMessage()))
	}
	s.Line("Conditions", conditions...)
	s.storage(vm)
	s.Line("Host", status.GetHost())
	s.Line("Addresses", status.GetAddresses()...)
	s.changes(vm)
	s.Line("Migration", status.GetMigration())
	s.Line("Booted", env.Timestamp(status.GetStartTime()))
	if e := status.GetEviction(); e != nil {
		s.Line("Eviction", fmt.Sprintf("%s from %s (%s)",
			spelling.Of(e.GetStep()), e.GetHost(), strings.TrimSpace(spelling.Of(e.GetReason())+" "+e.GetCause())))
	}
	if status.GetRunningSpec() != nil && vm.GetSpec().GetFlavor() == "" {
		s.Line("Note", "the spec has changed since the guest booted; this is what it runs with")
	}
	rules := vm.GetSpec()
	s.Line("Size", vmSize(spec))
	s.Line("Flavor", rules.GetFlavor())
	s.Line("Group", rules.GetGroup())
	s.Line("Priority class", rules.GetPriorityClassName())
	s.Line("Reserved", resources(status.GetReserved()))
	s.YAML("Limits", spec.GetResources().GetLimits())
	s.YAML("Rules", &droverv1.VirtualMachineSpec{
		NodeSelector: rules.GetNodeSelector(), Affinity: rules.GetAffinity(),
		Tolerations: rules.GetTolerations(), TopologySpreadConstraints: rules.GetTopologySpreadConstraints(),
	})
	asked := append([]string{spelling.Of(spec.GetCpu().GetMode()), spec.GetCpu().GetModel()}, spec.GetCpu().GetFeatures()...)
	s.Line("CPU asked for", strings.Join(slices.DeleteFunc(asked, func(word string) bool { return word == "" }), " "))
	s.cpu(status.GetCpu())
	s.Line("Machine type", status.GetMachineType())
	s.Line("Accelerator", spelling.Of(status.GetAccelerator()))
	if kernel := spec.GetBoot().GetKernel(); kernel != nil {
		s.Line("Kernel", kernel.GetPool()+"/"+kernel.GetVolume(), spec.GetBoot().GetCmdline())
	}
	var disks, interfaces []string
	for _, disk := range spec.GetDisks() {
		disks = append(disks, disk.GetPool()+"/"+disk.GetVolume())
	}
	for _, nic := range spec.GetInterfaces() {
		interfaces = append(interfaces, nic.GetMac()+" on "+nic.GetNetwork())
	}
	s.hardware(spec, status.GetPinning())
	s.Line("Disks", disks...)
	s.Line("Interfaces", interfaces...)
	s.YAML("Devices", &droverv1.VirtualMachineSpec{Cdroms: spec.GetCdroms(), PciDevices: spec.GetPciDevices()})
	s.Line("Firmware", spelling.Of(spec.GetBoot().GetFirmware()))
	s.guestPlatform(status.GetPlatform())
	if rules.HighlyAvailable != nil {
		s.Line("Highly available", fmt.Sprint(rules.GetHighlyAvailable()))
	}
	s.Line("Restart policy", spelling.Of(rules.GetRestartPolicy()))
	if adoption := status.GetAdoption(); adoption != nil {
		s.Line("Adopted", "from the domain "+adoption.GetDomain()+" on "+adoption.GetHost())
	}
	obstacles := slices.Clone(status.GetAdoption().GetObstacles())
	if len(spec.GetPciDevices()) > 0 {
		obstacles = append(obstacles, "it has PCI devices assigned to it")
	}
	s.Line("Cannot migrate", obstacles...)
}

func (s *sheet) host(host *droverv1.Host, vms []object.Typed) {
	status := host.GetStatus()
	var names, pools, taints []string
	var reserved quantity.Resources
	for _, typed := range vms {
		vm, _ := typed.(*droverv1.VirtualMachine)
		names = append(names, vm.GetMetadata().GetName())
		reserved = reserved.Plus(quantity.Read(vm.GetStatus().GetReserved(), quantity.Resources{}))
	}
	for _, pool := range status.GetPools() {
		kind := "shared"
		if pool.GetLocal() {
			kind = "local, " + pool.GetFree() + " free"
		}
		pools = append(pools, pool.GetName()+" ("+pool.GetId()+", "+kind+")")
	}
	for _, taint := range host.GetSpec().GetTaints() {
		taints = append(taints, tolerance.FormatTaint(taint))
	}
	s.Line("Taints", taints...)
	s.Line("Phase", env.HostPhase(host))
	s.Line("Message", status.GetMessage())
	s.Line("Silent since", env.Timestamp(status.GetSilentSince()))
	s.Line("Fence", status.GetFence().GetMessage())
	s.Line("Watchdog", describeWatchdog(status.GetWatchdog()))
	s.Line("Address", status.GetAddress())
	s.Line("Capacity", resources(status.GetCapacity()))
	s.Line("Allocatable", resources(status.GetAllocatable()))
	var domains []string
	for _, domain := range status.GetForeignDomains() {
		domains = append(domains, domain.GetName())
	}
	s.Line("Other domains", env.Wrap(env.InOrder(domains))...)
	s.Line("Other domains' memory", status.GetForeignMemory())
	s.hostProblems(status)
	s.topology(status.GetTopology())
	s.Line("Reserved by VMs", resources(reserved.Proto()))
	s.Line("VMs", env.Wrap(env.InOrder(names))...)
	s.cpu(status.GetCpu())
	s.Line("Usable models", env.Wrap(status.GetCpuModels())...)
	s.Line("Machine types", env.Wrap(status.GetMachineTypes())...)
	s.Line("Accelerator", spelling.Of(status.GetAccelerator()))
	s.Line("Pools", pools...)
	s.Line("Networks", env.Wrap(status.GetNetworks())...)
	s.hostPlatform(status.GetPlatform())
	if status.GetAgentVersion() != "" {
		s.Line("Versions", fmt.Sprintf("agent %s, libvirt %s, QEMU %s",
			status.GetAgentVersion(), status.GetLibvirtVersion(), status.GetQemuVersion()))
	}
}

func (s *sheet) hostProblems(status *droverv1.HostStatus) {
	var strays, pools []string
	for _, d := range status.GetStrayDomains() {
		strays = append(strays, strings.TrimSuffix(fmt.Sprintf("%s (%s, %s): %s",
			d.GetName(), d.GetUuid(), spelling.Of(d.GetState()), d.GetObstacle()), ": "))
	}
	for _, p := range status.GetPoolProblems() {
		pools = append(pools, fmt.Sprintf("%s (%s): %s", p.GetPool(), spelling.Of(p.GetFault()), p.GetMessage()))
	}
	s.Line("Stray domains", strays...)
	s.Line("Pool problems", pools...)
}

func (s *sheet) migration(m *droverv1.Migration) {
	status := m.GetStatus()
	s.Line("VM", m.GetSpec().GetVm())
	s.Line("Phase", spelling.Of(status.GetPhase()))
	s.Line("Message", status.GetMessage())
	s.Line("Warning", status.GetWarning())
	s.Line("Source", status.GetSource())
	s.Line("Target", status.GetTarget())
	s.Line("Verdict", spelling.Of(status.GetVerdict()))
	s.Line("Progress", progressOf(m))
	if sample := status.GetProgress(); sample != nil && object.Ended(m) {
		s.Line("Sent", env.Mebibytes(sample.GetSentBytes())+" of memory, and "+env.Mebibytes(sample.GetDiskSentBytes())+" of disks")
	}
	s.YAML("Settings", status.GetSettings())
	s.Line("Deadline", env.Timestamp(status.GetDeadline()))
	s.Line("Ended", env.Timestamp(status.GetEndTime()))
	s.Line("Forecast", env.DescribeEstimate(status)...)
	s.Line("Took", env.Took(m))
	s.Line("Downtime", env.Downtime(m))
	if seen := status.GetSurvival(); seen != nil {
		s.Line("Survival", strings.TrimSuffix(spelling.Of(seen.GetOutcome())+": "+seen.GetMessage(), ": "))
	}
}

func (s *sheet) cpu(c *droverv1.CPU) {
	facts := []string{spelling.Of(c.GetMode()), c.GetArchitecture(), c.GetVendor(), c.GetModel()}
	if c.GetAddressBits() != 0 {
		facts = append(facts, fmt.Sprintf("%d address bits", c.GetAddressBits()))
	}
	if c.GetTscKhz() != 0 {
		facts = append(facts, fmt.Sprintf("TSC at %d kHz", c.GetTscKhz()))
	}
	s.Line("CPU", strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), ", "))
	s.Line("CPU signature", c.GetSignature())
	s.Line("Microcode", c.GetMicrocode())
	s.Line("CPU features", env.Wrap(c.GetFeatures())...)
}

func resources(r *droverv1.Resources) string {
	if r == nil {
		return ""
	}
	return fmt.Sprintf("%s CPU, %s of memory", r.GetCpu(), r.GetMemory())
}

func describeWatchdog(w *droverv1.Watchdog) string {
	lease := w.GetLease().AsDuration()
	switch w.GetPhase() {
	case droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED:
		return fmt.Sprintf("%s is armed: after %s without a leader, the host resets within %s", w.GetDevice(), lease, w.GetTimeout().AsDuration())
	case droverv1.WatchdogPhase_WATCHDOG_PHASE_DISARMED:
		return w.GetDevice() + " is disarmed"
	default:
		return w.GetMessage()
	}
}
