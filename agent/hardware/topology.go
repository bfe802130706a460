package hardware

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Node is a NUMA node.
type Node struct {
	ID uint32
	// CPUs has those that are online, and Cores the same by the core that they are threads of.
	CPUs  cpuset.CPUSet
	Cores []cpuset.CPUSet
	// Memory includes the huge pages. Pages has those by their size, without the sizes of which it has none.
	Memory quantity.Bytes
	Pages  map[quantity.Bytes]Pages
}

// Pages counts huge pages.
type Pages struct{ Total, Free int }

var memTotal = regexp.MustCompile(`MemTotal:\s+(\d+) kB`)

// OnlineCPUs returns the CPUs that the kernel uses, or none if that cannot be read.
func OnlineCPUs(sys fs.FS) cpuset.CPUSet { return readCPUs(sys, "devices/system/cpu", "online") }

// Nodes returns a host's NUMA nodes in order. A kernel that is built without NUMA has none. It reports false if sys is not a kernel's.
func Nodes(sys fs.FS) (nodes []Node, known bool) {
	online := OnlineCPUs(sys)
	for _, dir := range glob(sys, "devices/system/node/node[0-9]*") {
		node := Node{ID: uint32(number(strings.TrimPrefix(path.Base(dir), "node"))), Pages: map[quantity.Bytes]Pages{}}
		node.CPUs = readCPUs(sys, dir, "cpulist").Intersection(online)
		for left := node.CPUs; !left.IsEmpty(); {
			first := left.List()[0]
			core := readCPUs(sys, fmt.Sprintf("devices/system/cpu/cpu%d/topology", first), "thread_siblings_list").Union(cpuset.New(first))
			node.Cores, left = append(node.Cores, core), left.Difference(core)
		}
		if match := memTotal.FindStringSubmatch(read(sys, dir, "meminfo")); match != nil {
			node.Memory = quantity.Bytes(number(match[1])) * quantity.KiB
		}
		for _, bank := range glob(sys, dir+"/hugepages/hugepages-*kB") {
			size := quantity.Bytes(number(strings.TrimSuffix(strings.TrimPrefix(path.Base(bank), "hugepages-"), "kB"))) * quantity.KiB
			if total := number(read(sys, bank, "nr_hugepages")); total > 0 {
				node.Pages[size] = Pages{Total: total, Free: number(read(sys, bank, "free_hugepages"))}
			}
		}
		nodes = append(nodes, node)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.ID, b.ID) })
	return nodes, !online.IsEmpty()
}

// number returns 0 for text that is not a number.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func readCPUs(sys fs.FS, dir, name string) cpuset.CPUSet {
	cpus, _ := cpuset.Parse(read(sys, dir, name)) // what cannot be read is empty
	return cpus
}

// CPUSets is how an operator has divided a host's CPUs. The zero value shares them all.
type CPUSets struct {
	// Shared, if it is empty, stands for all that are not dedicated.
	Shared, Dedicated cpuset.CPUSet
}

// IsSplit reports whether any CPU may be kept from the guests that share theirs.
func (s CPUSets) IsSplit() bool { return !s.Shared.IsEmpty() || !s.Dedicated.IsEmpty() }

// Split divides some CPUs. Those that are in neither set are the host's own.
func (s CPUSets) Split(cpus cpuset.CPUSet) (shared, dedicated cpuset.CPUSet) {
	if s.Shared.IsEmpty() {
		return cpus.Difference(s.Dedicated), cpus.Intersection(s.Dedicated)
	}
	return cpus.Intersection(s.Shared), cpus.Intersection(s.Dedicated)
}

// PCIDevices returns the devices that some entries of an agent's configuration name, by address, and why any cannot be offered.
// An entry is an address or VENDOR:DEVICE, in lower case.
func PCIDevices(sys fs.FS, offered []string) (devices []*droverv1.PCIDevice, problems []string) {
	if len(offered) == 0 {
		return nil, nil
	}
	unmatched := slices.Clone(offered)
	for _, dir := range glob(sys, "bus/pci/devices/*") {
		device := &droverv1.PCIDevice{
			Address: path.Base(dir), Node: uint32(max(number(read(sys, dir, "numa_node")), 0)),
			Id: strings.TrimPrefix(read(sys, dir, "vendor"), "0x") + ":" + strings.TrimPrefix(read(sys, dir, "device"), "0x"),
		}
		names := func(entry string) bool { return entry == device.GetAddress() || entry == device.GetId() }
		if !slices.ContainsFunc(offered, names) {
			continue
		}
		unmatched = slices.DeleteFunc(unmatched, names)
		if _, err := fs.Stat(sys, path.Join(dir, "iommu_group")); err != nil {
			problems = append(problems, "PCI device "+device.GetAddress()+": it has no IOMMU group; turn the IOMMU on, as with intel_iommu=on")
		} else {
			devices = append(devices, device)
		}
	}
	for _, entry := range unmatched {
		problems = append(problems, "PCI device "+entry+": the host has none")
	}
	return devices, problems
}
