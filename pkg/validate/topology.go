package validate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// cpuList bounds the numbers, as a range is read into a set of all its members.
var cpuList = regexp.MustCompile(`^(\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*)?$`)

// ParseCPUs reads a list of CPUs in the kernel's form.
func ParseCPUs(text string) (cpus cpuset.CPUSet, err error) {
	if cpuList.MatchString(text) {
		cpus, err = cpuset.Parse(text)
	}
	if err != nil || !cpuList.MatchString(text) {
		return cpus, fmt.Errorf("%q is not a list of CPUs such as 4-15,20-31", text)
	}
	return cpus, nil
}

// HostTopology checks the topology of a host that a file describes.
func HostTopology(field string, topology *droverv1.HostTopology) (vs Violations) {
	var ids []uint32
	var taken cpuset.CPUSet
	for i, node := range topology.GetNodes() {
		at := item(field+".nodes", i)
		if slices.Contains(ids, node.GetId()) {
			vs.add(at+".id", "another node has the number %d", node.GetId())
		}
		ids = append(ids, node.GetId())
		vs.bytes(at+".memory", node.GetMemory(), 0)
		for _, list := range [][2]string{{".sharedCPUs", node.GetSharedCpus()}, {".dedicatedCPUs", node.GetDedicatedCpus()}} {
			cpus := vs.cpus(at+list[0], list[1])
			if twice := cpus.Intersection(taken); !twice.IsEmpty() {
				vs.add(at+list[0], "%s is also in another list of the host's", twice)
			}
			taken = taken.Union(cpus)
		}
		for j, core := range node.GetSiblings() {
			vs.cpus(item(at+".siblings", j), core)
		}
		for _, size := range slices.Sorted(maps.Keys(node.GetHugePages())) {
			vs.bytes(at+".hugePages["+size+"]", size, leastHugePage)
		}
	}
	for i, device := range topology.GetPciDevices() {
		lower := device.GetAddress()+device.GetId() == strings.ToLower(device.GetAddress()+device.GetId())
		if !pciAddress.MatchString(device.GetAddress()) || !pciID.MatchString(device.GetId()) || !lower {
			vs.add(item(field+".pciDevices", i), "needs an address such as 0000:3b:00.1 and an id such as 10de:20b5, both in lower case")
		}
	}
	return vs
}

func (vs *Violations) cpus(field, text string) cpuset.CPUSet {
	cpus, err := ParseCPUs(text)
	if err != nil {
		vs.add(field, "%v", err)
	}
	return cpus
}
