package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// target drives the end that the guest goes to.
type target struct {
	*end
	offer    hypervisor.Offer
	incoming hypervisor.Incoming
	cookie   []byte
}

func (t *target) do(ctx context.Context, action handover.Action) handover.Event {
	switch action {
	case handover.Wait:
		return t.wait()
	case handover.Recall:
		return t.recall(ctx)
	case handover.Check:
		return t.unlessCalledOff(t.check)
	case handover.Prepare:
		// Not cut short: a domain that libvirt was still making could appear after Discard had looked.
		return outcome(t.receive(ctx))
	case handover.Finish:
		cookie, err := t.incoming.Finish(ctx, t.cookie)
		if t.update(func() { t.finished = cookie }); err == nil {
			err = t.limitMemory(ctx, t.given.GetVm())
		}
		return outcome(err)
	case handover.Resume:
		err := t.hypervisor.Resume(ctx, t.uid)
		t.update(func() { t.resumeTried = true })
		if errors.Is(err, hypervisor.ErrNoDomain) {
			return handover.Event{Outcome: handover.Gone, Problem: "its QEMU has ended"}
		}
		return outcome(err)
	case handover.Discard:
		t.close()
		return outcome(t.destroy(ctx, t.uid))
	default:
		return outcome(fmt.Errorf("a target cannot %s", action))
	}
}

func (t *target) close() {
	if t.incoming != nil {
		t.incoming.Close()
		t.incoming = nil
	}
}

func (t *target) wait() handover.Event {
	var event handover.Event
	if t.await(t.wanted, func() bool {
		switch {
		case t.finish != nil:
			event.Outcome, t.cookie = handover.FinishWanted, t.finish.GetCookie()
		case t.prepare != nil && t.incoming == nil:
			event.Outcome, t.offer = handover.PrepareWanted, hypervisor.Offer{XML: t.prepare.GetDomainXml(), Cookie: t.prepare.GetCookie()}
		}
		return event.Outcome != ""
	}) != nil {
		return t.aborted()
	}
	return event
}

func (t *target) recall(ctx context.Context) handover.Event {
	if relayed := t.relayedVerdict(); relayed != droverv1.Verdict_VERDICT_UNSPECIFIED {
		return verdictEvent(relayed, nil)
	}
	// libvirt calls a domain that has been finished held, and one that is still incoming not.
	if state, err := t.hypervisor.State(ctx, t.uid); err == nil && (!state.Paused || state.Held != "") {
		return handover.Event{Outcome: handover.Moved}
	}
	return outcome(errors.New("its journal was lost, so it cannot tell whether the guest ran here"))
}

// check asks this host's own libvirt, as the facts that the leader went by may be out of date.
func (t *target) check(ctx context.Context) error {
	vm := t.given.GetVm()
	facts, err := t.askFacts(ctx)
	if err != nil {
		return err
	}
	if reasons := domain.CheckCPU(vm, &facts.CPU); len(reasons) > 0 {
		return errors.New(strings.Join(reasons, "; "))
	}
	if !slices.Contains(facts.MachineTypes, vm.GetMachineType()) {
		return fmt.Errorf("its QEMU lacks the guest's machine type, %s", vm.GetMachineType())
	}
	if _, err := t.hypervisor.State(ctx, t.uid); err == nil {
		return fmt.Errorf("it already has a domain with the VM's UUID, %s", t.uid)
	} else if !errors.Is(err, hypervisor.ErrNoDomain) {
		return err
	}
	if err := t.withProof(storage.Pool.CheckProof); err != nil {
		return err
	}
	site, err := t.site(vm.GetSpec(), facts)
	if err == nil {
		t.offer.XML, err = domain.Rehome(t.offer.XML, vm, site)
	}
	return err
}

func (t *target) receive(ctx context.Context) error {
	address, _, err := net.SplitHostPort(t.config.Peer.Advertise)
	if err != nil {
		return err
	}
	incoming, destination, err := t.hypervisor.Receive(ctx, t.offer, address)
	if err == nil {
		t.incoming = incoming
		t.update(func() { t.destination = &destination })
	}
	return err
}
