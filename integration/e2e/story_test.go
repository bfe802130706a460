package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/demo"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/pkg/cpu"
)

func TestTheDemo(t *testing.T) {
	c := up(t, lab.Options{})
	var transcript strings.Builder
	if err := demo.Run(c.ctx(), c.lab, filepath.Join(labtest.BinDir(t), "drover"), &transcript); err != nil {
		t.Fatalf("%v\n%s", err, &transcript)
	}
	c.contains(transcript.String(), "virsh has web on old. It is the same boot", "cannot migrate db to old: it lacks",
		"avx2", "virsh has nothing on new")
	c.runsOn("web", "new")
	c.runsOn("db", "new")
}

func TestTheMainJob(t *testing.T) {
	c := up(t, lab.Options{})
	web, db := c.boot("web", cpu.Baseline, "new"), c.boot("db", cpu.HostModel, "new")

	c.part("a baseline guest keeps its boot and its disk on every host", func(c cluster) {
		c.drover("cordon old")
		c.contains(c.drover("migrate web"), "from new to mid")
		c.drover("uncordon old")
		c.livesOn(web, "mid")
		written := []byte("written on mid")
		c.check(web.WriteDisk(c.ctx(), 4096, written))
		c.drover("migrate web --to old")
		c.livesOn(web, "old")
		read, err := web.ReadDisk(c.ctx(), 4096, len(written))
		c.check(err)
		if !bytes.Equal(read, written) {
			c.Errorf("read %q on old", read)
		}
	})

	c.part("a host-model guest is refused, with every missing feature", func(c cluster) {
		missing := c.hostFeatures("new").Minus(c.hostFeatures("old"))
		if !missing.Has("avx2") {
			c.Fatalf("old lacks only %s", missing)
		}
		c.failed(c.try("migrate db --to old"), 1, missing.Names()...)
		c.livesOn(db, "new")
	})

	c.part("bad input changes nothing", func(c cluster) {
		c.awaitWatches()
		before := c.revision()
		c.failed(c.try("migrate wbe"), 1, `VM "wbe" not found`, "did you mean web?")
		c.failed(c.try("migrate web --to nowhere"), 1, `host "nowhere" not found`)
		c.failed(c.try("migrate web --to old"), 1, "already there")
		c.failed(c.try("migrate web --bandwidth fast"), 2, "bandwidth")
		c.failed(c.try("cordon mid nowhere"), 1, "not found")
		vm := c.guestManifest("odd", cpu.HostModel)
		vm.Spec.Cpu.Model = "Westmere"
		c.failed(c.tryApply(vm), 2, "spec.cpu", "only with mode custom")
		vm.Spec.Cpu.Mode, vm.Spec.Cpu.Model = cpu.Custom, "Westmare"
		c.failed(c.tryApply(vm), 2, "standard input:", "did you mean Westmere")
		c.contains(c.drover("migrate web --dry-run"), "would migrate from old")
		if after := c.revision(); after != before {
			c.Errorf("the revision has moved from %d to %d", before, after)
		}
	})

	c.part("memory goes over TLS, a second migration is refused, and cancel keeps the guest", func(c cluster) {
		migration := c.slowMigration(web, "mid")
		parameters := c.virsh("old", "qemu-monitor-command", "web", `{"execute":"query-migrate-parameters"}`)
		c.contains(parameters, `"tls-creds":"objlibvirt_migrate_tls0"`, `"tls-hostname":"mid.host.drover"`)
		c.failed(c.try("migrate web --to new"), 1, "already migrating to mid")
		c.contains(c.drover("cancel web"), "stays on old")
		c.failed(migration(), 1, "cancelled")
		c.livesOn(web, "old")
	})

	c.part("no libvirtd listens on the network", func(c cluster) {
		listening, err := c.lab.Output(c.ctx(), "old", "ss", "--listening", "--tcp", "--numeric", "--no-header")
		c.check(err)
		if strings.Count(listening, "LISTEN") != 2 || !strings.Contains(listening, ":7422") || !strings.Contains(listening, ":7424") {
			c.Errorf("want the agent's port and that of its metrics alone, got:\n%s", listening)
		}
	})

	c.part("grpcurl lists the services and migrates, through a follower", func(c cluster) {
		leader, err := c.lab.Leader(c.ctx())
		c.check(err)
		follower := c.lab.Servers()[slices.IndexFunc(c.lab.Coordinators(), func(name string) bool { return name != leader })]
		c.contains(c.succeeded(c.grpcurl("", follower, "list")), "drover.v1.VirtualMachineService", "drover.v1.ObjectService",
			"grpc.health.v1.Health")
		c.contains(c.succeeded(c.grpcurl("", follower, "describe", "drover.v1.VirtualMachine")), "VirtualMachineSpec spec")
		c.contains(c.succeeded(c.grpcurl("{}", follower, "grpc.health.v1.Health/Check")), `"SERVING"`)
		c.contains(c.grpcurl(`{"vm": "db", "target": "old"}`, follower, "drover.v1.VirtualMachineService/Migrate").stderr,
			"FailedPrecondition", "NO_FEASIBLE_HOST", `"rule": "cpu"`)

		var response struct {
			Migration struct{ Metadata struct{ Name string } }
		}
		c.check(json.Unmarshal([]byte(c.succeeded(c.grpcurl(`{"vm": "web", "target": "mid"}`, follower,
			"drover.v1.VirtualMachineService/Migrate"))), &response))
		c.contains(c.succeeded(c.grpcurl(`{"migration": "`+response.Migration.Metadata.Name+`"}`, follower,
			"drover.v1.MigrationService/Follow")), "MIGRATION_PHASE_SUCCEEDED")
		c.livesOn(web, "mid")
	})

	c.part("a migration outlives its leader", func(c cluster) {
		migration := c.begin(nil, "drover", "migrate", "web", "--to", "new", "--bandwidth", "30Mi")
		c.eventually("the target has a domain", func() bool { return c.copies("web", "new") != "" })
		c.kill(lab.Leader())
		c.succeeded(migration())
		c.livesOn(web, "new")
		c.revive(lab.Leader())
	})

	c.part("all coordinators restart from disk", func(c cluster) {
		c.eventually("there is a snapshot to restart from", func() bool {
			snapshots, _ := filepath.Glob(filepath.Join(c.lab.Dir(), "coordinators/*/*/snapshots/*/state.bin"))
			return len(snapshots) >= len(c.lab.Coordinators())
		})
		c.drover("cordon mid")
		c.awaitWatches()
		before := c.drover("get all -o yaml") + c.drover("get migrations -o yaml")
		for _, name := range c.lab.Coordinators() {
			c.kill(lab.Coordinator(name))
		}
		if id, err := web.BootID(c.ctx()); err != nil || id != web.id {
			c.Fatalf("with no coordinator, the guest answers %q, %v", id, err)
		}
		c.revive(lab.Leader())
		if after := c.drover("get all -o yaml") + c.drover("get migrations -o yaml"); after != before {
			c.Fatalf("the cluster was\n%s\nand is\n%s", before, after)
		}
		c.drover("migrate web")
		c.livesOn(web, "old")
		c.livesOn(db, "new")
	})

	c.part("an export gives the cluster's own answers, and applies again", func(c cluster) {
		export := filepath.Join(c.TempDir(), "cluster.yaml")
		c.check(os.WriteFile(export, []byte(c.drover("get all -o yaml")), 0o600))
		for _, name := range []string{"web", "db"} {
			if live, offline := c.drover("explain vm %s -o json", name), c.drover("explain vm %s -o json --from %s", name, export); live != offline {
				c.Errorf("the cluster says\n%s\nand its export\n%s", live, offline)
			}
		}
		if applied := c.drover("apply -f %s", export); strings.Count(applied, "unchanged") != strings.Count(applied, "\n") {
			c.Errorf("applying an export changed something:\n%s", applied)
		}
	})
}

// revision returns the number of the cluster's last change. The rest of its status moves by itself, as followers catch up.
func (c cluster) revision() uint64 {
	c.Helper()
	var status struct{ Revision uint64 }
	c.check(json.Unmarshal([]byte(c.drover("status -o json")), &status))
	if status.Revision == 0 {
		c.Fatal("the status has no revision")
	}
	return status.Revision
}

func (c cluster) grpcurl(request, server string, args ...string) result {
	c.Helper()
	if _, err := os.Stat(filepath.Join(labtest.BinDir(c), "tools/grpcurl")); err != nil {
		c.Fatalf("%v; make test builds it", err)
	}
	admin := c.lab.Admin()
	flags := []string{"-cacert", admin.CA, "-cert", admin.Cert, "-key", admin.Key}
	if request != "" {
		flags = append(flags, "-d", request)
	}
	return c.begin(nil, "tools/grpcurl", slices.Concat(flags, []string{server}, args)...)()
}

// slowMigration returns once memory is on its way, at a rate that would take a minute or more.
func (c cluster) slowMigration(b boot, target string) func() result {
	c.Helper()
	source := c.vm(b.name).GetStatus().GetHost()
	migration := c.begin(nil, "drover", "migrate", b.name, "--to", target, "--bandwidth", "1Mi")
	// Pages flow only once every connection has finished its TLS handshake. QEMU 7.2 can abort if its target dies before that.
	sending := regexp.MustCompile(`memory_normal: +[1-9]`)
	c.eventually("memory is being sent", func() bool { return sending.MatchString(c.virsh(source, "domjobinfo", "--rawstats", b.name)) })
	return migration
}
