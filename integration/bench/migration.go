package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/integration/lab"
)

// mover is one way to move a guest, and its samples.
type mover struct {
	name  string
	guest realGuest
	// move wraps the command that is to be timed in measure.
	move       func(source, target string, measure func(command func() error) error) error
	took, down []time.Duration
}

func (g *rig) byDrover(ctx context.Context, t realGuest) *mover {
	return &mover{name: "drover", guest: t, move: func(_, target string, measure func(func() error) error) error {
		return measure(func() error { return g.drover(ctx, "migrate", t.name, "--to", target) })
	}}
}

// byTunedVirsh has all of Drover's flags and files.
func (g *rig) byTunedVirsh(ctx context.Context, t realGuest) *mover {
	return &mover{name: "tuned virsh", guest: t, move: func(source, target string, measure func(func() error) error) error {
		migrate, err := g.prepareVirsh(ctx, t.name, source, target)
		if err != nil {
			return err
		}
		return measure(migrate)
	}}
}

// byPlainVirsh has libvirt's defaults, and only the files that its manual tells an operator to make.
func (g *rig) byPlainVirsh(ctx context.Context, t realGuest) *mover {
	return &mover{name: "plain virsh", guest: t, move: func(source, target string, measure func(func() error) error) error {
		migrate, err := g.virshMigrate(ctx, t.name, source, target)
		if err != nil {
			return err
		}
		params, _ := host.TLSDir(g.lab.QEMUTLSDir(target)).DHParams()
		if err := os.Rename(params, params+".aside"); err != nil {
			return err
		}
		return errors.Join(measure(migrate), os.Rename(params+".aside", params))
	}}
}

// takeTurns has each mover move its guest once in every round. Each round begins with another mover.
func (g *rig) takeTurns(ctx context.Context, movers ...*mover) error {
	for round := range g.Rounds {
		source, target := pair[round%2], pair[(round+1)%2]
		for i := range movers {
			m := movers[(round+i)%len(movers)]
			var took, down time.Duration
			err := m.move(source, target, func(command func() error) (err error) {
				down, err = m.guest.Outage(ctx, func() (err error) { took, err = timed(command); return err })
				return err
			})
			if err == nil {
				err = g.arrived(ctx, target, m.guest)
			}
			if err != nil {
				return err
			}
			m.took, m.down = append(m.took, took), append(m.down, down)
			g.Log.Info("moved", "round", round+1, "by", m.name, "took", took, "down", down)
		}
	}
	return nil
}

// addRatio reports a peer's median time, and Drover's as a multiple of it.
func (r *run) addRatio(key, label string, ours, theirs *mover) *Figure {
	r.add(key+"Seconds", label, median(theirs.took).Seconds(), seconds)
	return r.add(key+"Ratio", "  drover to that", median(ours.took).Seconds()/median(theirs.took).Seconds(), times)
}

// addExtraDowntime reports a peer's median downtime, and how much longer Drover's is.
func (r *run) addExtraDowntime(key, label string, ours, theirs *mover) *Figure {
	r.add(key+"DowntimeMilliseconds", label, inMilliseconds(median(theirs.down)), milliseconds)
	extra := median(ours.down) - median(theirs.down)
	return r.add(key+"ExtraDowntimeMilliseconds", "  drover's is longer by", inMilliseconds(extra), milliseconds)
}

func measureIdleMove(ctx context.Context, r *run) error {
	return r.withHosts(ctx, func(g *rig) error {
		ours, errOurs := g.boot(ctx, "drover", 1, false)
		theirs, errTheirs := g.boot(ctx, "virsh", 2, true)
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		drover, plain, tuned := g.byDrover(ctx, ours[0]), g.byPlainVirsh(ctx, theirs[0]), g.byTunedVirsh(ctx, theirs[1])
		if err := g.takeTurns(ctx, drover, plain, tuned); err != nil {
			return err
		}
		r.add("seconds", "drover migrate, median", median(drover.took).Seconds(), seconds)
		r.addRatio("plainVirsh", "virsh migrate --live --tls", drover, plain).atMost(0.85)
		r.addRatio("tunedVirsh", "virsh with Drover's flags and files", drover, tuned).atMost(1.05)
		r.add("downtimeMilliseconds", "the guest's silence under drover, median", inMilliseconds(median(drover.down)), milliseconds)
		r.addExtraDowntime("plainVirsh", "under plain virsh", drover, plain).atMost(0)
		r.addExtraDowntime("tunedVirsh", "under tuned virsh", drover, tuned).atMost(10)
		return nil
	})
}

func measureFreedMove(ctx context.Context, r *run) error {
	const memory, used = "2Gi", 1536 << 20
	// Linux reports a sixteenth of its free memory every two seconds.
	const reportingTime = 45 * time.Second
	return r.withHosts(ctx, func(g *rig) error {
		ours, errOurs := g.boot(ctx, "drover", 1, false, lab.WithMemory(memory))
		theirs, errTheirs := g.boot(ctx, "virsh", 1, true, lab.WithMemory(memory))
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		if err := g.rebootWithPlainBalloon(ctx, &theirs[0]); err != nil {
			return err
		}
		err := errors.Join(ours[0].Churn(ctx, used), theirs[0].Churn(ctx, used), g.lab.LimitLink(ctx, lab.Gigabit), sleep(ctx, reportingTime))
		if err != nil {
			return err
		}
		drover, virsh := g.byDrover(ctx, ours[0]), g.byTunedVirsh(ctx, theirs[0])
		if err := g.takeTurns(ctx, drover, virsh); err != nil {
			return err
		}
		r.add("seconds", "drover migrate, median", median(drover.took).Seconds(), seconds)
		r.addRatio("virsh", "virsh, with virt-install's balloon", drover, virsh).atMost(0.5)
		r.add("downtimeMilliseconds", "the guest's silence under drover, median", inMilliseconds(median(drover.down)), milliseconds)
		r.addExtraDowntime("virsh", "under virsh", drover, virsh)
		return nil
	})
}

// rebootWithPlainBalloon gives a released guest on the first host the balloon that virt-install defines, which has no options.
func (g *rig) rebootWithPlainBalloon(ctx context.Context, t *realGuest) error {
	definition, err := g.lab.Output(ctx, pair[0], "virsh", "dumpxml", "--inactive", t.name)
	if err != nil {
		return err
	}
	var d libvirtxml.Domain
	if err := d.Unmarshal(definition); err != nil {
		return fmt.Errorf("read the definition of %s: %w", t.name, err)
	}
	d.Devices.MemBalloon = &libvirtxml.DomainMemBalloon{Model: "virtio"}
	definition, err = d.Marshal()
	if err != nil {
		return err
	}
	file := filepath.Join(g.dir, t.name+".xml")
	if err := os.WriteFile(file, []byte(definition), 0o600); err != nil {
		return err
	}
	for _, command := range [][]string{{"destroy", t.name}, {"define", file}, {"start", t.name}} {
		if err := g.virsh(ctx, pair[0], command...); err != nil {
			return err
		}
	}
	t.boot, err = t.Wait(ctx)
	return err
}
