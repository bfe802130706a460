package hardware_test

import (
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-kvm/drover/agent/hardware"
)

func TestLabels(t *testing.T) {
	sys := fstest.MapFS{}
	for path, content := range map[string]string{
		"devices/system/node/node0/cpulist":                    "0-3",
		"devices/system/node/node1/cpulist":                    "4-7",
		"devices/system/node/online":                           "0-1",
		"kernel/mm/hugepages/hugepages-2048kB/nr_hugepages":    "512",
		"kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages": "0",
	} {
		sys[path] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	for address, device := range map[string][2]string{
		"0000:00:00.0": {"0x060000", "0x8086"}, // a bridge
		"0000:03:00.0": {"0x030000", "0x1a03"}, // the management controller's console
		"0000:17:00.0": {"0x030200", "0x10de"},
		"0000:65:00.0": {"0x030200", "0x10de"},
	} {
		sys["bus/pci/devices/"+address+"/class"] = &fstest.MapFile{Data: []byte(device[0] + "\n")}
		sys["bus/pci/devices/"+address+"/vendor"] = &fstest.MapFile{Data: []byte(device[1] + "\n")}
	}
	want := map[string]string{
		"hardware.drover/numa-nodes":    "2",
		"hardware.drover/hugepages-2Mi": "512",
		"hardware.drover/pci-0300":      "1",
		"hardware.drover/pci-0300-1a03": "1",
		"hardware.drover/pci-0302":      "2",
		"hardware.drover/pci-0302-10de": "2",
		"hardware.drover/gpus":          "2",
		"hardware.drover/gpus-nvidia":   "2",
	}
	if diff := cmp.Diff(want, hardware.Labels(sys)); diff != "" {
		t.Error(diff)
	}
}
