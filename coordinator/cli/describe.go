package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) describeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "describe KIND NAME...",
		Short:   "Show objects in full, with their events",
		Example: "  drover describe vm web\n  drover describe host h1",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			kind, names, err := parseNamed(args)
			if err != nil {
				return err
			}
			objects, err := a.getNamed(ctx, kind, names)
			for i, typed := range objects {
				if i > 0 {
					fmt.Fprintln(a.stdout)
				}
				if err := a.describe(ctx, typed); err != nil {
					return err
				}
			}
			return err
		}),
	}
}

// sheet is a description: headings on the left, and one or more lines for each on the right.
type sheet struct{ table }

// line leaves out what is empty.
func (s *sheet) line(heading string, lines ...string) {
	heading += ":"
	for _, line := range lines {
		if line != "" {
			s.add(heading, line)
			heading = ""
		}
	}
}

func (s *sheet) pairs(heading string, pairs map[string]string) { s.line(heading, pairsOf(pairs)...) }

// yaml shows part of an object as a manifest would.
func (s *sheet) yaml(heading string, part proto.Message) {
	if text, err := manifest.YAML(part); err == nil && proto.Size(part) > 0 {
		s.line(heading, slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return strings.HasSuffix(line, ": []") })...)
	}
}

func (a *app) describe(ctx context.Context, typed object.Typed) error {
	meta := typed.GetMetadata()
	s := new(sheet)
	s.line("Name", meta.GetName())
	s.line("UID", meta.GetUid())
	s.line("Created", moment(meta.GetCreationTimestamp()))
	// A host's hundreds of CPU labels say no more than its CPU does.
	labels := maps.Clone(meta.GetLabels())
	maps.DeleteFunc(labels, func(key, value string) bool {
		return object.KindOf(typed) == state.KindHost && state.Discovered(key) && value == "true"
	})
	s.pairs("Labels", labels)
	s.pairs("Annotations", meta.GetAnnotations())

	about := &droverv1.ListEventsRequest{Kind: object.KindOf(typed), Name: meta.GetName(), Uid: meta.GetUid()}
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		s.vm(o)
	case *droverv1.Host:
		here := fields.OneTermEqualSelector("status.host", meta.GetName()).String()
		vms, err := a.client.List(ctx, &droverv1.ListRequest{Kind: state.KindVM, FieldSelector: here})
		if err != nil {
			return err
		}
		s.host(o, vms)
	case *droverv1.Migration:
		s.migration(o)
		about = &droverv1.ListEventsRequest{Kind: state.KindVM, Uid: o.GetStatus().GetVmUid()}
	case object.Job:
		s.job(o)
	default:
		message := typed.ProtoReflect()
		s.yaml("Spec", message.Get(message.Descriptor().Fields().ByName("spec")).Message().Interface())
	}
	events, err := a.client.ListEvents(ctx, about)
	if err != nil {
		return err
	}
	if err := s.write(a.stdout); err != nil {
		return err
	}
	if len(events) == 0 {
		a.printf("Events: none")
		return nil
	}
	a.printf("Events:")
	t := table{[][]string{{"", "AGE", "TYPE", "REASON", "USER", "MESSAGE"}}}
	for _, e := range events {
		t.add("", age(e.GetTime()), spelling.Of(e.GetType()), e.GetReason(), cmp.Or(e.GetUser(), "-"), e.GetMessage())
	}
	return t.write(a.stdout)
}

func (s *sheet) job(job object.Job) {
	status := job.GetStatus()
	s.line("Phase", spelling.Of(status.GetPhase()))
	s.line("Message", status.GetMessage())
	s.line("Deadline", moment(status.GetDeadline()))
	s.line("Ended", moment(status.GetEndTime()))
	var steps []string
	for _, step := range status.GetSteps() {
		steps = append(steps, fmt.Sprintf("%s: %s, %s (%s)", step.GetVm(), spelling.Of(step.GetPhase()),
			strings.TrimSuffix(spelling.Of(step.GetAction())+" to "+step.GetTarget(), " to "), cmp.Or(step.GetMessage(), step.GetReason())))
	}
	s.line("Steps", steps...)
}

func (s *sheet) vm(vm *droverv1.VirtualMachine) {
	spec, status := object.RunningSpec(vm), vm.GetStatus()
	s.line("Phase", vmPhase(vm))
	s.line("Message", status.GetMessage())
	var conditions []string
	for _, c := range status.GetConditions() {
		conditions = append(conditions, fmt.Sprintf("%s since %s: %s", spelling.Of(c.GetType()), moment(c.GetSince()), c.GetMessage()))
	}
	s.line("Conditions", conditions...)
	s.line("Host", status.GetHost())
	s.line("Migration", status.GetMigration())
	s.line("Booted", moment(status.GetStartTime()))
	if e := status.GetEviction(); e != nil {
		s.line("Eviction", fmt.Sprintf("%s from %s (%s)", spelling.Of(e.GetStep()), e.GetHost(), strings.TrimSpace(spelling.Of(e.GetReason())+" "+e.GetCause())))
	}
	if status.GetRunningSpec() != nil && vm.GetSpec().GetFlavor() == "" {
		s.line("Note", "the spec has changed since the guest booted; this is what it runs with")
	}
	rules := vm.GetSpec()
	s.line("Size", size(spec))
	s.line("Flavor", rules.GetFlavor())
	s.line("Group", rules.GetGroup())
	s.line("Priority class", rules.GetPriorityClassName())
	s.line("Reserved", resources(status.GetReserved()))
	s.yaml("Limits", spec.GetResources().GetLimits())
	s.yaml("Rules", &droverv1.VirtualMachineSpec{
		NodeSelector: rules.GetNodeSelector(), Affinity: rules.GetAffinity(),
		Tolerations: rules.GetTolerations(), TopologySpreadConstraints: rules.GetTopologySpreadConstraints(),
	})
	s.line("CPU asked for", strings.Join(strings.Fields(spelling.Of(spec.GetCpu().GetMode())+" "+spec.GetCpu().GetModel()+" "+strings.Join(spec.GetCpu().GetFeatures(), " ")), " "))
	s.cpu(status.GetCpu())
	s.line("Machine type", status.GetMachineType())
	s.line("Accelerator", spelling.Of(status.GetAccelerator()))
	if kernel := spec.GetBoot().GetKernel(); kernel != nil {
		s.line("Kernel", kernel.GetPool()+"/"+kernel.GetVolume(), spec.GetBoot().GetCmdline())
	}
	var disks, interfaces []string
	for _, disk := range spec.GetDisks() {
		disks = append(disks, disk.GetPool()+"/"+disk.GetVolume())
	}
	for _, nic := range spec.GetInterfaces() {
		interfaces = append(interfaces, nic.GetMac()+" on "+nic.GetNetwork())
	}
	s.line("Disks", disks...)
	s.line("Interfaces", interfaces...)
	s.yaml("Devices", &droverv1.VirtualMachineSpec{Cdroms: spec.GetCdroms(), PciDevices: spec.GetPciDevices()})
	s.line("Firmware", spelling.Of(spec.GetBoot().GetFirmware()))
	s.guestPlatform(status.GetPlatform())
	if rules.HighlyAvailable != nil {
		s.line("Highly available", fmt.Sprint(rules.GetHighlyAvailable()))
	}
	s.line("Restart policy", spelling.Of(rules.GetRestartPolicy()))
	if adoption := status.GetAdoption(); adoption != nil {
		s.line("Adopted", "from the domain "+adoption.GetDomain()+" on "+adoption.GetHost())
	}
	obstacles := slices.Clone(status.GetAdoption().GetObstacles())
	if len(spec.GetPciDevices()) > 0 {
		obstacles = append(obstacles, "it has PCI devices assigned to it")
	}
	s.line("Cannot migrate", obstacles...)
}

func (s *sheet) host(host *droverv1.Host, vms []object.Typed) {
	status := host.GetStatus()
	var names, pools, taints []string
	var reserved quantity.Resources
	for _, typed := range vms {
		vm, _ := typed.(*droverv1.VirtualMachine)
		names, reserved = append(names, vm.GetMetadata().GetName()), reserved.Plus(quantity.Read(vm.GetStatus().GetReserved(), quantity.Resources{}))
	}
	for _, pool := range status.GetPools() {
		kind := "shared"
		if pool.GetLocal() {
			kind = "local, " + pool.GetFree() + " free"
		}
		pools = append(pools, pool.GetName()+" ("+pool.GetId()+", "+kind+")")
	}
	for _, taint := range host.GetSpec().GetTaints() {
		taints = append(taints, scheduler.FormatTaint(taint))
	}
	s.line("Taints", taints...)
	s.line("Phase", hostPhase(host))
	s.line("Message", status.GetMessage())
	s.line("Silent since", moment(status.GetSilentSince()))
	s.line("Fence", status.GetFence().GetMessage())
	s.line("Address", status.GetAddress())
	s.line("Capacity", resources(status.GetCapacity()))
	s.line("Allocatable", resources(status.GetAllocatable()))
	var domains []string
	for _, domain := range status.GetForeignDomains() {
		domains = append(domains, domain.GetName())
	}
	s.line("Other domains", wrap(domains)...)
	s.line("Other domains' memory", status.GetForeignMemory())
	s.hostProblems(status)
	s.line("Reserved by VMs", resources(reserved.Proto()))
	s.line("VMs", wrap(names)...)
	s.cpu(status.GetCpu())
	s.line("Usable models", wrap(status.GetCpuModels())...)
	s.line("Machine types", wrap(status.GetMachineTypes())...)
	s.line("Accelerator", spelling.Of(status.GetAccelerator()))
	s.line("Pools", pools...)
	s.line("Networks", wrap(status.GetNetworks())...)
	s.hostPlatform(status.GetPlatform())
	if status.GetAgentVersion() != "" {
		s.line("Versions", fmt.Sprintf("agent %s, libvirt %s, QEMU %s", status.GetAgentVersion(), status.GetLibvirtVersion(), status.GetQemuVersion()))
	}
}

func (s *sheet) hostProblems(status *droverv1.HostStatus) {
	var strays, pools []string
	for _, d := range status.GetStrayDomains() {
		strays = append(strays, strings.TrimSuffix(fmt.Sprintf("%s (%s, %s): %s", d.GetName(), d.GetUuid(), spelling.Of(d.GetState()), d.GetObstacle()), ": "))
	}
	for _, p := range status.GetPoolProblems() {
		pools = append(pools, fmt.Sprintf("%s (%s): %s", p.GetPool(), spelling.Of(p.GetFault()), p.GetMessage()))
	}
	s.line("Stray domains", strays...)
	s.line("Pool problems", pools...)
}

func (s *sheet) migration(m *droverv1.Migration) {
	status := m.GetStatus()
	s.line("VM", m.GetSpec().GetVm())
	s.line("Phase", spelling.Of(status.GetPhase()))
	s.line("Message", status.GetMessage())
	s.line("Warning", status.GetWarning())
	s.line("Source", status.GetSource())
	s.line("Target", status.GetTarget())
	s.line("Verdict", spelling.Of(status.GetVerdict()))
	s.line("Progress", underWay(m))
	if sample := status.GetProgress(); sample != nil && object.Ended(m) {
		s.line("Sent", mebibytes(sample.GetSentBytes())+" of memory, and "+mebibytes(sample.GetDiskSentBytes())+" of disks")
	}
	s.yaml("Settings", status.GetSettings())
	s.line("Deadline", moment(status.GetDeadline()))
	s.line("Ended", moment(status.GetEndTime()))
	s.line("Took", took(m))
	s.line("Downtime", downtime(m))
}

func (s *sheet) cpu(c *droverv1.CPU) {
	facts := []string{spelling.Of(c.GetMode()), c.GetArchitecture(), c.GetVendor(), c.GetModel()}
	if c.GetAddressBits() != 0 {
		facts = append(facts, fmt.Sprintf("%d address bits", c.GetAddressBits()))
	}
	if c.GetTscKhz() != 0 {
		facts = append(facts, fmt.Sprintf("TSC at %d kHz", c.GetTscKhz()))
	}
	s.line("CPU", strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), ", "))
	s.line("CPU signature", c.GetSignature())
	s.line("Microcode", c.GetMicrocode())
	s.line("CPU features", wrap(c.GetFeatures())...)
}

func resources(r *droverv1.Resources) string {
	if r == nil {
		return ""
	}
	return fmt.Sprintf("%s CPU, %s of memory", r.GetCpu(), r.GetMemory())
}

func moment(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}
