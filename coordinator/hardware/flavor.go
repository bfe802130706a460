// Package hardware works out what a guest gets: from its spec and its flavor when it boots, and from a changed spec while it runs.
//
// It does no I/O, and changes none of its arguments.
package hardware

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/extraspec"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Shape is what a flavor's extra specs ask of a guest, beside its host's aggregates.
type Shape struct {
	dedicated bool
	hugePages string
	nodes     uint32
	// topology has 0 for each part that is left open, and most has the limits on those.
	topology, most [3]uint32
	disks          *droverv1.DiskLimits

	// Traits has the CPU features that a host must have or lack.
	Traits []Trait
	// Honoured has the keys that have an effect. Warnings says why each of the others has none.
	Honoured, Warnings []string
}

// The parts of a topology.
const sockets, cores, threads = 0, 1, 2

// ShapeOf reads a flavor, which may be nil. A key that cannot be honoured is only a warning, because the first release took any.
func ShapeOf(flavor *droverv1.FlavorSpec) (s Shape) {
	for _, key := range slices.Sorted(maps.Keys(flavor.GetExtraSpecs())) {
		if _, isProperty := extraspec.Property(key); isProperty {
			continue
		}
		if err := s.read(key, strings.TrimSpace(flavor.GetExtraSpecs()[key])); err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("the extra spec %s has no effect: %v", key, err))
		} else {
			s.Honoured = append(s.Honoured, key)
		}
	}
	if len(s.Honoured) > 0 {
		s.dropImpossible(flavor)
	}
	return s
}

func (s *Shape) read(key, value string) error {
	counts := map[string]*uint32{
		"hw:numa_nodes":  &s.nodes,
		"hw:cpu_sockets": &s.topology[sockets], "hw:cpu_cores": &s.topology[cores], "hw:cpu_threads": &s.topology[threads],
		"hw:cpu_max_sockets": &s.most[sockets], "hw:cpu_max_cores": &s.most[cores], "hw:cpu_max_threads": &s.most[threads],
	}
	switch scope, name, _ := strings.Cut(key, ":"); {
	case counts[key] != nil:
		n, err := strconv.ParseUint(value, 10, 16)
		if err != nil || n == 0 {
			return fmt.Errorf("%q is not a number from 1", value)
		}
		*counts[key] = uint32(n)
	case key == "hw:cpu_policy":
		s.dedicated = strings.EqualFold(value, "dedicated")
		if !s.dedicated && !strings.EqualFold(value, "shared") {
			return fmt.Errorf("%q is neither dedicated nor shared", value)
		}
	case key == "hw:mem_page_size":
		return s.readPageSize(value)
	case scope == "quota" && strings.HasPrefix(name, "disk_"):
		return s.readQuota(name, value)
	case scope == "trait" && strings.HasPrefix(name, traitPrefix):
		return s.readTrait(name, value)
	default:
		return errUnknownKey
	}
	return nil
}

var errUnknownKey = errors.New("the keys that have one are hw:cpu_policy, hw:mem_page_size, hw:numa_nodes, those of the CPU's topology, " +
	"quota:disk_*, trait:HW_CPU_X86_* and aggregate_instance_extra_specs:*")

// readPageSize takes Nova's spellings, in which a bare number counts KiB and every unit is binary.
func (s *Shape) readPageSize(value string) error {
	text := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(value), "B"), "I")
	switch text {
	case "SMALL", "ANY":
		text = "4"
	case "LARGE":
		text = "2M"
	}
	if strings.Trim(text, "0123456789") == "" {
		text += "K"
	}
	switch size, err := quantity.ParseBytes(text + "i"); {
	case err != nil || size == 0 || size&(size-1) != 0:
		return fmt.Errorf("%q is not small, large, any or a size such as 2MB", value)
	case size >= 64*quantity.KiB:
		s.hugePages = size.String()
	}
	return nil
}

func (s *Shape) readQuota(name, value string) error {
	limits := cmp.Or(proto.CloneOf(s.disks), new(droverv1.DiskLimits))
	rates := map[string]*string{
		"disk_total_bytes_sec": &limits.Bytes, "disk_read_bytes_sec": &limits.ReadBytes, "disk_write_bytes_sec": &limits.WriteBytes,
	}
	counts := map[string]*uint32{
		"disk_total_iops_sec": &limits.Iops, "disk_read_iops_sec": &limits.ReadIops, "disk_write_iops_sec": &limits.WriteIops,
	}
	switch n, err := strconv.ParseUint(value, 10, 40); {
	case rates[name] == nil && counts[name] == nil:
		return errors.New("a disk's quota is one of disk_{total,read,write}_{bytes,iops}_sec")
	case err != nil || counts[name] != nil && n > math.MaxUint32:
		return fmt.Errorf("%q is not a whole number", value)
	case n == 0:
		return nil
	case rates[name] != nil:
		*rates[name] = max(quantity.Bytes(n), quantity.KiB).String()
	default:
		*counts[name] = uint32(n)
	}
	if limits.GetBytes() != "" && limits.GetReadBytes()+limits.GetWriteBytes() != "" ||
		limits.GetIops() > 0 && max(limits.GetReadIops(), limits.GetWriteIops()) > 0 {
		return errors.New("QEMU cannot limit a total beside the reads or the writes")
	}
	s.disks = limits
	return nil
}

// dropImpossible gives up whatever the flavor's own size rules out.
func (s *Shape) dropImpossible(flavor *droverv1.FlavorSpec) {
	if s.topology != [3]uint32{} || s.most != [3]uint32{} {
		found, ok := s.chooseTopology(flavor.GetVcpus())
		if !ok {
			s.Warnings = append(s.Warnings, fmt.Sprintf("the extra specs of the CPU's topology have no effect: none that they allow has %d vCPUs",
				flavor.GetVcpus()))
		}
		s.topology = found
	}
	problem := func() string {
		spec := &droverv1.VirtualMachineSpec{Vcpus: flavor.GetVcpus(), Memory: flavor.GetMemory()}
		s.shape(spec)
		if violations := validate.Arrangement(spec); len(violations) > 0 {
			return violations[0].Message
		}
		return ""
	}
	nodes := s.nodes
	s.nodes = 0
	if why := problem(); why != "" {
		s.hugePages, s.Warnings = "", append(s.Warnings, "the extra spec hw:mem_page_size has no effect: "+why)
	}
	s.nodes = nodes
	if why := problem(); why != "" {
		s.nodes, s.Warnings = 0, append(s.Warnings, "the extra spec hw:numa_nodes has no effect: "+why)
	}
}

// chooseTopology fills in the open parts as Nova does: it prefers sockets to cores, and cores to threads.
func (s *Shape) chooseTopology(vcpus uint32) (_ [3]uint32, ok bool) {
	allows := func(part int, n uint32) bool { return cmp.Or(s.topology[part], n) == n && n <= cmp.Or(s.most[part], n) }
	for n := vcpus; n > 0; n-- {
		for c := vcpus / n; c > 0; c-- {
			if t := vcpus / n / c; n*c*t == vcpus && allows(sockets, n) && allows(cores, c) && allows(threads, t) {
				return [3]uint32{n, c, t}, true
			}
		}
	}
	return [3]uint32{}, false
}

// shape fills in what a spec leaves open.
func (s *Shape) shape(spec *droverv1.VirtualMachineSpec) {
	if hasTopology := s.topology[cores] > 0; hasTopology || s.dedicated {
		spec.Cpu = cmp.Or(spec.GetCpu(), new(droverv1.CPUSpec))
		spec.Cpu.Dedicated = spec.GetCpu().GetDedicated() || s.dedicated
		if hasTopology && spec.GetCpu().GetTopology() == nil {
			spec.Cpu.Topology = &droverv1.CPUTopology{Sockets: s.topology[sockets], Cores: s.topology[cores], Threads: s.topology[threads]}
		}
	}
	spec.HugePages = cmp.Or(spec.GetHugePages(), s.hugePages)
	if spec.GetNuma() == nil && s.nodes > 0 {
		spec.Numa = &droverv1.NUMA{Nodes: s.nodes}
	}
	for _, disk := range spec.GetDisks() {
		disk.Limits = cmp.Or(disk.GetLimits(), proto.CloneOf(s.disks))
	}
}

// TakesShape reports whether the extra specs of a VM's flavor shape it. They do not shape one that was adopted, or created before
// Drover knew them, because that could leave it without a host.
func TakesShape(vm *droverv1.VirtualMachine) bool { return hasNewDefaults(vm) }

// hasNewDefaults reports whether a VM was created at feature level Operations or later.
func hasNewDefaults(vm *droverv1.VirtualMachine) bool {
	return version.Level(vm.GetStatus().GetHardwareLevel()) >= version.Operations
}

// Sized returns one of a VM's specs itself if that has a size, and otherwise a copy with what the flavor gives it.
func Sized(vm *droverv1.VirtualMachine, spec *droverv1.VirtualMachineSpec, flavor *droverv1.Flavor) *droverv1.VirtualMachineSpec {
	if spec.GetVcpus() != 0 || flavor == nil {
		return spec
	}
	spec = proto.CloneOf(spec)
	spec.Vcpus, spec.Memory = flavor.GetSpec().GetVcpus(), flavor.GetSpec().GetMemory()
	if TakesShape(vm) {
		shape := ShapeOf(flavor.GetSpec())
		shape.shape(spec)
	}
	return spec
}

// NotForOldVMs completes a sentence that begins with some extra specs, and is about VMs for which TakesShape is false.
const NotForOldVMs = "will not be applied to a VM that was adopted, or created before the upgrade that brought them"
