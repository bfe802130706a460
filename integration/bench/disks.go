package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// diskBytes is the size of each guest's disk, all of which holds random data.
	diskBytes   = 1 << 30
	clusterSize = 64 << 10
	// hostsPool is where the hosts have the shared pool.
	hostsPool = "/run/lab/pool"
)

func measureDisks(ctx context.Context, r *run) error {
	return r.withHosts(ctx, func(g *rig) error {
		ours, errOurs := g.bootFilled(ctx, "drover", false)
		theirs, errTheirs := g.bootFilled(ctx, "virsh", true)
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		if err := g.compareFullBackups(ctx, ours, theirs); err != nil {
			return err
		}
		if err := g.weighIncrement(ctx, ours); err != nil {
			return err
		}
		return g.compareSnapshots(ctx, ours, theirs)
	})
}

func (g *rig) bootFilled(ctx context.Context, prefix string, release bool) (realGuest, error) {
	raw, err := os.Create(filepath.Join(g.dir, prefix))
	if err != nil {
		return realGuest{}, err
	}
	_, err = io.CopyN(raw, rand.Reader, diskBytes)
	convert := exec.CommandContext(ctx, "qemu-img", "convert", "-O", "qcow2", raw.Name(), filepath.Join(g.lab.PoolDir(), prefix))
	if err := errors.Join(err, raw.Close(), runQuietly(convert), os.Remove(raw.Name())); err != nil {
		return realGuest{}, err
	}
	guests, err := g.boot(ctx, prefix, 1, release, func(spec *droverv1.VirtualMachineSpec) {
		spec.Disks = []*droverv1.Disk{{Pool: lab.Pool, Volume: prefix, Format: droverv1.DiskFormat_DISK_FORMAT_QCOW2}}
	})
	if err != nil {
		return realGuest{}, err
	}
	return guests[0], nil
}

// backUpByVirsh returns once the job has ended, which is sooner than its file is known to be on disk.
func (g *rig) backUpByVirsh(ctx context.Context, t realGuest) error {
	plan := filepath.Join(g.dir, "backup.xml")
	text := "<domainbackup><disks><disk name='vda' type='file'><target file='" + hostsPool + "/backup'/></disk></disks></domainbackup>"
	if err := errors.Join(os.WriteFile(plan, []byte(text), 0o600), g.virsh(ctx, pair[0], "backup-begin", t.name, plan)); err != nil {
		return err
	}
	return until(ctx, "virsh's backup has ended", pollInterval, func(ctx context.Context) (bool, error) {
		job, err := g.lab.Output(ctx, pair[0], "virsh", "domjobinfo", t.name, "--completed", "--keep-completed")
		running, errRunning := g.lab.Output(ctx, pair[0], "virsh", "domjobinfo", t.name)
		return strings.Contains(running, "None") && strings.Contains(job, "Completed"), errors.Join(err, errRunning)
	})
}

func (g *rig) compareFullBackups(ctx context.Context, ours, theirs realGuest) error {
	// Each begins with nothing left for the kernel to write.
	quietly := func(backUp func() error) (time.Duration, error) {
		if err := runQuietly(exec.CommandContext(ctx, "sync")); err != nil {
			return 0, err
		}
		return timed(backUp)
	}
	var drover, virsh []time.Duration
	for round := range g.Rounds {
		our, errOurs := quietly(func() error {
			return g.drover(ctx, "backup", "create", ours.name, "--pool", lab.Pool, "--name", "full")
		})
		their, errTheirs := quietly(func() error { return g.backUpByVirsh(ctx, theirs) })
		err := errors.Join(errOurs, errTheirs, g.drover(ctx, "delete", "backup", "full"), os.Remove(filepath.Join(g.lab.PoolDir(), "backup")))
		if err != nil {
			return err
		}
		drover, virsh = append(drover, our), append(virsh, their)
		g.Log.Info("backed up", "round", round+1, "drover", our, "virsh", their)
	}
	g.compare("a full backup of 1 GiB by drover", "by virsh backup-begin", drover, virsh).atMost(1.2)
	return nil
}

// bytesRead returns what a guest's QEMU and its host's agent have read so far, from files and from anything else.
func (g *rig) bytesRead(ctx context.Context, t realGuest) (float64, error) {
	qemu, errQEMU := g.lab.Output(ctx, pair[0], "sh", "-c", `cat "/proc/$(cat "/run/libvirt/qemu/$0.pid")/io"`, t.name)
	// Asynchronous reads count only in the second.
	asked, _ := numberAfter([]byte(qemu), "rchar:")
	fetched, _ := numberAfter([]byte(qemu), "read_bytes:")
	pid, errPID := g.lab.PID(ctx, lab.Agent(pair[0]))
	agent, errAgent := procfs.NewProc(pid)
	if err := errors.Join(errQEMU, errPID, errAgent); err != nil {
		return 0, err
	}
	counts, err := agent.IO()
	return max(asked, fetched) + float64(counts.RChar), err
}

func (g *rig) weighIncrement(ctx context.Context, t realGuest) error {
	const percent Unit = "%"
	err := g.drover(ctx, "backup", "create", t.name, "--pool", lab.Pool)
	for offset := int64(0); err == nil && offset < diskBytes; offset += 100 * clusterSize {
		err = t.WriteDisk(ctx, offset, []byte(strings.Repeat(rand.Text(), clusterSize)[:clusterSize]))
	}
	before, errBefore := g.bytesRead(ctx, t)
	err = errors.Join(err, errBefore, g.drover(ctx, "backup", "create", t.name, "--pool", lab.Pool, "--name", "changes"))
	after, errAfter := g.bytesRead(ctx, t)
	backup, errBackup := client.Get[*droverv1.Backup](ctx, g.client, "changes")
	g.add("readPercent", "after 1% has changed, a backup reads", 100*(after-before)/diskBytes, percent).under(3)
	g.add("storedPercent", "  and stores", 100*float64(backup.GetStatus().GetBytes())/diskBytes, percent).under(3)
	return errors.Join(err, errAfter, errBackup)
}

func (g *rig) compareSnapshots(ctx context.Context, ours, theirs realGuest) error {
	var drover, virsh mover
	for round := range 2 * g.Rounds {
		name := fmt.Sprint("s", round)
		our, errOurs := ours.Outage(ctx, func() error { return g.drover(ctx, "snapshot", "create", ours.name, name) })
		their, errTheirs := theirs.Outage(ctx, func() error {
			return g.virsh(ctx, pair[0], "snapshot-create-as", theirs.name, name, "--disk-only", "--atomic", "--no-metadata")
		})
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		drover.down, virsh.down = append(drover.down, our), append(virsh.down, their)
	}
	g.add("pauseMilliseconds", "the guest's silence at drover's snapshot, median", inMilliseconds(median(drover.down)), milliseconds)
	g.addExtraDowntime("virsh", "at virsh's", &drover, &virsh).under(100)
	return nil
}
