package inprocess_test

import (
	"slices"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// faultPoints are where a fault may wait for an agent. A moment chosen by the clock would almost never fall between two steps.
var faultPoints = func() []inprocess.Point {
	points := slices.Concat(bootPoints, []inprocess.Point{
		inprocess.BeforePause, inprocess.AfterPause, inprocess.BeforeReboot, inprocess.AfterReboot,
		inprocess.BeforeRecording(handover.Pulling), inprocess.Before(handover.Pull), inprocess.Before(handover.Keep),
	})
	for _, at := range slices.Concat(preCopySteps, preCopySteps, postCopySteps, rehearsalSteps) {
		points = append(points, at.point)
	}
	return points
}()

// strike returns a fault that hits a host, at once or when some agent next reaches a point.
func (s *storm) strike(prepare func(victim *host) func()) func() {
	return func() {
		victim := pick(s, s.Hosts)
		s.disturb(victim)
		fault := prepare(victim)
		switch n := s.random.IntN(100); {
		case n < 30:
			fault()
		case n < 80:
			victim.At(pick(s, faultPoints), fault)
		default:
			pick(s, s.Hosts).At(pick(s, faultPoints), fault)
		}
	}
}

func (s *storm) faults() []func() {
	return []func(){
		s.strike(func(h *host) func() { return h.KillAgent }),
		s.strike(func(h *host) func() { return h.KillLibvirt }),
		s.strike(func(h *host) func() { return h.PowerOff }),
		s.strike(func(h *host) func() { return func() { s.Isolate(h.Name) } }),
		s.strike(func(h *host) func() {
			if s.chance(30) {
				return h.LoseJournal
			}
			return h.KillAgent
		}),
		s.strike(func(h *host) func() {
			g := pick(s, s.guests)
			return func() { g.KillQEMU(h) }
		}),
		s.strike(func(h *host) func() {
			peer := s.HostOtherThan(h, pick(s, s.Hosts))
			return func() { s.Cut(h.Name, peer.Name) }
		}),
		s.strike(func(h *host) func() {
			return func() {
				for _, coordinator := range s.Coordinators {
					s.Cut(h.Name, coordinator.Name)
				}
			}
		}),
		s.strike(func(h *host) func() {
			peer, delay := s.HostOtherThan(h, pick(s, s.Hosts)), time.Duration(s.random.Int64N(int64(4*time.Second)))
			return func() { s.Slow(h.Name, peer.Name, delay) }
		}),
		s.strike(func(*host) func() {
			s.disturb(s.Hosts...)
			return pick(s, s.Coordinators).Kill
		}),
		s.strike(func(*host) func() {
			s.disturb(s.Hosts...)
			coordinator := pick(s, s.Coordinators)
			return func() { s.Isolate(coordinator.Name) }
		}),
		func() { pick(s, s.Hosts).SetFenceDevice(inprocess.DeviceFails) },
		s.saveOrRestore,
	}
}

// disturb is called before a host may fall silent. A roll call cannot find a guest that virsh has put on such a host,
// so there QEMU's lock is the documented last defence.
func (s *storm) disturb(hosts ...*host) {
	for _, h := range hosts {
		s.disturbed[h] = true
	}
	for _, g := range s.guests {
		if slices.Contains(hosts, g.movedTo) {
			g.RelyOnImageLock()
		}
	}
}

func (s *storm) saveOrRestore() {
	if len(s.snapshots) > 0 && s.chance(50) {
		s.disturb(s.Hosts...)
		s.restored = true
		_ = s.Restore(s.briefly(), pick(s, s.snapshots)) // it may or may not have happened
	} else if file, err := s.Admin.Save(s.briefly()); err == nil {
		s.Tell("a snapshot is saved")
		s.snapshots = append(s.snapshots, file)
	}
}

func (s *storm) interference() []func() {
	toGuest := func(act func(*guest, *droverv1.VirtualMachineStatus)) func() {
		return func() {
			g := pick(s, s.guests)
			status, h := s.stored(g).GetStatus(), g.RunsOn()
			if h != nil && status.GetHost() == h.Name && status.GetStartTime() != nil && s.isLeftAlone(g) {
				act(g, status)
			}
		}
	}
	return []func(){
		toGuest(func(g *guest, _ *droverv1.VirtualMachineStatus) {
			if to := pick(s, s.Hosts); !g.local && g.VirshMigrate(to) {
				s.noteMove(g, to)
			}
		}),
		toGuest(func(g *guest, status *droverv1.VirtualMachineStatus) {
			g.image, g.savedAt = g.VirshSave(), status.GetHostGeneration()
		}),
		toGuest(func(g *guest, _ *droverv1.VirtualMachineStatus) { g.VirshSuspend() }),
		func() { pick(s, s.guests).SetHung(true) },
	}
}

// isLeftAlone reports whether a guest is known to be in no hand-over.
func (s *storm) isLeftAlone(g *guest) bool {
	status, errStatus := s.Admin.Cluster.GetStatus(s.briefly(), new(droverv1.GetStatusRequest))
	migrations, err := client.All[*droverv1.Migration](s.briefly(), s.Admin)
	return errStatus == nil && err == nil && status.GetRestoration() == nil &&
		!slices.ContainsFunc(migrations, func(m *droverv1.Migration) bool {
			return m.GetSpec().GetVm() == g.Name && (!object.Ended(m) || m.GetStatus().GetSourceOpen() || m.GetStatus().GetTargetOpen())
		})
}

func (s *storm) noteMove(g *guest, to *host) {
	g.movedTo, g.image = to, nil
	if s.disturbed[to] {
		g.RelyOnImageLock()
	}
}

func (s *storm) repair() {
	switch n := s.random.IntN(100); {
	case n < 25:
		s.undo(pick(s, s.guests))
	case n < 40:
		s.followRunbook()
	case n < 55:
		s.Heal()
	case n < 70:
		pick(s, s.Hosts).PowerOn()
	default:
		s.Repair()
	}
}

// undo has whoever interfered with a guest finish. A saved guest is restored only if the cluster still waits for it.
func (s *storm) undo(g *guest) {
	g.SetHung(false)
	if !s.isLeftAlone(g) {
		return
	}
	if s.chance(50) {
		g.VirshResume()
	}
	if g.image == nil {
		return
	}
	stored, to := s.stored(g), pick(s, s.Hosts)
	if g.local {
		to = s.Host(stored.GetStatus().GetHost())
	}
	switch status := stored.GetStatus(); {
	case status.GetHost() == "" || status.GetHostGeneration() != g.savedAt || len(g.Copies()) > 0:
		g.image = nil
	case g.VirshRestore(g.image, to):
		s.noteMove(g, to)
	}
}

// settle ends the faults. An operator then follows the runbook, and the cluster has to come to rest.
func (s *storm) settle() {
	s.Tell("the faults stop")
	for _, h := range s.Hosts {
		h.Disarm()
		h.SetFenceDevice(inprocess.DeviceWorks)
	}
	calmSince := time.Now()
	s.AwaitRest(s.Repair, s.followRunbook, func() {
		for _, g := range s.guests {
			s.undo(g)
			// By now, what has not settled by itself will not.
			if time.Since(calmSince) > 2*time.Minute {
				s.tidy(g)
			}
		}
	})
}

// followRunbook does what the cluster asks of a person. What it vouches for is true.
func (s *storm) followRunbook() {
	migrations, _ := client.All[*droverv1.Migration](s.briefly(), s.Admin) // an error leaves the list empty
	for _, m := range migrations {
		if status := m.GetStatus(); status.GetPhase() == unresolved && status.GetTargetCannotTell() {
			on := status.GetTarget()
			if h := s.VM(m.GetSpec().GetVm()).Holder(); h != nil && h.Name == status.GetSource() {
				on = h.Name
			}
			s.Tell("the operator resolves %s on %s", m.GetMetadata().GetName(), on)
			_, _ = s.Admin.Migrations.Resolve(s.briefly(), &droverv1.ResolveRequest{Migration: m.GetMetadata().GetName(), Host: on})
		}
	}
	if s.restored {
		_ = s.Confirm(s.briefly()) // it is refused until every host has answered
	}
}

// tidy gives up a guest that has left and is nowhere, and ends the domains that nothing will claim.
func (s *storm) tidy(g *guest) {
	stored := s.stored(g)
	if object.Departure(stored) != nil && g.image == nil && g.Holder() == nil {
		_ = g.Stop(s.briefly()) // it is asked again if that fails
	}
	for _, c := range g.Copies() {
		// A restore can forget a boot that was under way and, with a lost journal, a hand-over.
		neverRan := c.Memory.Runs == 0 && c.Whole
		forgotten := s.restored && (!c.Running || !c.Whole) && (neverRan || s.AnyJournalLost())
		if forgotten || stored == nil && g.movedTo != nil {
			g.KillQEMU(s.Host(c.Host))
		}
	}
}
