package daemon_test

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/coordinator/daemon"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// bulky returns a request for a VM that takes 60 KiB and hardly compresses.
func bulky(name string) *droverv1.ApplyRequest {
	request, noise := applyOf(name, "a"), ""
	for len(noise) < 60<<10 {
		noise += rand.Text()
	}
	object.Unwrap(request.GetObjects()[0]).GetMetadata().Annotations = map[string]string{"noise": noise}
	return request
}

func TestASnapshotOfManyEntriesIsRestoredOnEveryMember(t *testing.T) {
	c := newCluster(t, 3)
	admin := c.admin()
	for i := range 10 {
		must(admin.Objects.Apply(c.ctx(), bulky(fmt.Sprint("vm", i))))
	}
	leader, followers := c.roles()
	file := must(c.admin(followers[0]).Save(c.ctx()))
	must(admin.Objects.Apply(c.ctx(), applyOf("later", "a")))
	before := must(admin.Cluster.GetStatus(c.ctx(), new(droverv1.GetStatusRequest))).GetRevision()

	flipped := bytes.Clone(file)
	flipped[len(file)/2] ^= 1
	for _, bad := range [][]byte{nil, file[:len(file)-1], flipped} {
		_, err := admin.Restore(c.ctx(), bad)
		c.refused(err, "cannot restore the file")
	}
	c.has(admin, "later")

	must(c.admin(followers[0]).Restore(c.ctx(), file))
	c.takeDown(leader)
	if vms := must(client.All[*droverv1.VirtualMachine](c.ctx(), admin)); len(vms) != 10 {
		t.Errorf("there are %d VMs", len(vms))
	}
	watch := must(admin.Objects.Watch(c.ctx(), &droverv1.WatchRequest{Kind: droverv1.Kind_KIND_VIRTUAL_MACHINE, AfterRevision: before}))
	if _, err := watch.Recv(); apierror.Reason(err) != apierror.RevisionGone {
		t.Errorf("a watch from before the restore gives %v", err)
	}
}

func TestADamagedStoreStopsItsMember(t *testing.T) {
	c := newCluster(t, 1)
	m := c.members[0]
	must(c.admin().Objects.Apply(c.ctx(), applyOf("needle", "a")))
	c.takeDown(m)
	path := filepath.Join(m.config.DataDir, "raft.db")
	intact := must(os.ReadFile(path))
	for how, damaged := range map[string][]byte{
		"one changed letter": bytes.ReplaceAll(intact, []byte("needle"), []byte("noodle")),
		"empty":              nil,
		"cut short":          intact[:3*os.Getpagesize()],
		"overwritten":        bytes.Repeat([]byte("x"), len(intact)),
		"without its pages":  append(bytes.Clone(intact[:2*os.Getpagesize()]), make([]byte, len(intact))...),
	} {
		m.config.DataDir = t.TempDir()
		must(0, os.WriteFile(filepath.Join(m.config.DataDir, "raft.db"), damaged, 0o600))
		if err := c.fails(m); err == nil || !strings.Contains(err.Error(), "is damaged") {
			t.Errorf("%s: it ends with %v", how, err)
		}
	}
}

func TestAFullDiskStopsItsMemberAndLosesNothing(t *testing.T) {
	c := newCluster(t, 1)
	m, dir := c.members[0], t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("a small disk needs root: %v", err)
	}
	defer func() { c.takeDown(m); must(0, unix.Unmount(dir, 0)) }()
	c.takeDown(m)
	m.stop()
	m.config.DataDir = dir
	ended := make(chan error)
	go func() { ended <- daemon.Serve(c.ctx(), m.config, duplicate(m.api), duplicate(m.raft)) }()
	must(c.admin().Cluster.GetStatus(c.ctx(), new(droverv1.GetStatusRequest)))

	bare := droverv1.NewObjectServiceClient(c.dial(m, c.issue("admin", "test")))
	var acknowledged []string
	for {
		name := fmt.Sprint("vm", len(acknowledged))
		if _, err := bare.Apply(c.ctx(), bulky(name)); err != nil {
			break
		}
		acknowledged = append(acknowledged, name)
	}
	c.refused(<-ended, "no space left on device. Nothing that was acknowledged is lost")

	must(0, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=16m"))
	c.start(m)
	for _, name := range acknowledged {
		c.has(c.admin(), name)
	}
	if len(acknowledged) == 0 {
		t.Error("nothing was acknowledged")
	}
}

// The files were written by the first release of their format, and must never be written again. The
// directory has a snapshot, and entries after it that include a restore.
func TestFormat1StillOpens(t *testing.T) {
	c := newCluster(t, 1)
	m := c.members[0]
	c.takeDown(m)
	m.config.DataDir = t.TempDir()
	archive := must(zip.OpenReader("testdata/format-1.zip"))
	must(0, os.CopyFS(m.config.DataDir, archive))
	must(0, archive.Close())
	c.start(m)
	admin := c.admin()
	for _, name := range []string{"in-the-snapshot", "in-the-log"} {
		c.has(admin, name)
	}
	must(admin.Restore(c.ctx(), must(os.ReadFile("testdata/format-1.snap"))))
	c.has(admin, "in-the-snapshot")
}
