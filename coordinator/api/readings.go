package api

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// How long an agent may watch a guest: beside a migration that has begun, for a plan, and otherwise. An idle one takes a fifth.
const (
	glance       = 500 * time.Millisecond
	shortWatch   = time.Second
	longestWatch = 3 * time.Second
)

const (
	// answerTime is how long an agent has to answer, beyond the time for which it watches.
	answerTime   = 3 * time.Second
	probeTimeout = 2 * time.Second
	// watchedAtOnce is how many guests an agent watches at the same time.
	watchedAtOnce = 32
)

// readGuests asks a host about some of its VMs, and returns the readings by UID. A forecast can do without any, so there is no error.
func (r *router) readGuests(
	ctx context.Context, s *state.State, host string, patience time.Duration, vms ...*droverv1.VirtualMachine,
) (readings map[string]*droverv1.Reading) {
	ctx, cancel := context.WithTimeout(ctx, patience*time.Duration(1+len(vms)/watchedAtOnce)+answerTime)
	defer cancel()
	request := &nodev1.ReadGuestsRequest{Patience: durationpb.New(patience)}
	for _, vm := range vms {
		request.Guests = append(request.Guests, guestToRead(s, vm))
	}
	err := r.askAgent(s, host, "measure", func(agent nodev1.AgentServiceClient) error {
		if s.Host(host).Level() >= version.Operations {
			answer, err := agent.ReadGuests(ctx, request)
			readings = answer.GetReadings()
			return err
		}
		// An older agent knows only the dirty rate, and takes over a second for each guest.
		guest := request.GetGuests()[0]
		if len(vms) > 1 || patience < longestWatch || guest.GetStopped() {
			return nil
		}
		answer, err := agent.Measure(ctx, &nodev1.MeasureRequest{Uid: guest.GetUid()})
		if err == nil {
			written := &droverv1.Written{Within: durationpb.New(time.Second), Bytes: answer.GetDirtyBytesPerSecond()}
			readings = map[string]*droverv1.Reading{guest.GetUid(): {Written: []*droverv1.Written{written}}}
		}
		return err
	})
	if err != nil {
		r.logger.Debug("a forecast lacks its readings", "error", err)
	}
	for _, reading := range readings {
		reading.Time = timestamppb.New(time.Now().Truncate(time.Millisecond))
	}
	return readings
}

func guestToRead(s *state.State, vm *droverv1.VirtualMachine) *nodev1.GuestToRead {
	guest := &nodev1.GuestToRead{Uid: vm.GetMetadata().GetUid(), Stopped: vm.GetStatus().GetHost() == ""}
	for _, disk := range object.Written(s.Hardware(vm)) {
		isLocal := func(pool *droverv1.Pool) bool { return pool.GetLocal() && pool.GetName() == disk.GetPool() }
		if slices.ContainsFunc(vm.GetStatus().GetPools(), isLocal) {
			guest.Disks = append(guest.Disks, disk)
		}
	}
	return guest
}

// probeLink returns the bytes that the link between two hosts carries in a second, or 0 if that cannot be tested. It leaves alone a
// link that carries a migration, which the test would slow and be misled by.
func (r *router) probeLink(ctx context.Context, s *state.State, source, target string) (rate uint64) {
	for _, name := range []string{source, target} {
		if h := s.Host(name); !h.Ready() || h.Level() < version.Operations {
			return 0
		}
		for m := range s.MigrationsOn(name) {
			if !object.Ended(m) {
				return 0
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := r.askAgent(s, source, "test the link to "+target, func(agent nodev1.AgentServiceClient) error {
		answer, err := agent.ProbeLink(ctx, &nodev1.ProbeLinkRequest{Host: target, Address: s.Host(target).Status().GetAddress()})
		rate = answer.GetBytesPerSecond()
		return err
	})
	if err != nil {
		r.logger.Debug("a forecast lacks its test of the link", "error", err)
	}
	return rate
}
