package session

import (
	"context"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	heartbeatInterval = 4 * time.Second
	// Heartbeats are sent when the clock shows a multiple of heartbeatGrid. Those of a fleet then arrive in batches,
	// which saves the leader most of its wake-ups.
	heartbeatGrid = 100 * time.Millisecond
	// switchOverPatience is the longest that a report is held back for a switch-over.
	switchOverPatience = 200 * time.Millisecond
)

// sendReports sends whatever has changed, and heartbeats in between. It returns if sending fails, and Recv then gives the reason.
func (s *Session) sendReports(ctx context.Context, stream nodev1.SessionService_ConnectClient) {
	heartbeat := time.NewTimer(untilHeartbeat())
	defer heartbeat.Stop()
	last := new(nodev1.ConnectRequest)
	var lastLoad *nodev1.LoadSample
	for {
		s.awaitSwitchOvers(ctx)
		changed := s.config.Changed.Next()
		now := s.snapshot()
		message := news(last, now)
		if message.GetReport() != nil {
			message.Lease = s.config.Watchdog.Ask() // the answer says whether the report has changed what the watchdog should do
		}
		if message != nil && stream.Send(message) != nil {
			return
		}
		last = &nodev1.ConnectRequest{Report: now.GetReport(), Progress: now.GetProgress(), Work: now.GetWork(), RollCall: now.GetRollCall()}
		for quiet := true; quiet; {
			select {
			case <-changed:
				quiet = false
			case <-heartbeat.C:
				heartbeat.Reset(untilHeartbeat())
				s.CheckAlive()
				beat := s.heartbeat()
				if load := s.config.Meter.Sample(); load != lastLoad {
					beat.Load, lastLoad = load, load
				}
				if stream.Send(beat) != nil {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func (s *Session) heartbeat() *nodev1.ConnectRequest {
	return &nodev1.ConnectRequest{Progress: s.config.Migrations.Progress(), Work: s.config.Workers.Progress(), Lease: s.config.Watchdog.Ask()}
}

// news returns the smallest message that takes the leader from last to now, or nil if nothing has changed.
func news(last, now *nodev1.ConnectRequest) *nodev1.ConnectRequest {
	switch {
	case now.GetCpuCatalog() != nil || !object.Same(now.GetReport(), last.GetReport()):
		return now
	case now.GetRollCall() != last.GetRollCall() || !maps.Equal(now.GetProgress(), last.GetProgress()),
		!maps.Equal(now.GetWork(), last.GetWork()):
		return &nodev1.ConnectRequest{Progress: now.GetProgress(), Work: now.GetWork(), RollCall: now.GetRollCall()}
	default:
		return nil
	}
}

// CheckAlive takes each lock that a report needs, and so never returns in an agent that has deadlocked.
// Such an agent must fall silent, to the leader and to systemd's watchdog.
func (s *Session) CheckAlive() {
	s.Connected()
	s.config.Host.Status()
	s.config.Workers.Count()
	s.config.Migrations.UnderWay()
}

func untilHeartbeat() time.Duration {
	return heartbeatInterval - time.Duration(time.Now().UnixNano())%heartbeatGrid
}

// awaitSwitchOvers holds a report back while a guest is paused for its switch-over. The leader would answer with new
// assignments, which both ends journal, and the hand-over's own writes to the journal would have to wait for that.
func (s *Session) awaitSwitchOvers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, switchOverPatience)
	defer cancel()
	s.config.Migrations.AwaitSwitchOvers(ctx)
}

// snapshot returns everything that the agent knows, with the CPU catalog if the leader has asked for it.
func (s *Session) snapshot() *nodev1.ConnectRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		status, facts := s.config.Host.Status()
		report, rollCall := s.config.Workers.Report()
		// If libvirt came or went in between, a ready host could be reported without its strays.
		if again, _ := s.config.Host.Status(); again != status {
			continue
		}
		// The hand-overs are read after the VMs, so a domain that has left is never reported without its hand-over's last stage.
		report.Handovers = s.config.Migrations.Statuses()
		report.Watches = s.config.Watches.Results()
		report.Rehearsals = s.config.Rehearsals.Results()
		report.Host, report.Epoch = status, s.epoch
		if own := s.config.Watchdog.Status(); s.stopping || own != nil {
			report.Host = proto.CloneOf(status)
			report.Host.AgentStopped, report.Host.Watchdog = s.stopping, own
		}
		message := &nodev1.ConnectRequest{
			Report: report, Progress: s.config.Migrations.Progress(), Work: s.config.Workers.Progress(), RollCall: rollCall,
		}
		if id := status.GetCpuCatalog(); id != "" && id == s.wantedCatalog {
			message.CpuCatalog = facts.CPU.Catalog.Proto()
			s.wantedCatalog = ""
		}
		return message
	}
}
