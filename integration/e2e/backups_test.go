package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// backedUp is a backup in the shared pool, and when it was made.
type backedUp struct {
	*droverv1.Backup
	during span
}

func (b backedUp) name() string { return b.GetMetadata().GetName() }

func (c cluster) parseBackup(output string) *droverv1.Backup {
	c.Helper()
	documents, err := manifest.Read("the backup", []byte(output))
	c.check(err)
	backup, _ := documents[0].Object.(*droverv1.Backup)
	return backup
}

func (c cluster) backupFile(name, file string) string {
	return filepath.Join(c.lab.PoolDir(), "drover-backups", name, file)
}

// backUp makes a backup, and has qemu-img alone check it. whyFull is a part of its reason, or "" if it has to be incremental.
func (c cluster) backUp(s *scribe, whyFull string) (b backedUp) {
	c.Helper()
	create := func() { b.Backup = c.parseBackup(c.drover("backup create %s --pool lab -o json", s.name)) }
	b.during = s.now()
	if c.vm(s.name).GetStatus().GetHost() == "" {
		create()
	} else {
		b.during = c.scribbling(s, create)
	}
	if status := b.GetStatus(); status.GetFiles()[0].GetIncremental() != (whyFull == "") || !strings.Contains(status.GetMessage(), whyFull) {
		c.Errorf("want %q as the reason for a full backup, got %v", whyFull, status)
	}
	c.isFrom(b.during, "the backup", c.readImage(c.backupFile(b.name(), "vda.qcow2"), "qcow2"))
	return b
}

func TestBackups(t *testing.T) {
	c := up(t, hooked())
	web := c.newScribe("web", lab.Pool, "qcow2")
	c.check(web.WriteDisk(c.ctx(), blocks*blockSize, []byte(strings.Repeat("data", 3<<20))))
	var full, last backedUp

	c.part("the first is full, and later ones hold the changes", func(c cluster) {
		full, last = c.backUp(web, "first backup"), c.backUp(web, "")
		if last.GetStatus().GetBytes() > full.GetStatus().GetBytes()/2 {
			c.Errorf("the second has %d bytes, and the first %d", last.GetStatus().GetBytes(), full.GetStatus().GetBytes())
		}
		c.run("sh", "-c", `cd "$0" && xxhsum -c XXH64SUMS`, c.backupFile(last.name(), ""))
		c.failed(c.try("delete backup %s", full.name()), 1, "is based on it")
	})
	c.part("also after a migration, a snapshot or an orderly restart", func(c cluster) {
		c.scribbling(web, func() { c.drover("migrate web") })
		c.backUp(web, "")
		c.snapshot(web, "one")
		c.backUp(web, "")
		c.scribbling(web, func() { c.drover("snapshot delete web one") })
		c.drover("stop web --wait")
		c.backUp(web, "")
		c.drover("start web --wait")
		c.rebooted(web)
		c.backUp(web, "")
	})
	c.part("and after a move of the disk, or with it", func(c cluster) {
		c.scribbling(web, func() { c.drover("disk move web vda local") })
		c.backUp(web, "")
		c.scribbling(web, func() { c.drover("migrate web") })
		last = c.backUp(web, "")
	})
	c.part("a merge while it is stopped hides no change from the next", func(c cluster) {
		c.snapshot(web, "one")
		c.backUp(web, "")
		c.snapshot(web, "two")
		c.drover("stop web --wait")
		c.drover("snapshot delete web one")
		c.drover("start web --wait")
		c.rebooted(web)
		c.backUp(web, "in doubt")
		c.drover("snapshot delete web two")
	})
	c.part("a drain waits for one, and a cancelled one leaves nothing", func(c cluster) {
		host := c.vm("web").GetStatus().GetHost()
		slow, release := c.heldAt(host, "copying", "backup create web --pool lab --name slow")
		drain := c.begin(nil, "drover", "drain", host, "--yes")
		c.eventually("the drain waits", func() bool { return strings.Contains(c.try("describe drain %s", host).stdout, "backup slow") })
		cancel := c.begin(nil, "drover", "cancel", "backup/slow")
		c.eventually("the agent has heard of it", func() bool { return strings.Contains(c.lab.LogTails(20), "calling off the work") })
		release()
		c.failed(slow(), 1, "cancelled")
		c.succeeded(cancel())
		c.succeeded(drain())
		c.drover("uncordon %s", host)
		c.sharedHolds("")
		c.backUp(web, "")
	})
	c.part("after a crash it is full again", func(c cluster) {
		c.awaitWatches()
		host := c.vm("web").GetStatus().GetHost()
		c.signalQEMU(host, "web", "KILL")
		c.eventually("it runs again", func() bool { return c.vm("web").GetStatus().GetRestarts() == 1 })
		c.rebooted(web)
		c.backUp(web, "in doubt")
		c.backUp(web, "")
	})
	c.part("damage is found in a base, and bars a restore", func(c cluster) {
		c.copyIsFrom(last.during, "backup restore %s --as copy", last.name())
		path := c.backupFile(full.name(), "vda.qcow2")
		whole, err := os.ReadFile(path)
		c.check(err)
		c.check(os.WriteFile(path, append(whole[:len(whole)-1:len(whole)-1], ^whole[len(whole)-1]), 0))
		c.failed(c.try("backup restore %s --as copy --pool lab", last.name()), 1, "checksum")
		c.awaitStatusWith("BackupDamaged")
		c.failed(c.try("backup verify %s", last.name()), 1, full.name(), "checksum")
		c.eventually("the VM is gone again", func() bool { return c.try("get vm copy").status != 0 })
		c.sharedHolds("")
		c.check(os.WriteFile(path, whole, 0))
		c.drover("backup verify %s", last.name())
	})
	c.part("a policy keeps as many as it is told", func(c cluster) {
		db := c.firmwareOnlyWith("db", "disks: [{pool: lab, volume: db.raw, size: 4Mi}]")
		db.Metadata.Labels = map[string]string{"backup": "often"}
		c.place(db, "a")
		policy := func(pool string) {
			c.succeeded(c.begin([]byte("apiVersion: drover/v1\nkind: BackupPolicy\nmetadata: {name: often}\n"+
				"spec: {selector: {matchLabels: {backup: often}}, schedule: '@every 1s', keep: 1, pool: "+pool+"}"), "drover", "apply", "-f", "-")())
		}
		policy(lab.Pool)
		var first string
		c.eventually("it has made one", func() bool {
			first, _, _ = strings.Cut(c.drover("backup list db -o name"), "\n")
			first = strings.TrimPrefix(first, "backup/")
			return first != ""
		})
		c.eventually("that has made way", func() bool { return c.try("get backup %s", first).status != 0 && !c.exists(c.backupFile(first, "")) })
		policy("nowhere")
		c.awaitStatusWith("BackupOverdue often/db")
		c.contains(c.drover("backup list db"), "no pool nowhere")
	})
	c.part("a new cluster restores the VM as it was", func(c cluster) {
		original, shelf := c.vm("web"), c.backupFile("", "")
		c.drover("stop web --force --wait")
		fresh := upAlone(c.T, pair())
		fresh.run("cp", "-a", shelf, fresh.lab.PoolDir())
		fresh.drover("backup restore %s", last.name())
		restored := fresh.vm("web")
		if restored.GetMetadata().GetUid() != original.GetMetadata().GetUid() ||
			!proto.Equal(restored.GetSpec().GetInterfaces()[0], original.GetSpec().GetInterfaces()[0]) {
			c.Errorf("the VM has come back as %v", restored)
		}
		fresh.drover("start web --wait")
		fresh.guestWith("web", "restartPolicy: Never") // the lab gives out its addresses in order
		fresh.findsOnItsDisk(&scribe{boot: fresh.awaitGuest("web")}, last.during)
	})
}

func (c cluster) awaitStatusWith(text string) {
	c.Helper()
	c.eventually("the status has "+text, func() bool { return strings.Contains(c.drover("status"), text) })
}
