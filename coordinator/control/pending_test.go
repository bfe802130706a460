package control_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// revise changes the stored spec of web, as drover patch does.
func (c *cluster) revise(change func(*droverv1.VirtualMachineSpec)) {
	c.Helper()
	stored := c.state.VM("web")
	revised := proto.CloneOf(stored)
	change(revised.GetSpec())
	revised.Spec = vmctl.KeepPending(stored, revised.GetSpec())
	_, err := call(c, control.Apply, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(revised)}})
	c.ok(err)
}

func (c *cluster) allWorkEnds() {
	c.Helper()
	for len(c.state.VM("web").GetStatus().GetStorage().GetPending()) > 0 {
		c.workEnds("web", outcomeSuccess, nil)
	}
}

func TestARevisedSpecKeepsTheChangesToDisksThatArePending(t *testing.T) {
	disks := func(a, b, c string) string {
		return fmt.Sprintf("disks: [{pool: shared, volume: a, size: %s}, {volume: b, %s}, {pool: shared, volume: c, size: %s}]", a, b, c)
	}
	for name, story := range map[string]struct {
		applied []string
		change  func(*droverv1.VirtualMachineSpec)
		want    string
	}{
		"another disk grows": {
			[]string{disks("2Gi", "pool: vault, size: 2Gi", "2Gi")},
			func(spec *droverv1.VirtualMachineSpec) { spec.Disks[2].Size = "3Gi" },
			"shared/a:2Gi vault/b:2Gi shared/c:3Gi",
		},
		"a growth waits behind the move": {
			[]string{disks("1Gi", "pool: vault, size: 1Gi", "1Gi"), disks("1Gi", "pool: vault, size: 2Gi", "1Gi")},
			func(spec *droverv1.VirtualMachineSpec) { spec.Disks[2].Size = "3Gi" },
			"shared/a:1Gi vault/b:2Gi shared/c:3Gi",
		},
		"a disk that waits to grow gets another pool": {
			[]string{disks("2Gi", "pool: shared, size: 2Gi", "1Gi")},
			func(spec *droverv1.VirtualMachineSpec) { spec.Disks[1].Pool = "vault" },
			"shared/a:2Gi vault/b:2Gi shared/c:1Gi",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := withDisks(t, disks("1Gi", "pool: shared, size: 1Gi", "1Gi"))
			for _, spec := range story.applied {
				c.ok(c.apply(vm("web", "1Gi", spec)))
			}
			c.revise(story.change)
			c.allWorkEnds()
			c.disksAre("web", story.want)
		})
	}
}
