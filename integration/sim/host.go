package sim

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// noWait is a context that has already ended, so that the model never waits.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// host is a machine. Its journal and disks outlast its agent and its boots.
type host struct {
	*world
	name     string
	libvirt  *model.Host
	on, down bool
	boots    int
	journal  journal
	// disks has the local volumes, by the VM's UID. The value is the migration that is still copying it, or "".
	disks map[string]string
	agent *agent
	// clock is that of the host's kernel, and watchdog the device of its present boot.
	clock    clock
	watchdog *model.Watchdog
}

type journal struct {
	id        string
	position  *nodev1.Position
	boots     map[string]uint64
	handovers []*record
}

type record struct {
	given  *nodev1.Handover
	status *nodev1.HandoverStatus
}

// agent is what a real agent keeps in memory.
type agent struct {
	stream    *stream
	connected bool
	workers   []*worker
	ends      []*end
	// served are the peers' calls that have arrived, and have not been answered.
	served    []*call
	survey    *nodev1.SurveyOrder
	inventory *nodev1.Inventory
	feeder    feeder
	// A frozen agent does nothing, and one that is stopping waits to disarm its watchdog.
	frozen, stopping bool
}

func newHost(w *world, fleet *model.Fleet, name string) *host {
	h := &host{world: w, name: name, libvirt: fleet.Add(name, nil), disks: map[string]string{}}
	h.newJournal()
	return h
}

func (h *host) newJournal() {
	h.journal = journal{id: fmt.Sprint(h.random.Uint32()), boots: map[string]uint64{}}
}

func (h *host) powerOn() {
	h.on, h.boots = true, h.boots+1
	h.tell("%s boots", h.name)
	h.clock, h.watchdog = h.newClock(), &model.Watchdog{Now: h.newClock().now}
	h.setDown(false)
	h.startAgent()
}

func (h *host) powerOff() {
	if h.on {
		h.tell("%s loses its power", h.name)
		h.excuseAll()
		h.killAgent()
		h.libvirt.Kill()
		h.on = false
	}
}

func (h *host) setDown(down bool) {
	h.down = down
	if down && h.agent != nil {
		h.agent.inventory = nil
		for _, w := range h.agent.workers {
			w.seen = nil
		}
	}
	h.libvirt.SetDown(down)
}

func (h *host) startAgent() {
	h.agent = new(agent)
	h.startKeeper()
	for _, r := range h.journal.handovers {
		h.startEnd(r.given, r.status)
	}
}

func (h *host) killAgent() {
	if h.agent != nil {
		h.agent.feeder.Die()
	}
	h.agent = nil
	h.libvirt.Disconnect()
}

func (h *host) stream() *stream {
	if h.agent == nil {
		return nil
	}
	return h.agent.stream
}

// hangUp ends the leader's side of the stream.
func (h *host) hangUp() {
	if s := h.stream(); s != nil {
		s.ended = true
	}
}

// pump copies memory. A guest that may use post-copy stands for a busy one, so its pre-copy seldom finishes.
func (h *host) pump() {
	if h.agent != nil && slices.ContainsFunc(h.agent.ends, func(e *end) bool {
		return e.performed != nil && e.given.GetSettings().GetAllowPostCopy() && !e.switched
	}) && h.chance(95) {
		return
	}
	h.libvirt.Pump(func(peer string) bool { return !h.cut[link(h.name, peer)] })
}

// exchange does one thing to the stream: opens it, writes or reads at either end, or notices that it has ended.
func (h *host) exchange() {
	a, s, reachable := h.agent, h.stream(), !h.cut[link(h.name, controlPlane)]
	switch {
	case a == nil || a.frozen:
	case s == nil:
		if h.leading && reachable {
			a.stream = new(stream)
		}
	case s.ended && (len(s.down)+len(s.leases) == 0 || h.chance(30)):
		a.stream, a.connected = nil, false
	case !reachable:
	case len(s.leases) > 0 && h.chance(60):
		h.takeLease(s)
	case len(s.down) > 0 && h.chance(60):
		next := s.down[0]
		if h.calm || h.chance(95) { // otherwise it is delivered again
			s.down = s.down[1:]
		}
		h.accept(next)
	case len(s.up) > 0 && !s.ended && h.chance(60):
		s.latest, s.up = s.up[0], s.up[1:]
		h.readReport(h, s)
	default:
		if next := h.report(); !proto.Equal(next, s.reported) {
			s.reported, s.up = next, append(s.up, next)
		}
	}
}

func (h *host) report() *nodev1.Report {
	status := &droverv1.HostStatus{
		Phase: droverv1.HostPhase_HOST_PHASE_NOT_READY, Message: "libvirt is down", JournalId: h.journal.id, BootId: fmt.Sprint(h.boots),
	}
	if !h.down {
		status.Phase = droverv1.HostPhase_HOST_PHASE_READY
		status.Message = ""
		status.AgentVersion = "sim"
		status.Uuid = h.name
		status.Address = h.name
		status.Allocatable = &droverv1.Resources{Cpu: "16", Memory: "3Gi"}
		status.MachineTypes = []string{"pc-q35-7.2"}
		status.Cpu = &droverv1.CPU{Architecture: "x86_64", Vendor: "Intel", Model: "Nehalem", Features: []string{"sse4.2"}}
		status.Pools = []*droverv1.Pool{h.pool(localPool), h.pool(sharedPool)}
		status.Level = uint32(version.CurrentLevel())
	}
	status.Watchdog = h.agent.feeder.Status()
	report := &nodev1.Report{Host: status, Epoch: h.journal.position.GetEpoch(), Inventory: h.agent.inventory}
	for _, w := range h.agent.workers {
		if w.seen != nil {
			report.Vms = append(report.Vms, w.seen)
		}
	}
	for _, e := range h.agent.ends {
		report.Handovers = append(report.Handovers, e.status(e.Stage))
	}
	return report
}

const localPool, sharedPool = "local", "shared"

func (h *host) pool(name string) *droverv1.Pool {
	if name == localPool {
		return &droverv1.Pool{Name: name, Id: h.name, Local: true}
	}
	return &droverv1.Pool{Name: name, Id: name}
}

func (h *host) accept(assignments *nodev1.Assignments) {
	a, at, to := h.agent, h.journal.position, assignments.GetPosition()
	if to.GetEpoch() < at.GetEpoch() || to.GetEpoch() == at.GetEpoch() && to.GetRevision() < at.GetRevision() {
		a.stream, a.connected = nil, false
		return
	}
	if to.GetEpoch() != at.GetEpoch() || assignments.GetSurvey() == nil {
		a.inventory = nil
	}
	h.journal.position = to
	a.connected = true
	a.survey = assignments.GetSurvey()
	for _, word := range slices.Concat(a.survey.GetStrays(), assignments.GetHandovers()) {
		if e := h.end(word.GetId()); e != nil {
			e.follow(word)
		} else if !word.GetStray() && !word.GetClosed() {
			h.startEnd(word, new(nodev1.HandoverStatus))
		}
	}
	if a.survey != nil {
		return
	}
	a.ends = slices.DeleteFunc(a.ends, func(e *end) bool {
		id := e.given.GetId()
		if !handover.Over(e.Stage) ||
			slices.ContainsFunc(assignments.GetHandovers(), func(listed *nodev1.Handover) bool { return listed.GetId() == id }) {
			return false
		}
		h.journal.handovers = slices.DeleteFunc(h.journal.handovers, func(r *record) bool { return r.given.GetId() == id })
		return true
	})
	h.assignWorkers(assignments.GetVms())
}

// work has one of the agent's goroutines take a step.
func (h *host) work() {
	a := h.agent
	if a == nil || a.frozen {
		return
	}
	h.serve()
	open := slices.DeleteFunc(slices.Clone(a.ends), func(e *end) bool { return e.Next == handover.Stop })
	switch {
	case len(open) > 0 && h.chance(70):
		pick(h.world, open).step()
	case h.down:
	case a.survey != nil && h.chance(50):
		h.answerSurvey()
	case len(a.workers) > 0:
		pick(h.world, a.workers).step()
	}
}

func (h *host) handingOver(uid string) bool {
	return slices.ContainsFunc(h.agent.ends, func(e *end) bool { return e.uid == uid && !handover.Over(e.Stage) })
}
