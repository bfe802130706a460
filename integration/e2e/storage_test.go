package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	blockSize = 64 << 10
	blocks    = 256
)

// ledger is a guest's disk, and what the guest has said that it wrote there.
type ledger struct {
	boot
	// versions counts the writes to each block that were acknowledged.
	versions [blocks]int
	next     int
}

func content(block, version int) []byte {
	sum := sha256.Sum256(fmt.Append(nil, block, "/", version))
	return bytes.Repeat(sum[:], blockSize/len(sum))
}

// writing has the guest write to its disk for as long as something else takes.
func (c cluster) writing(l *ledger, meanwhile func()) {
	c.Helper()
	ctx, before := c.ctx(), l.next
	writing, stop := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; writing.Err() == nil; l.next++ {
			// A write whose answer was lost is made again, so that the ledger is exact.
			block := l.next % blocks
			for l.WriteDisk(ctx, int64(block*blockSize), content(block, l.versions[block]+1)) != nil && ctx.Err() == nil {
				c.Log("a write is made again")
			}
			l.versions[block]++
		}
	})
	func() { defer writer.Wait(); defer stop(); meanwhile() }()
	if l.next-before < 2 {
		c.Fatalf("the guest made only %d writes", l.next-before)
	}
	c.audit(l)
}

func (c cluster) audit(l *ledger) {
	c.Helper()
	disk, err := l.ReadDisk(c.ctx(), 0, min(l.next, blocks)*blockSize)
	c.check(err)
	for block := range min(l.next, blocks) {
		if !bytes.Equal(disk[block*blockSize:][:blockSize], content(block, l.versions[block])) {
			c.Fatalf("block %d does not hold the last write to it", block)
		}
	}
}

// holds checks the volumes in each host's local pool, given as "HOST:NAME".
func (c cluster) holds(want string) {
	c.Helper()
	var found []string
	for _, host := range c.lab.Hosts() {
		for _, name := range strings.Fields(c.on(host, "ls", "-A", localPool(host))) {
			if name != ".drover-pool-id" {
				found = append(found, host+":"+name)
			}
		}
	}
	if got := strings.Join(found, " "); got != want {
		c.Fatalf("the local pools hold %q, want %q", got, want)
	}
}

// localPool is where a host itself has that pool.
func localPool(host string) string { return "/run/lab/hosts/" + host + "/pool" }

func (c cluster) run(program string, args ...string) {
	c.Helper()
	if output, err := exec.CommandContext(c.ctx(), program, args...).CombinedOutput(); err != nil {
		c.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// awaitSpace returns once b is known to have room for web. A new agent says so sooner than the old one would.
func (c cluster) awaitSpace() {
	c.Helper()
	c.kill(lab.Agent("b"))
	c.revive(lab.Agent("b"))
	c.eventually("b has the space", func() bool { return strings.Contains(c.drover("explain vm web"), "choice 1") })
}

func TestStorage(t *testing.T) {
	c := up(t, pair())
	files := c.TempDir()
	raw := filepath.Join(files, "raw")
	image := filepath.Join(files, "image")
	overlay := filepath.Join(files, "overlay")
	c.check(os.WriteFile(raw, append(make([]byte, 32<<20), content(0, 0)...), 0o600))
	c.run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, image)

	c.part("an image has to stand alone, and match its checksum", func(c cluster) {
		c.run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", raw, overlay)
		c.failed(c.try("image import bad %s", overlay), 2, "refers to a backing file")
		c.run("qemu-img", "create", "-f", "qcow2", "-o", "data_file="+overlay+".data", overlay, "1M")
		c.failed(c.try("image import bad %s", overlay), 2, "refers to a data file")
		c.failed(c.try("image import bad %s --sha256 %064d", image, 0), 2, "its SHA-256 is")
		c.run("sh", "-c", `head -c 300k "$0" >"$1"`, image, overlay)
		c.failed(c.try("image import bad %s", overlay), 2, "damaged or cut short")
		c.drover("image import base %s", image)
		c.drover("image import disc %s", raw)
		// So that b has to fetch it.
		c.on("b", "sh", "-c", "rm /run/lab/hosts/b/media/*")
	})

	// The guest has all that has to follow it: a local disk, UEFI variables, a CD-ROM and a seed.
	vm := c.guestWith("web", "restartPolicy: OnFailure, cdroms: [{image: disc}], cloudInit: {userData: secret}")
	vm.Spec.Boot.Firmware, vm.Spec.Memory = droverv1.Firmware_FIRMWARE_UEFI, "256Mi"
	vm.Spec.Disks[0].Pool = lab.LocalPool
	vm.Spec.Disks[0].Image = "base"
	vm.Spec.Disks[0].Format = droverv1.DiskFormat_DISK_FORMAT_QCOW2
	c.place(vm, "a")
	web := &ledger{boot: c.awaitGuest("web")}
	if got, err := web.ReadDisk(c.ctx(), 32<<20, blockSize); err != nil || !bytes.Equal(got, content(0, 0)) {
		c.Fatalf("the disk does not hold the image: %v", err)
	}

	c.part("the console", func(c cluster) {
		c.contains(c.drover("console web --log"), guest.ReadyMessage)
		c.contains(c.succeeded(c.begin([]byte("hello\n"), "drover", "console", "web")()), "hello")
		c.contains(c.drover("logs web"), guest.ReadyMessage, "hello")
		if last := c.drover("logs web --tail 1"); strings.Contains(last, guest.ReadyMessage) || strings.Count(last, "\n") > 1 {
			c.Errorf("the last line of the log is %q", last)
		}
	})

	c.part("a target without the space refuses, and one that runs out of it keeps nothing", func(c cluster) {
		c.shrinkLocalPool("b", "64k")
		c.writing(web, func() { c.failed(c.try("migrate web"), 1, "free, and the VM's disks take") })
		c.on("b", "mount", "-o", "remount,size=40m", localPool("b"))
		c.awaitSpace()
		c.writing(web, func() {
			migration := c.begin(nil, "drover", "migrate", "web", "--bandwidth", "6Mi")
			c.eventually("the target has a domain", func() bool { return c.copies("web", "b") != "" })
			c.on("b", "sh", "-c", `cat /dev/zero >$0/filler; true`, localPool("b"))
			c.failed(migration(), 1, "stays on a")
		})
		c.settled()
		c.holds("a:web.raw a:web.raw.nvram b:filler")
		c.on("b", "umount", localPool("b"))
		c.awaitSpace()
	})

	c.part("a move that fails half way loses no write", func(c cluster) {
		c.writing(web, func() {
			migration := c.begin(nil, "drover", "migrate", "web", "--bandwidth", "1Mi")
			c.eventually("the disk is being copied", func() bool { return strings.Contains(c.drover("get migrations"), "CopyingDisks") })
			c.kill(lab.Agent("b"))
			c.revive(lab.Agent("b"))
			c.failed(migration(), 1, "stays on a")
		})
		c.settled()
		c.holds("a:web.raw a:web.raw.nvram")
	})

	c.part("local disks follow a live migration", func(c cluster) {
		variables := c.on("a", "sha256sum", localPool("a")+"/web.raw.nvram")[:64]
		c.writing(web, func() { c.drover("migrate web --parallel 2") })
		c.livesOn(web.boot, "b")
		c.settled()
		c.holds("b:web.raw b:web.raw.nvram")
		c.contains(c.on("b", "sha256sum", localPool("b")+"/web.raw.nvram"), variables)
		if left := c.on("a", "ls", "/run/lab/hosts/a/media"); strings.Contains(left, "seed") {
			c.Errorf("the source keeps %s", left)
		}
	})

	c.part("and a cold move", func(c cluster) {
		c.drover("stop web --wait")
		c.drover("migrate web")
		c.holds("a:web.raw a:web.raw.nvram")
		c.drover("start web --wait")
		c.runsOn("web", "a")
		web.boot = c.awaitGuest("web")
		c.audit(web)
	})

	c.part("a guest that crashes is started again, and its disks go when that is asked", func(c cluster) {
		c.virsh("a", "destroy", "web")
		c.eventually("it runs again", func() bool { return c.vm("web").GetStatus().GetRestarts() == 1 && c.copies("web") == "a:running" })
		c.failed(c.try("delete image base"), 1, "in use by VM web")
		c.drover("delete vm web --disks")
		c.holds("")
		c.drover("delete image base disc")
		if left := c.on("a", "ls", "/run/lab/hosts/a/media"); left != "" {
			c.Errorf("a keeps %s", left)
		}
	})
}

// shrinkLocalPool mounts an empty file system of that size over a host's local pool, and keeps the pool's identity.
func (c cluster) shrinkLocalPool(host, size string) {
	c.Helper()
	c.on(host, "sh", "-ec", `id=$(cat $0/.drover-pool-id); mount -t tmpfs -o size=$1 tmpfs $0; echo $id >$0/.drover-pool-id`,
		localPool(host), size)
}
