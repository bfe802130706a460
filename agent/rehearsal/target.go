package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Target implements the calls of PeerService that the source of a rehearsal makes.
type Target struct{ set *Rehearsals }

// Target returns the handlers for the calls of sources.
func (rs *Rehearsals) Target() *Target { return &Target{rs} }

// find returns the target's end of a rehearsal, if the caller is its source. It waits for the assignment, which the source may have
// received first.
func (t *Target) find(ctx context.Context, rehearsal string) (*end, error) {
	caller, err := pki.Caller(ctx)
	if err != nil {
		return nil, err
	}
	id, err := uuid.Parse(rehearsal)
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%q is not the ID of a rehearsal", rehearsal)
	}
	var e *end
	assigned := func() bool {
		e = t.set.ends[id]
		return e != nil
	}
	if err := t.set.mu.Await(ctx, assigned); err != nil {
		return nil, err
	}
	if e.move.GetRole() != nodev1.Role_ROLE_TARGET || e.move.GetPeer() != caller.Name {
		return nil, apierror.New(apierror.Forbidden, "%s is not the source of a rehearsal %s to this host", caller, id)
	}
	return e, nil
}

// inconclusive is the error of a call that could not find out anything.
func inconclusive(err error) error {
	return apierror.New(apierror.WrongPhase, "%s", apierror.Message(err))
}

// TryPrepare prepares for the real guest, and gives that up again.
func (t *Target) TryPrepare(ctx context.Context, request *nodev1.TryPrepareRequest) (*nodev1.TryPrepareResponse, error) {
	e, err := t.find(ctx, request.GetPrepare().GetId())
	if err != nil {
		return nil, err
	} else if e.order.GetCanaryOnly() {
		return nil, apierror.New(apierror.Forbidden, "the rehearsal %s has only a canary", e.id)
	}
	notBegun := t.set.work(e, func() {
		// Preparing is not cut short, because a domain that libvirt was still creating could appear after the clean-up.
		err = e.Migrations.Trial(e.wanted, e.move).Prepare(e.running, request.GetPrepare(), func(xml string, copies []string) (string, error) {
			return domain.ForRehearsal(xml, e.id, copies, e.Store.Scratch(e.id).Copy)
		})
		e.reached(Prepared)
	})
	_, isFailure := errors.AsType[failure](blame(droverv1.Fault_FAULT_GUEST, "", err))
	switch err := cmp.Or(notBegun, err); {
	case err == nil:
		return new(nodev1.TryPrepareResponse), nil
	case isFailure && !errors.Is(err, storage.ErrNotGranted) && e.wanted.Err() == nil:
		return &nodev1.TryPrepareResponse{Refusal: apierror.Message(err)}, nil
	default:
		return nil, inconclusive(cmp.Or(context.Cause(e.wanted), err))
	}
}

// ReceiveCanary takes a canary, watches it, and destroys it.
func (t *Target) ReceiveCanary(stream nodev1.PeerService_ReceiveCanaryServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	e, err := t.find(stream.Context(), first.GetPrepare().GetId())
	if err != nil {
		return err
	}
	answer := new(nodev1.ReceiveCanaryResponse)
	notBegun := t.set.work(e, func() { answer.Finishing, err = e.receiveCanary(first.GetPrepare(), stream) })
	if failed, isFailure := errors.AsType[failure](err); isFailure && e.wanted.Err() == nil {
		answer.Fault, answer.Message = failed.fault, failed.message
	} else if err := cmp.Or(notBegun, err); err != nil {
		return inconclusive(cmp.Or(context.Cause(e.wanted), err))
	}
	return stream.Send(answer)
}

// receiveCanary does everything but send the last answer. It returns how long the canary stayed paused here.
func (e *end) receiveCanary(call *nodev1.PrepareRequest, stream nodev1.PeerService_ReceiveCanaryServer) (*durationpb.Duration, error) {
	here := e.Host.Name()
	facts, err := e.Host.AskFacts(e.wanted)
	if err != nil {
		return nil, err
	}
	if err := e.Certificate.Ensure(e.wanted); err != nil {
		return nil, blame(droverv1.Fault_FAULT_LINK, here+" cannot receive a canary", err)
	}
	var firmware *droverv1.FirmwareImage
	if own := call.GetPlatform().GetFirmware(); own != nil {
		firmware = hazard.Firmware(own, facts.Platform, true)
	}
	c, err := e.defineCanary(call.GetDomainXml(), firmware)
	if err != nil {
		return nil, err
	}
	mode := canaryMode(e.Migrations.Trial(e.wanted, e.move).Mode(), c)
	offer := hypervisor.Offer{XML: c.XML, Cookie: call.GetCookie(), Zstd: call.GetZstd()}
	incoming, to, err := e.Hypervisor.Receive(e.running, offer, e.Address, mode)
	if err != nil {
		return nil, blame(droverv1.Fault_FAULT_HOSTS, here+" cannot start a QEMU for a canary", err)
	}
	defer incoming.Close()
	e.reached(CanaryAwaited)
	prepared := &nodev1.PrepareResponse{Uri: to.URI, Cookie: to.Cookie, Zstd: to.Zstd}
	if err := stream.Send(&nodev1.ReceiveCanaryResponse{Prepared: prepared}); err != nil {
		return nil, err
	}
	sent, err := e.awaitRound(stream)
	if err != nil {
		return nil, err
	} else if sent.GetError() != "" {
		return nil, e.whyNotArrived(c, droverv1.Fault_FAULT_LINK, errors.New(sent.GetError()))
	}

	began := time.Now()
	if _, err := incoming.Finish(e.wanted, sent.GetCookie()); err != nil {
		return nil, e.whyNotArrived(c, droverv1.Fault_FAULT_HOSTS, err)
	}
	if err := incoming.Resume(e.wanted); err != nil {
		return nil, e.whyNotArrived(c, droverv1.Fault_FAULT_HOSTS, err)
	}
	finishing := time.Since(began)
	e.reached(CanaryFinished)
	err = c.watch(e.wanted, sent.GetBeating())
	if complaint := e.Host.Logs().QEMUComplaint(c.name, 0); err != nil && complaint.About == host.TheGuest {
		err = errors.New(complaint.String())
	}
	return durationpb.New(finishing), blame(droverv1.Fault_FAULT_STACKS, "a canary arrived on "+here+", and died there", err)
}

// awaitRound returns the source's next message. It also returns when the rehearsal is called off, as the source may have gone silent.
func (e *end) awaitRound(stream nodev1.PeerService_ReceiveCanaryServer) (*nodev1.ReceiveCanaryRequest, error) {
	var request *nodev1.ReceiveCanaryRequest
	received := make(chan error, 1)
	go func() { // it ends with the call
		var err error
		request, err = stream.Recv()
		received <- err
	}()
	select {
	case err := <-received:
		return request, err
	case <-e.wanted.Done():
		return nil, context.Cause(e.wanted)
	}
}

// whyNotArrived prefers what this host's QEMU has said to an error, which may be only the broken connection that followed.
func (e *end) whyNotArrived(c *canary, otherwise droverv1.Fault, err error) error {
	what := "a canary did not get from " + e.move.GetPeer() + " to " + e.Host.Name()
	switch complaint := e.Host.Logs().QEMUComplaint(c.name, 0); complaint.About {
	case host.TheGuest:
		return failure{droverv1.Fault_FAULT_STACKS, e.Host.Name() + " refused a canary: " + complaint.String()}
	case host.TheHandshake:
		return failure{droverv1.Fault_FAULT_LINK, what + ": " + err.Error() + "; there " + complaint.String()}
	default:
		return blame(otherwise, what, err)
	}
}
