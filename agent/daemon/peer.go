package daemon

import (
	"context"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// peerServer passes a source's calls to the target's driver, and answers from what that has done.
// A call that is lost halfway therefore leaves nothing half done.
type peerServer struct {
	nodev1.UnsafePeerServiceServer
	agent *agent
}

// find waits for the assignment, which the source may have had first. A migration that it does not
// know it never refuses: that may be one that it took over, and has since forgotten.
func (p *peerServer) find(ctx context.Context, id string) (*end, error) {
	caller, err := pki.Caller(ctx)
	if err != nil {
		return nil, err
	}
	var e *end
	if err := p.agent.await(ctx, func() bool { e = p.agent.ends[id]; return e != nil }); err != nil {
		return nil, err
	}
	if e.given.GetRole() != nodev1.Role_ROLE_TARGET || e.given.GetPeer() != caller.Name {
		return nil, apierror.New(apierror.Forbidden, "%s is not the source of a migration %s to this host", caller, id)
	}
	return e, nil
}

func (p *peerServer) Prepare(ctx context.Context, request *nodev1.PrepareRequest) (*nodev1.PrepareResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.update(func() { e.prepare = request })
	answer := new(nodev1.PrepareResponse)
	return answer, e.await(ctx, func() bool {
		if e.destination != nil {
			answer.Uri, answer.Cookie, answer.WithoutPostCopy = e.destination.URI, e.destination.Cookie, e.destination.WithoutPostCopy
		}
		answer.Refused = e.status.GetStage() == handover.Refused
		return e.destination != nil || answer.GetRefused()
	})
}

func (p *peerServer) Finish(ctx context.Context, request *nodev1.FinishRequest) (*nodev1.FinishResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.update(func() { e.finish = request })
	answer := new(nodev1.FinishResponse)
	return answer, e.await(ctx, func() bool {
		answer.Verdict, answer.Cookie = e.verdict(), e.finished
		// Waiting for the first attempt to resume lets the source time the whole pause.
		resuming := (e.status.GetStage() == handover.MayHaveRun || e.status.GetStage() == handover.Pulling) && !e.resumeTried
		return answer.GetVerdict() != droverv1.Verdict_VERDICT_UNSPECIFIED && !resuming
	})
}

func (p *peerServer) Settle(ctx context.Context, request *nodev1.SettleRequest) (*nodev1.SettleResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.callOff(errCalledOff)
	e.update(func() { e.dismissed = true })
	answer := new(nodev1.SettleResponse)
	return answer, e.await(ctx, func() bool {
		answer.Verdict = e.verdict()
		return answer.GetVerdict() != droverv1.Verdict_VERDICT_UNSPECIFIED
	})
}

func (p *peerServer) Bind(ctx context.Context, request *nodev1.BindRequest) (*nodev1.BindResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.update(func() { e.bind = true })
	answer := new(nodev1.BindResponse)
	return answer, e.await(ctx, func() bool {
		answer.Bound = e.status.GetStage() == handover.Bound
		return answer.GetBound() || handover.Over(e.status.GetStage())
	})
}

func (p *peerServer) Inquire(ctx context.Context, request *nodev1.InquireRequest) (*nodev1.InquireResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.update(func() { e.sourceGone = request.GetSourceGone() })
	ctx, cancel := context.WithTimeout(ctx, settleTimeout/2)
	defer cancel()
	answer := new(nodev1.InquireResponse)
	_ = e.await(ctx, func() bool {
		answer.Status, answer.Cookie = e.status, e.finished
		return handover.Over(e.status.GetStage())
	}) // how far it has come is an answer too
	return answer, nil
}

// verdict is called with the lock held. The status has a stage only once the journal does.
func (e *end) verdict() droverv1.Verdict {
	switch verdict, _ := handover.Verdict(e.status.GetStage()); verdict {
	case handover.Moved:
		return droverv1.Verdict_VERDICT_MOVED
	case handover.Stayed:
		return droverv1.Verdict_VERDICT_STAYED
	default:
		return droverv1.Verdict_VERDICT_UNSPECIFIED
	}
}
