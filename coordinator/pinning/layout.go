// Package pinning fits a guest to particular parts of a host: NUMA nodes, dedicated CPUs, huge pages and PCI devices.
//
// Each part is a named amount, such as "cpu/5" or "pages/0/2Mi", so it is reserved, summed and checked again as any other is.
// That is what keeps a CPU or a page from being given twice. The nodes of a guest are all of one size, so it fits a host if
// enough of the host's nodes can each take one.
//
// The package does no I/O, and the same arguments always give the same result.
package pinning

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Amounts is some named amounts.
type Amounts = map[string]int64

const cpuPrefix, memoryPrefix, pagesPrefix, devicePrefix = "cpu/", "memory/", "pages/", "pci/"

func cpuName(cpu uint32) string { return cpuPrefix + strconv.Itoa(int(cpu)) }

func deviceName(address string) string { return devicePrefix + strings.ToLower(address) }

// memoryName names the bytes that a node has in pages of one size. A size of 0 stands for ordinary memory.
func memoryName(node uint32, pageSize quantity.Bytes) string {
	if pageSize == 0 {
		return memoryPrefix + strconv.Itoa(int(node))
	}
	return pagesPrefix + strconv.Itoa(int(node)) + "/" + pageSize.String()
}

// IsPart reports whether a named amount is one of this package's.
func IsPart(name string) bool {
	prefix := name[:strings.IndexByte(name, '/')+1]
	return prefix == cpuPrefix || prefix == memoryPrefix || prefix == pagesPrefix || prefix == devicePrefix
}

// AmountsOf returns what a pinning takes of its host.
func AmountsOf(p *droverv1.Pinning) Amounts {
	if p == nil {
		return nil
	}
	amounts := Amounts{}
	for _, node := range p.GetNodes() {
		amounts[memoryName(node.GetNode(), quantity.Bytes(p.GetPageSize()))] += int64(node.GetMemory())
		for _, cpu := range node.GetCpus() {
			amounts[cpuName(cpu)]++
		}
	}
	for _, address := range p.GetPciDevices() {
		amounts[deviceName(address)] = 1
	}
	return amounts
}

// Layout is a host's topology, parsed once. A nil Layout is that of a host which has not stated one.
type Layout struct {
	nodes   []node
	devices []*droverv1.PCIDevice
	offers  Amounts
	empty   *Room
}

type node struct {
	id uint32
	// shared counts its shared CPUs. cores has the dedicated ones, with the threads of a core together.
	shared int
	cores  [][]uint32
	// banks begins with its ordinary memory.
	banks []bank
}

// bank is the memory that a node has in pages of one size.
type bank struct {
	name            string
	pageSize, bytes quantity.Bytes
}

// Read returns the layout of a topology, which may be nil. It takes a list of CPUs that it cannot read for an empty one.
func Read(topology *droverv1.HostTopology) *Layout {
	if topology == nil {
		return nil
	}
	l := &Layout{devices: topology.GetPciDevices(), offers: Amounts{}}
	for _, given := range topology.GetNodes() {
		n := readNode(given)
		for _, b := range n.banks {
			l.offers[b.name] = int64(b.bytes)
		}
		for _, cpu := range slices.Concat(n.cores...) {
			l.offers[cpuName(cpu)] = 1
		}
		l.nodes = append(l.nodes, n)
	}
	l.empty = l.Room(nil)
	return l
}

// Empty returns the room that the host has without any guest, or nil for a nil Layout.
func (l *Layout) Empty() *Room {
	if l == nil {
		return nil
	}
	return l.empty
}

func readNode(given *droverv1.NUMANode) node {
	shared, _ := cpuset.Parse(given.GetSharedCpus())
	n := node{id: given.GetId(), shared: shared.Size(), banks: []bank{{memoryName(given.GetId(), 0), 0, object.BytesOf(given.GetMemory())}}}
	for _, text := range slices.Sorted(maps.Keys(given.GetHugePages())) {
		if size := object.BytesOf(text); size > 0 {
			n.banks = append(n.banks, bank{memoryName(n.id, size), size, size * quantity.Bytes(given.GetHugePages()[text])})
		}
	}
	left, _ := cpuset.Parse(given.GetDedicatedCpus())
	for _, text := range given.GetSiblings() {
		threads, _ := cpuset.Parse(text)
		threads = threads.Intersection(left)
		if !threads.IsEmpty() {
			n.cores, left = append(n.cores, numbers(threads)), left.Difference(threads)
		}
	}
	n.cores = slices.AppendSeq(n.cores, slices.Chunk(numbers(left), 1))
	slices.SortFunc(n.cores, func(a, b []uint32) int { return cmp.Compare(a[0], b[0]) })
	return n
}

func numbers(set cpuset.CPUSet) (cpus []uint32) {
	for _, cpu := range set.List() {
		cpus = append(cpus, uint32(cpu))
	}
	return cpus
}

// Offers returns how much the host has of an amount for which IsPart is true.
func (l *Layout) Offers(name string) int64 {
	if strings.HasPrefix(name, devicePrefix) {
		return 1 // a VM can name any device by its address
	}
	return l.offers[name]
}

// SharedCPUs returns how many CPUs the guests without dedicated ones run on, or 0 if the host has not said.
func (l *Layout) SharedCPUs() (count int) {
	if l == nil {
		return 0
	}
	for i := range l.nodes {
		count += l.nodes[i].shared
	}
	return count
}

// DedicatedCPUs returns how many CPUs the host keeps for guests that have their own.
func (l *Layout) DedicatedCPUs() (count int) {
	if l == nil {
		return 0
	}
	for i := range l.nodes {
		for _, core := range l.nodes[i].cores {
			count += len(core)
		}
	}
	return count
}

// IdlePages returns the memory in the host's huge pages that no guest has reserved. A guest with ordinary memory cannot use it.
func (l *Layout) IdlePages(used Amounts) (idle quantity.Bytes) {
	if l == nil {
		return 0
	}
	for _, n := range l.nodes {
		for _, b := range n.banks[1:] {
			idle += max(b.bytes-quantity.Bytes(used[b.name]), 0)
		}
	}
	return idle
}
