package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// target drives the end of a migration that the guest goes to.
type target struct {
	*end
	offer    hypervisor.Offer
	incoming hypervisor.Incoming
	cookie   []byte
	// needs is what the guest needs of this host. sourceSentNeeds is set if the source has just worked that out. Otherwise it is the
	// leader's record.
	needs           *droverv1.GuestPlatform
	sourceSentNeeds bool
	recent          recentFacts
	// logStart is the size that QEMU's log had before this migration's QEMU started.
	logStart int64
	// prepared is set once the source's call to prepare has been taken up.
	prepared bool
	// finishedPaused is set from the finish until the first attempt to resume.
	finishedPaused bool
	// lastViable is the last time at which a post-copy could still be expected to complete.
	lastViable time.Time
}

func (t *target) do(ctx context.Context, action handover.Action) handover.Event {
	switch action {
	case handover.Wait:
		t.askFactsEarly()
		return t.awaitSource(t.wanted, false)
	case handover.WaitBound:
		return t.awaitSource(ctx, true)
	case handover.Recall:
		return t.reconstruct(ctx)
	case handover.Check:
		return t.unlessCancelled(func(ctx context.Context) error {
			// A rehearsal of this move may still be clearing up its domain and its copies.
			if err := t.config.Workers.AwaitUnheld(ctx, t.uid); err != nil {
				return err
			}
			if err := t.check(ctx); err != nil || t.given.GetCold() {
				return err
			}
			// What is left of an earlier stay could be taken for the guest's TPM.
			return errors.Join(t.host.CheckPinning(t.given.GetVm()), t.host.ForgetTPM(t.given.GetVm()))
		})
	case handover.Prepare:
		return outcome(t.receive(ctx))
	case handover.Finish:
		return outcome(t.finish(ctx))
	case handover.Pull:
		return t.pull(ctx)
	case handover.Resume:
		return t.resume(ctx)
	case handover.Discard:
		received := t.incoming != nil
		event := outcome(t.discard(ctx))
		if received && event.Outcome == handover.Done {
			complaint := t.host.Logs().QEMUComplaint(t.given.GetVm().GetName(), t.logStart)
			event.Problem, t.qemuRefused = complaint.String(), complaint.About == host.TheGuest
		}
		return event
	default:
		return outcome(fmt.Errorf("a target cannot %s", action))
	}
}

func (t *target) close() {
	t.dropIncoming()
	t.dropReconnected()
}

func (t *target) dropIncoming() {
	if t.incoming != nil {
		t.incoming.Close()
		t.incoming = nil
	}
}

// awaitSource waits for the source's next call. A target that is bound to a post-copy waits even if the migration is cancelled.
func (t *target) awaitSource(ctx context.Context, bound bool) handover.Event {
	var event handover.Event
	called := func() bool {
		event = t.takeCall(bound)
		return event.Outcome != ""
	}
	if t.mu.Await(ctx, called) != nil {
		return t.aborted()
	}
	return event
}

// takeCall returns the event for a call that the source has made, or no event. The caller holds mu.
func (t *target) takeCall(bound bool) (event handover.Event) {
	sourceGaveUp := t.settleAsked || t.latest.GetWriteOff() || t.latest.GetVerdict() == droverv1.Verdict_VERDICT_STAYED
	switch {
	case t.finishCall.GetPostCopy():
		event, t.cookie = postCopying, t.finishCall.GetCookie()
	case t.finishCall != nil && (t.incoming != nil || t.given.GetCold()):
		event.Outcome, t.cookie = handover.FinishWanted, t.finishCall.GetCookie()
	case t.finishCall != nil || bound && sourceGaveUp:
		event.Outcome = handover.Aborted
	case bound:
	case t.bindAsked:
		event.Outcome = handover.PostCopyWanted
	case t.prepareCall != nil && !t.prepared:
		event.Outcome, t.prepared = handover.PrepareWanted, true
		t.takeOffer(t.prepareCall)
	}
	return event
}

func (t *target) takeOffer(call *nodev1.PrepareRequest) {
	t.paused = call.GetPaused()
	t.offer = hypervisor.Offer{XML: call.GetDomainXml(), Cookie: call.GetCookie(), Zstd: call.GetZstd()}
	t.copies = call.GetVolumes()
	t.needs = cmp.Or(call.GetPlatform(), t.given.GetVm().GetPlatform())
	t.sourceSentNeeds = call.GetPlatform() != nil
}

// reconstruct works out what became of the guest, for a target that has lost its journal.
func (t *target) reconstruct(ctx context.Context) handover.Event {
	state, err := t.hypervisor.State(ctx, t.uid)
	if state.PostCopy {
		return postCopying
	} else if errors.Is(err, hypervisor.ErrUnavailable) {
		return outcome(err)
	}
	if relayed := t.relayedVerdict(); relayed != droverv1.Verdict_VERDICT_UNSPECIFIED {
		return verdictEvent(relayed, nil)
	}
	// A paused domain is Held once it has been finished, and not while it is still incoming.
	if err == nil && (!state.Paused || state.Held) {
		return handover.Event{Outcome: handover.Moved}
	}
	event := outcome(errors.New("its journal was lost, so it cannot tell whether the guest ran here"))
	if errors.Is(err, hypervisor.ErrNoDomain) {
		event.Outcome = handover.Gone
		if t.assignment().GetStray() {
			event.Outcome = handover.Moved // no operator can settle it, and "may have run" is always a safe answer
		}
	}
	return event
}

// check asks this host's own libvirt and storage whether it can take the guest, because the facts that the leader knew may be out
// of date.
func (t *target) check(ctx context.Context) error {
	if _, err := t.hypervisor.State(ctx, t.uid); err == nil {
		return fmt.Errorf("it already has a domain with the VM's UUID, %s", t.uid)
	} else if !errors.Is(err, hypervisor.ErrNoDomain) {
		return err
	}
	if err := t.store.CheckPools(ctx, object.Written(t.given.GetVm().GetSpec())); err != nil {
		return err
	}
	err := errors.Join(t.host.CheckUndefined(ctx, t.given.GetVm()), t.withProof(ctx, storage.Pool.CheckProof), t.checkRoom())
	if err != nil || t.given.GetCold() {
		return err
	}
	vm := t.given.GetVm()
	facts, err := t.askFacts(ctx)
	if err := cmp.Or(err, t.config.Certificate.Ensure(ctx)); err != nil {
		return err
	}
	if reasons := domain.CheckCPU(vm, &facts.CPU); len(reasons) > 0 {
		return errors.New(strings.Join(reasons, "; "))
	}
	if !slices.Contains(slices.Concat(facts.MachineTypes, facts.OtherMachineTypes), vm.GetMachineType()) {
		return fmt.Errorf("its QEMU lacks the guest's machine type, %s", vm.GetMachineType())
	}
	return t.checkHazards(ctx, facts)
}

// receive creates the copies of the disks and the incoming domain. A cancellation does not interrupt libvirt here, because a
// domain that it was still creating could appear after Discard had looked for it.
func (t *target) receive(ctx context.Context) error {
	var destination hypervisor.Destination
	err := t.makeCopies(ctx)
	if err == nil {
		err = t.awaitLayers()
	}
	if err == nil && !t.given.GetCold() {
		err = t.rehome(t.wanted, t.store.Grant)
		if err == nil {
			destination, err = t.startQEMU(ctx)
		}
	}
	if err == nil {
		t.mu.Update(func() { t.destination = &destination })
	}
	return err
}

// startQEMU starts the incoming QEMU. If that fails with post-copy it tries again without, because the probe cannot see everything
// that may deny QEMU userfaultfd.
func (t *target) startQEMU(ctx context.Context) (destination hypervisor.Destination, err error) {
	if domain.SetsMTU(t.offer.XML) {
		defer t.host.FreezeMTUs()()
	}
	receive := func() {
		t.logStart = t.host.Logs().QEMULogSize(t.given.GetVm().GetName())
		t.incoming, destination, err = t.hypervisor.Receive(ctx, t.offer, t.config.Address, t.mode())
	}
	receive()
	if first := err; first != nil && !errors.Is(first, hypervisor.ErrUnavailable) && t.mayDropPostCopy() {
		t.dropPostCopy(fmt.Sprintf("post-copy is not used, as its QEMU did not start with that (%v); "+
			"drover-agent check says what it needs of userfaultfd", first))
		receive()
		if err != nil {
			t.warning = "" // post-copy was not the cause
		}
	}
	if err != nil {
		return destination, err
	}
	destination.WithoutPostCopy = t.withoutPostCopy
	return destination, t.host.SetUpPorts(ctx, t.given.GetVm())
}

// rehome replaces the source's paths and bridges in the offered XML with this host's.
func (t *target) rehome(ctx context.Context, grant storage.Granter) error {
	facts, err := t.askFacts(ctx)
	if err != nil {
		return err
	}
	devices, err := domain.ReadDevices(t.offer.XML)
	if err != nil {
		return err
	}
	if err := t.checkHeads(devices); err != nil {
		return err
	}
	site, err := t.host.IncomingSite(ctx, t.given.GetVm(), facts, &devices, grant)
	if err != nil {
		return err
	}
	if own := t.needs.GetFirmware(); own != nil {
		site.Firmware = hazard.Firmware(own, facts.Platform, true)
	}
	t.offer.XML, err = domain.Rehome(t.offer.XML, t.given.GetVm(), site)
	return err
}

// finish completes the incoming domain, and leaves it paused.
func (t *target) finish(ctx context.Context) error {
	if t.given.GetCold() {
		return nil // each volume was synced before WriteVolume returned
	}
	t.expectGuest()
	cookie, err := t.incoming.Finish(ctx, t.cookie)
	t.mu.Update(func() { t.finishCookie = cookie })
	if err == nil {
		t.finishedPaused = true
		err = t.host.LimitMemory(ctx, t.given.GetVm())
	}
	return err
}

func (t *target) resume(ctx context.Context) handover.Event {
	var err error
	if t.staysPaused() {
		_, err = t.hypervisor.State(ctx, t.uid)
	} else if resumed := t.finishedPaused && t.incoming.Resume(ctx) == nil; !resumed && !t.given.GetCold() {
		err = t.hypervisor.Resume(ctx, t.uid)
	}
	t.finishedPaused = false
	t.mu.Update(func() { t.resumeTried = true })
	t.config.Watches.Begin(ctx, t.given.GetId())
	t.keepCopies(ctx)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return handover.Event{Outcome: handover.Gone, Problem: "its QEMU has ended"}
	}
	// If this were reported as an arrival, the source would remove its disks.
	if t.given.GetCold() && t.journalLost() {
		return handover.Event{Outcome: handover.Gone, Problem: "its journal was lost, so it cannot vouch for the copies"}
	}
	return outcome(err)
}

func (t *target) discard(ctx context.Context) error {
	t.dropIncoming()
	if !t.given.GetCold() {
		if err := hypervisor.EnsureGone(ctx, t.hypervisor, t.uid); err != nil {
			return err
		}
		t.store.RemoveSeed(t.uid)
		if err := t.host.ForgetTPM(t.given.GetVm()); err != nil {
			t.logger.Warn("cannot remove this host's copy of the guest's TPM", "error", err)
		}
	}
	return t.discardCopies()
}
