package daemon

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
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// target drives the end that the guest goes to.
type target struct {
	*end
	offer    hypervisor.Offer
	incoming hypervisor.Incoming
	cookie   []byte
	copies   []*nodev1.CopiedVolume
	// needs is what the guest needs of this host. sourceLooked is set if that is fresh from the source.
	needs        *droverv1.GuestPlatform
	sourceLooked bool
	// logStart is the size that QEMU's log had before this migration's QEMU started.
	logStart int64
	// prepared is set once the source's call to prepare has been taken up.
	prepared bool
	// waiting is set from the finish until the first attempt to resume.
	waiting bool
	// lastHope is when a post-copy could last be expected to end.
	lastHope time.Time
}

func (t *target) do(ctx context.Context, action handover.Action) handover.Event {
	switch action {
	case handover.Wait:
		return t.wait(t.wanted, false)
	case handover.WaitBound:
		return t.wait(ctx, true)
	case handover.Recall:
		return t.recall(ctx)
	case handover.Check:
		return t.unlessCalledOff(t.check)
	case handover.Prepare:
		return outcome(t.receive(ctx))
	case handover.Finish:
		return outcome(t.complete(ctx))
	case handover.Pull:
		return t.pull(ctx)
	case handover.Resume:
		return t.resume(ctx)
	case handover.Discard:
		received := t.incoming != nil
		event := outcome(t.discard(ctx))
		if received && event.Outcome == handover.Done {
			event.Problem = t.qemuComplaint(t.given.GetVm().GetName(), t.logStart)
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

func (t *target) wait(ctx context.Context, bound bool) handover.Event {
	var event handover.Event
	if t.await(ctx, func() bool {
		switch {
		case t.finish.GetPostCopy():
			event, t.cookie = postCopying, t.finish.GetCookie()
		case t.finish != nil && (t.incoming != nil || t.given.GetCold()):
			event.Outcome, t.cookie = handover.FinishWanted, t.finish.GetCookie()
		case t.finish != nil || bound && (t.dismissed || t.latest.GetWriteOff() || t.latest.GetVerdict() == droverv1.Verdict_VERDICT_STAYED):
			event.Outcome = handover.Aborted
		case bound:
		case t.bind:
			event.Outcome = handover.PostCopyWanted
		case t.prepare != nil && !t.prepared:
			event.Outcome, t.prepared, t.paused = handover.PrepareWanted, true, t.prepare.GetPaused()
			t.offer, t.copies = hypervisor.Offer{XML: t.prepare.GetDomainXml(), Cookie: t.prepare.GetCookie()}, t.prepare.GetVolumes()
			t.needs, t.sourceLooked = cmp.Or(t.prepare.GetPlatform(), t.given.GetVm().GetPlatform()), t.prepare.GetPlatform() != nil
		}
		return event.Outcome != ""
	}) != nil {
		return t.aborted()
	}
	return event
}

func (t *target) recall(ctx context.Context) handover.Event {
	state, err := t.hypervisor.State(ctx, t.uid)
	if state.PostCopy {
		return postCopying
	} else if errors.Is(err, hypervisor.ErrUnavailable) {
		return outcome(err)
	}
	if relayed := t.relayedVerdict(); relayed != droverv1.Verdict_VERDICT_UNSPECIFIED {
		return verdictEvent(relayed, nil)
	}
	// libvirt calls a domain that has been finished held, and one that is still incoming not.
	if err == nil && (!state.Paused || state.Held != "") {
		return handover.Event{Outcome: handover.Moved}
	}
	event := outcome(errors.New("its journal was lost, so it cannot tell whether the guest ran here"))
	if errors.Is(err, hypervisor.ErrNoDomain) {
		t.update(func() {
			if event.Outcome = handover.Gone; t.latest.GetStray() {
				event.Outcome = handover.Moved // that it may have run is the answer that is always safe
			}
		})
	}
	return event
}

// check asks this host's own libvirt and storage, as the facts that the leader went by may be out of date.
func (t *target) check(ctx context.Context) error {
	if _, err := t.hypervisor.State(ctx, t.uid); err == nil {
		return fmt.Errorf("it already has a domain with the VM's UUID, %s", t.uid)
	} else if !errors.Is(err, hypervisor.ErrNoDomain) {
		return err
	}
	if err := t.checkPools(ctx, object.Written(t.given.GetVm().GetSpec())); err != nil {
		return err
	}
	if err := errors.Join(t.checkUndefined(ctx, t.given.GetVm()), t.withProof(ctx, storage.Pool.CheckProof), t.checkRoom()); err != nil || t.given.GetCold() {
		return err
	}
	vm := t.given.GetVm()
	facts, err := t.askFacts(ctx)
	if err = cmp.Or(err, t.certifyQEMU(ctx)); err != nil {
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

// receive is not cut short once libvirt is at work: a domain that it was still making could appear
// after Discard had looked.
func (t *target) receive(ctx context.Context) error {
	var destination hypervisor.Destination
	err := t.makeCopies(ctx)
	if err == nil && !t.given.GetCold() {
		if err = t.rehome(t.wanted); err == nil {
			destination, err = t.startQEMU(ctx)
		}
	}
	if err == nil {
		t.update(func() { t.destination = &destination })
	}
	return err
}

// startQEMU tries again without post-copy, as a probe cannot see all that may keep QEMU from userfaultfd.
func (t *target) startQEMU(ctx context.Context) (destination hypervisor.Destination, err error) {
	if domain.SetsMTU(t.offer.XML) {
		defer t.mtus.hold(t.config.Networks)()
	}
	receive := func() {
		t.logStart = t.qemuLogSize(t.given.GetVm().GetName())
		t.incoming, destination, err = t.hypervisor.Receive(ctx, t.offer, t.config.migrationAddress(), t.mode())
	}
	receive()
	if first := err; first != nil && !errors.Is(first, hypervisor.ErrUnavailable) && t.mayDropPostCopy() {
		t.dropPostCopy(fmt.Sprintf("post-copy is not used, as its QEMU did not start with that (%v); drover-agent check says what it needs of userfaultfd", first))
		if receive(); err != nil {
			t.warning = "" // post-copy was not the cause
		}
	}
	if err != nil {
		return destination, err
	}
	destination.WithoutPostCopy = t.withoutPostCopy
	return destination, t.fitPorts(ctx, t.given.GetVm())
}

func (t *target) rehome(ctx context.Context) error {
	facts, err := t.askFacts(ctx)
	if err != nil {
		return err
	}
	devices, err := domain.ReadDevices(t.offer.XML)
	if err != nil {
		return err
	}
	site, err := t.site(ctx, t.given.GetVm(), facts, &devices)
	if err != nil {
		return err
	}
	if own := t.needs.GetFirmware(); own != nil {
		site.Firmware = hazard.Firmware(own, facts.Platform, true)
	}
	t.offer.XML, err = domain.Rehome(t.offer.XML, t.given.GetVm(), site)
	return err
}

func (t *target) complete(ctx context.Context) error {
	if t.given.GetCold() {
		return nil // each volume was on disk before its call returned
	}
	cookie, err := t.incoming.Finish(ctx, t.cookie)
	if t.update(func() { t.finished = cookie }); err == nil {
		t.waiting = true
		err = t.limitMemory(ctx, t.given.GetVm())
	}
	return err
}

func (t *target) resume(ctx context.Context) handover.Event {
	var err error
	if t.staysPaused() {
		_, err = t.hypervisor.State(ctx, t.uid)
	} else if resumed := t.waiting && t.incoming.Resume(ctx) == nil; !resumed && !t.given.GetCold() {
		err = t.hypervisor.Resume(ctx, t.uid)
	}
	t.waiting = false
	t.update(func() { t.resumeTried = true })
	t.keepCopies()
	if errors.Is(err, hypervisor.ErrNoDomain) {
		return handover.Event{Outcome: handover.Gone, Problem: "its QEMU has ended"}
	}
	// On hearing of an arrival, the source would remove its disks.
	if t.given.GetCold() && t.given.GetJournalId() != t.journal.ID() {
		return handover.Event{Outcome: handover.Gone, Problem: "its journal was lost, so it cannot vouch for the copies"}
	}
	return outcome(err)
}

func (t *target) discard(ctx context.Context) error {
	if t.dropIncoming(); !t.given.GetCold() {
		if err := t.destroy(ctx, t.uid); err != nil {
			return err
		}
		t.removeSeed(t.uid)
	}
	return t.discardCopies()
}
