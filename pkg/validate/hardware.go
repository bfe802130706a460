package validate

import (
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	leastHugePage = 64 * quantity.KiB
	// leastRate is the unit in which libvirt limits an interface, and mostRate the most that it can be told.
	leastRate, mostRate = quantity.KiB, 1024 * 1024 * quantity.MiB
)

// Arrangement checks how a VM's vCPUs and memory are arranged. It checks nothing in a spec that has yet to get its flavor's size.
func Arrangement(spec *droverv1.VirtualMachineSpec) (vs Violations) {
	if spec.GetVcpus() == 0 || object.Memory(spec) == 0 {
		return nil
	}
	if limit := spec.GetMaxVcpus(); limit != 0 && limit < spec.GetVcpus() {
		vs.add("spec.maxVcpus", "%d is less than the VM's %d vCPUs; raise it, which takes a restart", limit, spec.GetVcpus())
	}
	if limit := object.BytesOf(spec.GetMaxMemory()); limit != 0 && limit < object.BytesOf(spec.GetMemory()) {
		vs.add("spec.maxMemory", "%s is less than the VM's %s of memory; raise it, which takes a restart", spec.GetMaxMemory(), spec.GetMemory())
	}
	vs.topology(spec)
	nodes, memory := quantity.Bytes(max(object.NUMANodes(spec), 1)), object.Memory(spec)
	if page := object.BytesOf(spec.GetHugePages()); page != 0 && memory%(page*nodes) != 0 {
		vs.add("spec.memory", "%s is not a whole number of huge pages of %s in each of %s", memory, page, spelling.Count(int(nodes), "NUMA node"))
	} else if memory%(quantity.MiB*nodes) != 0 {
		vs.add("spec.memory", "%s cannot be divided evenly among %d NUMA nodes", memory, nodes)
	}
	return vs
}

func (vs *Violations) topology(spec *droverv1.VirtualMachineSpec) {
	const field = "spec.cpu.topology"
	given, whole, vcpus := spec.GetCpu().GetTopology(), object.CPUTopology(spec), object.MaxVCPUs(spec)
	perSocket, nodes := whole.GetCores()*whole.GetThreads(), object.NUMANodes(spec)
	switch inGiven := given.GetSockets() * perSocket; {
	case vcpus%perSocket != 0:
		vs.add(field, "%d vCPUs do not fill sockets of %s with %s each", vcpus,
			spelling.Count(int(whole.GetCores()), "core"), spelling.Count(int(whole.GetThreads()), "thread"))
	case inGiven > vcpus || inGiven != 0 && inGiven != vcpus && (spec.GetMaxVcpus() == 0 || given.GetCores() == 0):
		vs.add(field, "sockets, cores and threads make %d vCPUs, and the VM has %d", inGiven, vcpus)
	case nodes > 1 && (vcpus%(nodes*perSocket) != 0 || spec.GetVcpus()%(nodes*perSocket) != 0):
		vs.add("spec.numa.nodes", "%d nodes need equal numbers of whole sockets, so vcpus and maxVcpus must be multiples of %d",
			nodes, nodes*perSocket)
	}
}

var (
	pciAddress = regexp.MustCompile(`^[[:xdigit:]]{4}:[[:xdigit:]]{2}:[01][[:xdigit:]]\.[0-7]$`)
	pciID      = regexp.MustCompile(`^[[:xdigit:]]{4}:[[:xdigit:]]{4}$`)
)

// PCIDevice checks that text is a PCI address, or a vendor and a device.
func PCIDevice(field, text string) (vs Violations) {
	if !pciAddress.MatchString(text) && !pciID.MatchString(text) {
		vs.add(field, "%q is not a PCI address such as 0000:3b:00.1, or a vendor and a device such as 10de:20b5", text)
	}
	return vs
}

func (vs *Violations) devices(spec *droverv1.VirtualMachineSpec) {
	vs.stateFiles(spec)
	for i, cdrom := range spec.GetCdroms() {
		vs.volume(item("spec.cdroms", i), cdrom)
	}
	for i, device := range spec.GetPciDevices() {
		*vs = append(*vs, PCIDevice(item("spec.pciDevices", i), device)...)
	}
	if slices.ContainsFunc(spec.GetPciDevices(), pciAddress.MatchString) && spec.GetNodeSelector()["kubernetes.io/hostname"] == "" {
		vs.add("spec.pciDevices", "an address means something on one host only; name that in nodeSelector, by kubernetes.io/hostname")
	}
	vs.bytes("spec.maxMemory", spec.GetMaxMemory(), leastMemory)
	vs.bytes("spec.hugePages", spec.GetHugePages(), leastHugePage)
	if page := object.BytesOf(spec.GetHugePages()); page >= leastHugePage && bits.OnesCount64(uint64(page)) != 1 {
		vs.add("spec.hugePages", "%s is not a size of page, such as 2Mi or 1Gi", spec.GetHugePages())
	}
	vs.hyperV(spec.GetHyperv())
}

func (vs *Violations) stateFiles(spec *droverv1.VirtualMachineSpec) {
	vs.volume("spec.boot.variables", spec.GetBoot().GetVariables())
	if object.UEFIVariables.NeededBy(spec) && object.Variables(spec) == nil {
		vs.add("spec.boot.variables", "UEFI needs a volume for them, and the VM has no disk to keep it beside")
	}
	vs.volume("spec.tpmState", spec.GetTpmState())
	switch state := object.TPMState.Of(spec); {
	case state == nil && spec.GetTpm():
		vs.add("spec.tpmState", "a TPM needs a volume for its state, and the VM has no disk to keep it beside")
	case state == nil:
	case !spec.GetTpm():
		vs.add("spec.tpmState", "the VM has no TPM; set tpm to true, or leave this out")
	case object.StateFileIn(spec, &droverv1.Disk{Pool: state.GetPool(), Volume: state.GetVolume()}) != object.TPMState:
		vs.add("spec.tpmState", "%s/%s already holds the VM's UEFI variables", state.GetPool(), state.GetVolume())
	}
}

func (vs *Violations) rate(field, text string) {
	vs.bytes(field, text, leastRate)
	if object.BytesOf(text) > mostRate {
		vs.add(field, "%s is more than %s in a second; leave it out for no limit", text, mostRate)
	}
}

// enlightenments has those of Hyper-V that a spec can name, each with the others that QEMU gives it only with.
var enlightenments = map[string][]string{
	"relaxed": nil, "vapic": nil, "spinlocks": nil, "vpindex": nil, "runtime": nil, "reset": nil, "frequencies": nil, "reenlightenment": nil,
	"synic": {"vpindex"}, "stimer": {"synic"}, "tlbflush": {"vpindex"}, "ipi": {"vpindex"}, "evmcs": {"vapic"},
}

func (vs *Violations) hyperV(names []string) {
	for i, name := range names {
		needs, known := enlightenments[name]
		if !known {
			vs.add(item("spec.hyperv", i), "%q is not one of %s", name, strings.Join(slices.Sorted(maps.Keys(enlightenments)), ", "))
		}
		for _, needed := range needs {
			if !slices.Contains(names, needed) {
				vs.add(item("spec.hyperv", i), "%s needs %s too", name, needed)
			}
		}
	}
}
