package e2e

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// There are several parts, and more hosts and VMs than there are CPUs.
func TestAnExportHasWhatListingsHave(t *testing.T) {
	c := up(t, lab.Options{Simulated: 30, Coordinators: 1})
	c.bash(`for i in $(seq 600); do
		echo "--- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: v$i}, spec: {vcpus: 1, memory: 1Gi}}"
	done | drover apply -f -`)
	c.eventually("every VM runs", func() bool { return c.drover("get vms --field-selector status.phase!=Running -o name") == "" })
	client, err := c.lab.Client()
	c.check(err)
	defer func() { _ = client.Close() }()
	export, err := client.Export(c.ctx())
	c.check(err)
	exported := map[string]object.Typed{}
	for _, typed := range export.Objects {
		exported[object.Describe(typed)] = typed
	}
	var counted uint32
	for _, kind := range []droverv1.Kind{droverv1.Kind_KIND_HOST, droverv1.Kind_KIND_VIRTUAL_MACHINE} {
		listed, err := client.List(c.ctx(), &droverv1.ListRequest{Kind: kind})
		c.check(err)
		if len(listed) < 30 {
			c.Fatalf("only %d are listed", len(listed))
		}
		for _, want := range listed {
			// A listing adds what can be worked out: a host's discovered labels, and the sums of its VMs.
			if host, ok := want.(*droverv1.Host); ok {
				counted += host.GetStatus().GetVms()
				host.Metadata.Labels = map[string]string{lab.ZoneLabel: host.GetMetadata().GetLabels()[lab.ZoneLabel]}
				host.Status.Vms, host.Status.Reserved = nil, nil
			}
			if got := exported[object.Describe(want)]; !proto.Equal(got, want) {
				c.Fatalf("the export has\n%v\nand the listing\n%v", got, want)
			}
		}
	}
	if counted != 600 {
		c.Errorf("the hosts are listed with %d VMs in all", counted)
	}
	if len(export.Catalogs) != 1 {
		c.Errorf("the hosts have one CPU catalog, and the export has %d", len(export.Catalogs))
	}
}
