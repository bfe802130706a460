package pinning_test

import (
	"fmt"
	"testing"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// layout has a large node 0 and a small node 2. The threads of a core are not neighbours.
func layout(t *testing.T) *pinning.Layout {
	t.Helper()
	topology := new(droverv1.HostTopology)
	err := manifest.Unmarshal("host", []byte(`{nodes: [
		{id: 0, memory: 8Gi, sharedCPUs: 0-1, dedicatedCPUs: 2-7, siblings: ["2,5", "3,6", "4,7"], hugePages: {2Mi: 1024, 1Gi: 1}},
		{id: 2, memory: 4Gi, sharedCPUs: "8", dedicatedCPUs: 9-10, hugePages: {2Mi: 512}}],
		pciDevices: [{address: "0000:01:00.0", id: "10de:20b5"}, {address: "0000:81:00.0", id: "10de:20b5", node: 2}]}`), topology)
	if err != nil {
		t.Fatal(err)
	}
	return pinning.Read(topology)
}

func demand(t *testing.T, text string) *pinning.Demand {
	t.Helper()
	spec := new(droverv1.VirtualMachineSpec)
	if err := manifest.Unmarshal("spec", []byte("{<<: {vcpus: 2, memory: 1Gi}, "+text+"}"), spec); err != nil {
		t.Fatal(err)
	}
	return pinning.DemandOf(spec)
}

func spell(p *droverv1.Pinning) (text string) {
	for _, node := range p.GetNodes() {
		text += fmt.Sprint(node.GetNode(), node.GetCpus(), " ")
	}
	return text + fmt.Sprint(p.GetPciDevices())
}

const dedicated, smt = "cpu: {dedicated: true}", "cpu: {dedicated: true, topology: {threads: 2}}"

func TestWhatAGuestIsGiven(t *testing.T) {
	for _, c := range []struct {
		spec string
		used pinning.Amounts
		want string
	}{
		{dedicated, nil, "2 [9 10] []"},
		{"hugePages: 2Mi, vcpus: 1", nil, "2 [] []"},
		{"hugePages: 1Gi", nil, "0 [] []"},
		{"numa: {nodes: 1}, vcpus: 1", nil, "0 [] []"},
		{dedicated + ", numa: {nodes: 2}", nil, "0 [2] 2 [9] []"},
		{dedicated + ", vcpus: 3", pinning.Amounts{"cpu/3": 1}, "0 [6 2 5] []"},
		{smt + ", vcpus: 4", pinning.Amounts{"cpu/2": 1}, "0 [3 6 4 7] []"},
		{smt + ", vcpus: 4", pinning.Amounts{"cpu/2": 1, "cpu/3": 1}, "0 [4 7 5 6] []"},
		{dedicated + `, pciDevices: ["10de:20b5"]`, pinning.Amounts{"pci/0000:81:00.0": 1}, "0 [2 5] [0000:01:00.0]"},
		{`pciDevices: ["10DE:20B5", "0000:01:00.0"]`, nil, "[0000:81:00.0 0000:01:00.0]"},
	} {
		if got := spell(layout(t).Room(c.used).Pin(demand(t, c.spec))); got != c.want {
			t.Errorf("%s beside %v: got %s, want %s", c.spec, c.used, got, c.want)
		}
	}
}

func TestWhatAHostLacks(t *testing.T) {
	for spec, want := range map[string]string{
		"numa: {nodes: 1}, vcpus: 3":             "its node 0 has 2 shared CPUs (3 needed), and its node 2 has 1 shared CPU (3 needed)[]",
		"numa: {nodes: 3}":                       "it has 2 NUMA nodes and the VM needs 3[]",
		"numa: {nodes: 2}, memory: 9Gi":          "the VM needs 2 NUMA nodes, and its node 2 has 4Gi of memory free (4608Mi needed)[]",
		`pciDevices: ["0000:01:00.0"]`:           "[another VM has its PCI device 0000:01:00.0]",
		`pciDevices: ["10de:20b5", "10de:20b5"]`: "[it offers 1 free PCI device 10de:20b5 and the VM needs 2]",
	} {
		room, d := layout(t).Room(pinning.Amounts{"pci/0000:01:00.0": 1}), demand(t, spec)
		if got := room.NodesLack(d) + fmt.Sprint(room.DevicesLack(d)); got != want || room.Fits(d) || room.Pin(d) != nil {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestAResizedGuestKeepsItsNodeAndItsCPUs(t *testing.T) {
	l := layout(t)
	old := l.Empty().Pin(demand(t, smt+", vcpus: 4"))
	for size, want := range map[string]string{
		"vcpus: 6":    "0 [2 5 3 6 4 7] []",
		"vcpus: 2":    "0 [2 5] []",
		"vcpus: 8":    "[]its node 0 has 2 dedicated CPUs free (4 needed)",
		"memory: 9Gi": "[]its node 0 has 7Gi of memory free (8Gi needed)",
	} {
		if p, lack := l.Room(pinning.AmountsOf(old)).Resize(old, demand(t, smt+", "+size)); spell(p)+lack != want {
			t.Errorf("%s: got %s%s, want %s", size, spell(p), lack, want)
		}
	}
}

func TestAGuestTakesItsTotalsAndItsPages(t *testing.T) {
	l, d := layout(t), demand(t, dedicated+`, hugePages: 2Mi, numa: {nodes: 2}, pciDevices: ["10de:20b5"]`)
	used := pinning.AmountsOf(l.Empty().Pin(d))
	for name, total := range d.Totals() {
		if taken := l.Empty().Total(name) - l.Room(used).Total(name); taken != total {
			t.Errorf("it takes %d of %s, want %d", taken, name, total)
		}
	}
	if idle := l.IdlePages(used); idle != 3*quantity.GiB || len(d.Totals()) != 5 {
		t.Errorf("%s of pages are idle, and the totals are %v", idle, d.Totals())
	}
}
