package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// pair names two real hosts that are alike.
var pair = [2]string{"a", "b"}

func (r *run) withHosts(ctx context.Context, work func(*rig) error) error {
	options := lab.Options{Hosts: []lab.Host{{Name: pair[0]}, {Name: pair[1]}}, Coordinators: 1}
	if r.Emulate {
		options.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
	}
	return r.withLab(ctx, options, func(g *rig) error {
		r.report.Engine = g.lab.Engine()
		return work(g)
	})
}

// realGuest is a real guest, which must come through every move without a reboot.
type realGuest struct {
	*guest.Client
	name, boot string
}

// boot starts guests on the first host. Those that Drover releases are then moved with virsh.
func (g *rig) boot(
	ctx context.Context, prefix string, count int, release bool, options ...lab.GuestOption,
) (guests []realGuest, err error) {
	if err := g.drover(ctx, "cordon", pair[1]); err != nil {
		return nil, err
	}
	for i := range count {
		t := realGuest{name: fmt.Sprint(prefix, i)}
		vm, err := g.lab.Guest(t.name, options...)
		if err == nil {
			err = g.apply(ctx, vm)
		}
		if err == nil {
			t.Client, err = g.lab.GuestClient(t.name)
		}
		if err == nil {
			t.boot, err = t.Wait(ctx)
		}
		if err == nil && release {
			err = errors.Join(g.awaitRunning(ctx), g.drover(ctx, "release", t.name))
		}
		if err != nil {
			return nil, err
		}
		guests = append(guests, t)
	}
	return guests, errors.Join(g.awaitRunning(ctx), g.drover(ctx, "uncordon", pair[1]))
}

// virsh runs outside the lab, as drover does, and reaches the hosts through their sockets.
func (g *rig) virsh(ctx context.Context, host string, args ...string) error {
	uri, err := g.uri(ctx, host)
	if err != nil {
		return err
	}
	return runQuietly(exec.CommandContext(ctx, "virsh", append([]string{"--connect", uri}, args...)...))
}

func (g *rig) uri(ctx context.Context, host string) (string, error) {
	socket, err := g.lab.LibvirtSocket(ctx, host)
	return "qemu+unix:///system?socket=" + socket, err
}

// prepareVirsh allows the downtime with which Drover begins, and returns a migration with Drover's flags.
func (g *rig) prepareVirsh(ctx context.Context, name, source, target string) (migrate func() error, err error) {
	const firstDowntime = "50"
	flags, err := g.latestFlags(ctx)
	if err != nil {
		return nil, err
	}
	migrate, err = g.virshMigrate(ctx, name, source, target, flags...)
	return migrate, errors.Join(err, g.virsh(ctx, source, "migrate-setmaxdowntime", name, firstDowntime))
}

// latestFlags returns virsh's flags for the streams and the compression that Drover has chosen for its latest migration.
func (g *rig) latestFlags(ctx context.Context) ([]string, error) {
	migrations, err := client.All[*droverv1.Migration](ctx, g.client)
	if err != nil || len(migrations) == 0 {
		return nil, cmp.Or(err, errors.New("virsh has no migration of Drover's to take its flags from"))
	}
	settings := slices.MaxFunc(migrations, func(a, b *droverv1.Migration) int {
		return cmp.Compare(a.GetMetadata().GetResourceVersion(), b.GetMetadata().GetResourceVersion())
	}).GetStatus().GetSettings()
	flags := []string{"--change-protection", "--abort-on-error"}
	if streams := settings.GetParallelConnections(); streams > 1 {
		flags = append(flags, "--parallel", "--parallel-connections", fmt.Sprint(streams))
	}
	if settings.GetCompression() == droverv1.Compression_COMPRESSION_ZSTD {
		flags = append(flags, "--compressed", "--comp-methods", "zstd")
	}
	return flags, nil
}

// virshMigrate returns virsh migrate --live --tls with some more flags. It adds the three that the lab needs, where a bind mount
// is the shared storage and no certificate has a host's address.
func (g *rig) virshMigrate(ctx context.Context, name, source, target string, flags ...string) (migrate func() error, err error) {
	uri, err := g.uri(ctx, target)
	args := append([]string{
		"migrate", name, uri, "--live", "--tls", "--unsafe", "--migrateuri", "tcp://" + g.lab.Address(target).String(),
		"--tls-destination", pki.Identity{Role: pki.Host, Name: target}.ServerName(),
	}, flags...)
	return func() error { return g.virsh(ctx, source, args...) }, err
}

// arrived checks a move with libvirt and the guests, and waits until Drover has tidied up and watched the guests.
func (g *rig) arrived(ctx context.Context, host string, guests ...realGuest) error {
	for _, t := range guests {
		if state, err := g.lab.Output(ctx, host, "virsh", "domstate", t.name); state != "running" {
			return errors.Join(fmt.Errorf("%s does not run on %s", t.name, host), err)
		}
		if boot, err := t.Wait(ctx); boot != t.boot {
			return errors.Join(fmt.Errorf("%s has not survived its move to %s", t.name, host), err)
		}
	}
	return until(ctx, "every migration is over", pollInterval, func(ctx context.Context) (bool, error) {
		migrations, err := client.All[*droverv1.Migration](ctx, g.client)
		for _, m := range migrations {
			if status := m.GetStatus(); status.GetSourceOpen() || status.GetTargetOpen() ||
				status.GetSurvival().GetOutcome() == droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_WATCHING {
				return false, err
			}
		}
		return true, err
	})
}

func (r *run) compare(ourWay, theirWay string, ours, theirs []time.Duration) *Figure {
	r.add("seconds", ourWay+", median", median(ours).Seconds(), seconds)
	r.add("virshSeconds", theirWay, median(theirs).Seconds(), seconds)
	return r.add("timesVirsh", "drover to virsh", median(ours).Seconds()/median(theirs).Seconds(), times)
}

func measureDrain(ctx context.Context, r *run) error {
	const guests = 6
	return r.withHosts(ctx, func(g *rig) error {
		ours, errOurs := g.boot(ctx, "drover", guests, false)
		theirs, errTheirs := g.boot(ctx, "virsh", guests, true)
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		var drains, loops []time.Duration
		for round := range r.Rounds {
			source, target := pair[round%2], pair[(round+1)%2]
			drain, err := timed(func() error { return g.drover(ctx, "drain", source) })
			err = errors.Join(err, g.arrived(ctx, target, ours...), g.drover(ctx, "uncordon", source))
			if err != nil {
				return err
			}
			var loop time.Duration
			for _, t := range theirs {
				migrate, errPrepare := g.prepareVirsh(ctx, t.name, source, target)
				took, err := timed(migrate)
				loop += took
				if errors.Join(errPrepare, err) != nil {
					return errors.Join(errPrepare, err)
				}
			}
			if err := g.arrived(ctx, target, theirs...); err != nil {
				return err
			}
			drains, loops = append(drains, drain), append(loops, loop)
			r.Log.Info("moved", "round", round+1, "drover", drain, "virsh", loop)
		}
		r.compare("drover drain", "a loop of virsh migrate", drains, loops).under(1)
		return nil
	})
}
