package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestARestoredClusterBelievesItsHosts(t *testing.T) {
	c := up(t, pair())
	file := filepath.Join(c.TempDir(), "old.snap")
	c.place(firmwareOnly("moved", true), "a")
	c.place(firmwareOnly("deleted", true), "a")
	c.drover("snapshot save %s", file)
	c.contains(c.drover("snapshot inspect %s -o json", file), `"VirtualMachine": 2`)

	c.drover("migrate moved --to b")
	c.drover("delete vm deleted")
	newer := firmwareOnly("newer", false)
	newer.Metadata.Labels = map[string]string{"app": "db"}
	newer.Spec.CloudInit = &droverv1.CloudInit{UserData: "#cloud-config\nhostname: <newer>\n"}
	newer.Spec.Disks = []*droverv1.Disk{{Pool: lab.LocalPool, Volume: "newer", Size: "1Mi"}}
	c.place(newer, "b")
	before := c.vm("newer")
	domains := func() string { return c.virsh("a", "list") + c.virsh("b", "list") }
	running := domains()

	untouched := func(c cluster) {
		c.Helper()
		if now := domains(); now != running {
			c.Fatalf("virsh showed\n%s\nand shows\n%s", running, now)
		}
	}
	backAtWork := func(c cluster) {
		c.contains(c.drover("snapshot confirm a b"), "Found on no host: deleted", "back at work")
		c.await("deleted", "Stopped")
		c.runsOn("moved", "b")
		c.runsOn("newer", "b")
		untouched(c)
		after := c.vm("newer")
		if !proto.Equal(after.GetSpec(), before.GetSpec()) || !proto.Equal(after.GetStatus().GetCpu(), before.GetStatus().GetCpu()) ||
			after.GetMetadata().GetUid() != before.GetMetadata().GetUid() || after.GetMetadata().GetLabels()["app"] != "db" {
			c.Errorf("the VM was %v\nand is %v", before, after)
		}
	}

	c.part("while a host is silent it does nothing", func(c cluster) {
		c.kill(lab.Agent("b"))
		c.drover("snapshot restore %s --yes", file)
		c.failed(c.try("snapshot confirm --yes --timeout 2s"), 1, "it waits for", "b (its agent has not connected")
		c.failed(c.try("stop moved"), 1, "drover cluster snapshot confirm")
		c.await("moved", "Unknown")
		untouched(c)
		c.revive(lab.Agent("b"))
		c.failed(c.try("snapshot confirm a"), 1, "your list lacks b")
		backAtWork(c)
	})

	c.part("the same snapshot again, into a cluster that has lost everything", func(c cluster) {
		c.kill(lab.Leader())
		c.check(os.RemoveAll(filepath.Join(c.lab.Dir(), "coordinators", "c1", "data")))
		c.revive(lab.Leader())
		c.drover("snapshot restore %s --yes", file)
		backAtWork(c)
	})

	c.part("and once more, by offline recovery", func(c cluster) {
		c.drover("snapshot restore %s --yes", file)
		c.kill(lab.Leader())
		c.contains(c.on("c1", c.program("drover-coordinator"), "recover", "--others-are-gone", "--config",
			"/run/lab/coordinators/c1/coordinator.yaml"), "c1 is the only coordinator")
		c.revive(lab.Leader())
		backAtWork(c)
	})

	c.part("a VM that was made again from its domain migrates, stops and starts", func(c cluster) {
		c.drover("migrate newer --to a")
		c.drover("stop newer --wait")
		c.drover("start newer deleted --wait")
		c.runsOn("newer", "a")
	})
}
