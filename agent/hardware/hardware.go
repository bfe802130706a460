// Package hardware reads a host's NUMA nodes, CPUs, huge pages and PCI devices from /sys.
package hardware

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/pkg/quantity"
)

const prefix = "hardware.drover/"

// PCI classes, by their first two hexadecimal digits.
const (
	displayClass = "03"
	bridgeClass  = "06"
)

var gpuVendors = map[string]string{"1002": "amd", "10de": "nvidia", "8086": "intel"}

// Labels reads sys, which is /sys. What cannot be read gives no label. The values are numbers
// wherever a selector might want to compare them.
func Labels(sys fs.FS) map[string]string {
	counts := map[string]int{}
	counts["numa-nodes"] = len(glob(sys, "devices/system/node/node[0-9]*"))

	for _, dir := range glob(sys, "kernel/mm/hugepages/hugepages-*kB") {
		var kiB quantity.Bytes
		if _, err := fmt.Sscanf(path.Base(dir), "hugepages-%dkB", &kiB); err == nil {
			counts["hugepages-"+(kiB*quantity.KiB).String()], _ = strconv.Atoi(read(sys, dir, "nr_hugepages"))
		}
	}

	for _, dir := range glob(sys, "bus/pci/devices/*") {
		class, vendor := strings.TrimPrefix(read(sys, dir, "class"), "0x"), strings.TrimPrefix(read(sys, dir, "vendor"), "0x")
		if len(class) != 6 || len(vendor) != 4 || class[:2] == bridgeClass {
			continue
		}
		counts["pci-"+class[:4]]++
		counts["pci-"+class[:4]+"-"+vendor]++
		// Other makers' display controllers are a server's console, and no use to a guest.
		if maker, ok := gpuVendors[vendor]; ok && class[:2] == displayClass {
			counts["gpus"]++
			counts["gpus-"+maker]++
		}
	}

	labels := map[string]string{}
	for name, n := range counts {
		if n > 0 {
			labels[prefix+name] = strconv.Itoa(n)
		}
	}
	return labels
}

func glob(sys fs.FS, pattern string) []string {
	matches, _ := fs.Glob(sys, pattern) // it fails only for a bad pattern
	return matches
}

func read(sys fs.FS, dir, name string) string {
	data, _ := fs.ReadFile(sys, path.Join(dir, name))
	return strings.TrimSpace(string(data))
}
