package host

import (
	"context"
	"testing"
	"testing/fstest"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// libvirtWithGPU has no domain of Drover's. Any other has the first GPU.
type libvirtWithGPU struct{ hypervisor.Hypervisor }

func (libvirtWithGPU) Marked(context.Context) ([]hypervisor.MarkedDomain, error) { return nil, nil }

func (libvirtWithGPU) XML(context.Context, string) (string, error) {
	return `<domain><memory>1</memory><vcpu>1</vcpu><os><type>hvm</type></os><devices><hostdev mode="subsystem" type="pci">
		<source><address domain="0x0000" bus="0x3b" slot="0x00" function="0x0"/></source></hostdev></devices></domain>`, nil
}

// describeWith describes a host of 16Gi, half of it in huge pages, that has two GPUs and overcommits its memory twice.
func describeWith(t *testing.T, foreign ...hypervisor.ForeignDomain) *droverv1.HostStatus {
	t.Helper()
	const pages = "devices/system/node/node0/hugepages/hugepages-1048576kB/"
	files := map[string]string{"devices/system/cpu/online": "0-3", pages + "nr_hugepages": "8", pages + "free_hugepages": "8"}
	for _, dir := range []string{"bus/pci/devices/0000:3b:00.0/", "bus/pci/devices/0000:5e:00.0/"} {
		files[dir+"vendor"], files[dir+"device"], files[dir+"iommu_group"] = "0x10de", "0x20b5", ""
	}
	sys := fstest.MapFS{}
	for path, content := range files {
		sys[path] = &fstest.MapFile{Data: []byte(content)}
	}
	store, err := storage.Open(storage.Config{Media: storage.Media(t.TempDir())})
	if err != nil {
		t.Fatal(err)
	}
	h := New(Config{Hypervisor: libvirtWithGPU{}, MemoryOvercommit: 2, PCIDevices: []string{"10de:20b5"}, Sys: sys, Store: store})
	return h.describe(t.Context(), &hypervisor.Facts{CPUs: 4, Memory: 16 << 30}, foreign, false)
}

func TestHugePagesAreNotOvercommitted(t *testing.T) {
	if got := describeWith(t).GetAllocatable().GetMemory(); got != "24Gi" {
		t.Errorf("VMs get %s, want 24Gi", got)
	}
}

func TestADeviceIsNotOfferedWhileAForeignDomainRunsWithIt(t *testing.T) {
	for running, want := range map[bool]string{false: "0000:3b:00.0", true: "0000:5e:00.0"} {
		offered := describeWith(t, hypervisor.ForeignDomain{Running: running}).GetTopology().GetPciDevices()
		if len(offered) == 0 || offered[0].GetAddress() != want {
			t.Errorf("the domain runs: %t, and the host offers %v, want %s first", running, offered, want)
		}
	}
}
