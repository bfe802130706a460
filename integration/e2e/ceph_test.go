package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/manifest"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

var allPools = flag.Bool("all-pools", false, "run the tests that need Ceph or XFS")

const (
	cephPool = "ceph"
	// cephPlace is where Ceph's daemons run.
	cephPlace = "c1"
	// cephConfig keeps all data in the memory of one OSD. Its verbs are the cluster's ID, its address and its directory.
	cephConfig = `[global]
fsid = %s
mon_host = %s
run_dir = %[3]s
mon_data = %[3]s/mon
osd_data = %[3]s/osd
mgr_data = %[3]s
admin_socket =
log_to_file = false
mon_cluster_log_to_file = false
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
mon_allow_pool_size_one = true
mon_data_avail_crit = 1
mgr_initial_modules =
osd_objectstore = memstore
osd_pool_default_size = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
`
)

// startCeph gives every host the pool ceph, and returns the file that names its cluster.
func (c cluster) startCeph() (config string) {
	dir, id := c.TempDir(), uuid.NewString()
	config = filepath.Join(c.lab.Dir(), "ceph.conf")
	c.check(os.WriteFile(config, fmt.Appendf(nil, cephConfig, id, c.lab.Address(cephPlace), dir), 0o644))
	ceph := func(program string, args ...string) {
		c.on(cephPlace, program, append([]string{"--conf", config}, args...)...)
	}
	serve := func(program, name string) {
		daemon := exec.CommandContext(c.Context(), program, "--conf", config, "--foreground", "--id", name)
		c.check(c.lab.Start(c.Context(), cephPlace, daemon))
		c.Cleanup(func() { _ = daemon.Wait() }) // the end of the test kills it
	}
	ceph("ceph-mon", "--mkfs", "--id", "a", "--public-addr", c.lab.Address(cephPlace).String())
	serve("ceph-mon", "a")
	c.check(os.Mkdir(filepath.Join(dir, "osd"), 0o700))
	ceph("ceph", "osd", "create")
	ceph("ceph-osd", "--mkfs", "--id", "0")
	serve("ceph-osd", "0")
	serve("ceph-mgr", "a")
	ceph("ceph", "osd", "pool", "create", "vms", "8")
	ceph("rbd", "pool", "init", "vms")

	for _, host := range c.lab.Hosts() {
		path, agent := filepath.Join(c.lab.Dir(), "hosts", host, "agent.yaml"), new(configv1.Agent)
		text, err := os.ReadFile(path)
		c.check(err)
		c.check(manifest.Unmarshal(path, text, agent))
		agent.Pools = append(agent.Pools, &configv1.Pool{Name: cephPool, Rbd: &configv1.RBD{Pool: "vms", Config: "/run/lab/ceph.conf"}})
		text, err = manifest.ConfigYAML(agent)
		c.check(err)
		c.check(os.WriteFile(path, text, 0o644))
		c.kill(lab.Agent(host))
		c.revive(lab.Agent(host))
	}
	return config
}

func TestCeph(t *testing.T) {
	if !*allPools {
		t.Skip("it needs Ceph's packages and takes minutes, so only make test-pools runs it")
	}
	c := up(t, hooked())
	config := c.startCeph()
	rbd := func(c cluster, args string) string {
		return c.on(cephPlace, "rbd", append([]string{"--conf", config, "--pool", "vms"}, strings.Fields(args)...)...)
	}
	web := c.newScribe("web", cephPool, "raw")

	c.part("a guest migrates, and its disk grows", func(c cluster) {
		c.scribbling(web, func() {
			c.drover("migrate web")
			c.drover("disk grow web vda 33Mi")
		})
		c.livesOn(web.boot, "b")
		c.awaitDiskSize(web.Client, 33)
		if got := c.volume("ceph/web.img"); got.GetVm() != "web" || got.GetSize() != 33<<20 || got.GetUsed() == 0 {
			c.Errorf("the volume is listed as %v", got)
		}
		c.Log(c.drover("get pools"))
	})
	c.part("snapshots are Ceph's own, also beside a file", func(c cluster) {
		one := c.snapshot(web, "one")
		c.contains(rbd(c, "snap ls web.img"), "drover-")
		c.drover("disk attach web lab/data.raw --size 1Mi")
		two := c.snapshot(web, "two")
		c.revert(web, "one", one)
		c.copyIsFrom(two, "clone web copy --snapshot two")
		c.failed(c.try("disk move web vda lab"), 1, "pool ceph", "snapshots")
		c.scribbling(web, func() { c.drover("snapshot delete web --all") })
		c.drover("disk detach web vdb")
		c.drover("delete volume lab/data.raw")
	})
	c.part("it is backed up in full, and restored and cloned into Ceph", func(c cluster) {
		backup := c.backUp(web, "raw disk")
		c.drover("backup restore %s --as copy", backup.name())
		c.drover("disk move copy vda lab")
		c.takeCopy(backup.during, "the restored disk")
		cloned := c.scribbling(web, func() { c.drover("clone web copy") })
		c.drover("disk move copy vda lab --format qcow2")
		c.takeCopy(cloned, "the clone")
	})
	c.part("what it cannot do is refused by name", func(c cluster) {
		c.failed(c.try("backup create web --pool ceph"), 1, "pool ceph", "cannot hold backups")
		c.failed(c.try("disk attach web ceph/data --size 1Mi --format qcow2"), 1, "pool ceph", "qcow2")
	})
	c.part("a disk from an image is a clone, which outlives the image", func(c cluster) {
		image := filepath.Join(c.TempDir(), "image")
		c.check(os.WriteFile(image, content(0, 0), 0o600))
		c.drover("image import base %s", image)
		c.drover("disk attach web ceph/made --image base --size 8Mi")
		c.contains(rbd(c, "info made"), "parent: vms/.drover-image-")
		c.awaitDiskSize(web.OnDisk("vdb"), 8)
		if got, err := web.OnDisk("vdb").ReadDisk(c.ctx(), 0, blockSize); string(got) != string(content(0, 0)) {
			c.Errorf("the disk does not hold the image: %v", err)
		}
		c.drover("disk detach web made")
		c.drover("delete image base")
		c.contains(rbd(c, "export made -"), string(content(0, 0)[8:16]))
		c.drover("delete volume ceph/made")
	})
	c.part("a random sequence", func(c cluster) {
		c.runSequence(web, 33, 36, cephPool, lab.Pool)
		if left := rbd(c, "ls") + rbd(c, "trash ls --all"); left != ".drover-pool-id" {
			c.Errorf("Ceph has %s", left)
		}
	})
}
