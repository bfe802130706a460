package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// drivesAre checks the drives that virsh lists, each as TARGET:FILE.
func (c cluster) drivesAre(host, name, want string) {
	c.Helper()
	var drives []string
	for line := range strings.Lines(c.virsh(host, "domblklist", name)) {
		if words := strings.Fields(line); len(words) == 2 && filepath.IsAbs(words[1]) {
			drives = append(drives, words[0]+":"+filepath.Base(words[1]))
		}
	}
	if got := strings.Join(drives, " "); got != want {
		c.Fatalf("on %s, %s has the drives %s, want %s", host, name, got, want)
	}
}

func TestRemovingADiskRenamesNoOther(t *testing.T) {
	c := up(t, pair())
	vm := c.guestManifest("web", cpu.Baseline)
	// The guest writes to its first disk. That one is local, so a migration has to copy it by its name.
	kept := &droverv1.Disk{Pool: lab.LocalPool, Volume: "kept.raw", Size: "4Mi"}
	shared := &droverv1.Disk{Pool: lab.Pool, Volume: "shared.raw", Size: "4Mi"}
	vm.Spec.Disks = append(vm.Spec.Disks, kept, shared)
	c.place(vm, "a")
	c.awaitGuest("web")
	c.drivesAre("a", "web", "vda:web.raw vdb:kept.raw vdc:shared.raw")

	vm.Spec.Disks = vm.Spec.Disks[1:]
	c.succeeded(c.tryApply(vm))
	c.drover("stop web --force --wait")
	c.drover("start web --wait")
	web := c.awaitGuest("web")
	c.drivesAre("a", "web", "vdb:kept.raw vdc:shared.raw")

	c.write(web, "on the disk that was kept")
	c.drover("migrate web --to b")
	c.livesOn(web, "b")
	c.drivesAre("b", "web", "vdb:kept.raw vdc:shared.raw")
	c.reads("web", "on the disk that was kept")
	c.awaitNoConditions("web")
}
