package convert

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// defaultMemory is also that of drover create vm.
const defaultMemory = "1Gi"

// size converts the CPU, the memory and what the VM reserves.
func (m *machine) size() {
	// An instancetype has the same fields as a domain, and KubeVirt refuses a VM that sets one in both.
	field := func(keys ...string) value { return m.domain.get(keys...).or(m.instancetype.get(keys...)) }
	m.spec.Cpu = &droverv1.CPUSpec{Dedicated: field("cpu", "dedicatedCpuPlacement").or(field("cpu", "dedicatedCPUPlacement")).boolOr(false)}
	m.cpuModel(field("cpu", "model"))
	m.cpuFeatures(field("cpu", "features").or(m.preference.get("cpu", "preferredCPUFeatures")))
	m.spec.HugePages = field("memory", "hugepages", "pageSize").size()
	if m.spec.GetFlavor() == "" {
		m.vcpus(field("cpu", "maxSockets"))
		m.memory(field("memory", "guest"))
		m.spec.MaxMemory = field("memory", "maxGuest").size()
		m.resources()
	}
	m.spec.Cpu = unlessEmpty(m.spec.GetCpu())
}

func (m *machine) cpuModel(model value) {
	switch name := model.text(); name {
	case "":
	case "host-model":
		m.spec.Cpu.Mode = cpu.HostModel
	case "host-passthrough":
		m.spec.Cpu.Mode = cpu.Passthrough
	default:
		m.spec.Cpu.Mode, m.spec.Cpu.Model = cpu.Custom, name
	}
}

func (m *machine) cpuFeatures(features value) {
	for _, feature := range features.items() {
		name := feature.get("name").text()
		switch policy := feature.get("policy"); strings.ToLower(policy.text()) {
		case "", "require":
			m.spec.Cpu.Features = append(m.spec.Cpu.Features, "+"+name)
		case "disable":
			m.spec.Cpu.Features = append(m.spec.Cpu.Features, "-"+name)
		case "force":
			m.spec.Cpu.Features = append(m.spec.Cpu.Features, "+"+name)
			policy.leaveOut("%s is required of the host, and not forced on one that lacks it", name)
		case "forbid":
			m.spec.Cpu.Features = append(m.spec.Cpu.Features, "-"+name)
			policy.leaveOut("%s is hidden from the guest, and a host may still have it", name)
		default:
			feature.leaveOut("%s has the policy %s, and here a feature is either required or disabled", name, policy.text())
		}
	}
}

// vcpus follows KubeVirt: the topology counts, and without one the limit or the request, rounded up.
func (m *machine) vcpus(maxSockets value) {
	given := m.domain.get("cpu")
	topology := &droverv1.CPUTopology{
		Sockets: given.get("sockets").count(), Cores: given.get("cores").count(), Threads: given.get("threads").count(),
	}
	if guest := m.instancetype.get("cpu", "guest").count(); guest > 0 {
		topology = m.preferredTopology(guest)
	}
	perSocket := max(topology.GetCores(), 1) * max(topology.GetThreads(), 1)
	m.spec.Vcpus = max(topology.GetSockets(), 1) * perSocket
	if proto.Size(topology) == 0 {
		resources := m.domain.get("resources")
		amount, _ := quantity.ParseCPU(resources.get("limits", "cpu").or(resources.get("requests", "cpu")).peek()) // resources checks it
		m.spec.Vcpus = uint32(max((amount+quantity.CPU-1)/quantity.CPU, 1))
	} else {
		m.spec.Cpu.Topology = &droverv1.CPUTopology{
			Sockets: max(topology.GetSockets(), 1), Cores: max(topology.GetCores(), 1), Threads: max(topology.GetThreads(), 1),
		}
	}
	m.spec.MaxVcpus = maxSockets.count() * perSocket
}

// preferredTopology arranges the vCPUs of an instancetype. Any other preference than these stays unused.
func (m *machine) preferredTopology(vcpus uint32) *droverv1.CPUTopology {
	switch preferred := m.preference.get("cpu", "preferredCPUTopology"); strings.TrimPrefix(strings.ToLower(preferred.peek()), "prefer") {
	case "cores":
		preferred.use()
		return &droverv1.CPUTopology{Cores: vcpus}
	case "sockets", "any":
		preferred.use()
	}
	return &droverv1.CPUTopology{Sockets: vcpus}
}

func (m *machine) memory(guest value) {
	resources := m.domain.get("resources")
	m.spec.Memory = guest.or(resources.get("requests", "memory")).or(resources.get("limits", "memory")).size()
	if m.spec.GetMemory() == "" {
		m.spec.Memory = defaultMemory
		m.domain.note("it states no memory, so it gets %s", defaultMemory)
	}
}

func (m *machine) resources() {
	read := func(given value) *droverv1.Resources {
		cpus := given.get("cpu")
		if _, err := quantity.ParseCPU(cpus.text()); err != nil && cpus.text() != "" {
			cpus.fail("%v", err)
		}
		return &droverv1.Resources{Cpu: cpus.text(), Memory: given.get("memory").size()}
	}
	given, memory := m.domain.get("resources"), object.BytesOf(m.spec.GetMemory())
	requests, limits := read(given.get("requests")), read(given.get("limits"))
	// KubeVirt adds QEMU's overhead to a request. Drover does so only for its default, which is the guest's memory.
	if object.BytesOf(requests.GetMemory()) == memory {
		requests.Memory = ""
	}
	if limits.GetMemory() != "" && object.BytesOf(limits.GetMemory()) < memory {
		given.get("limits", "memory").leaveOut("it is less than the guest's memory, so the host would kill the guest for using that")
		limits.Memory = ""
	}
	m.spec.Resources = unlessEmpty(&droverv1.ResourceRequirements{Requests: unlessEmpty(requests), Limits: unlessEmpty(limits)})
}

// unlessEmpty returns nil for a message in which nothing is set, so that the manifest leaves it out.
func unlessEmpty[M proto.Message](message M) (none M) {
	if proto.Size(message) == 0 {
		return none
	}
	return message
}
