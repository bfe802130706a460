package migration

import (
	"context"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Peer implements the calls of PeerService that a source makes to a target. It only passes each call to the target's driver,
// and answers from what the driver has done. So a call that is cut off leaves nothing half done.
type Peer struct{ set *Ends }

// Peer returns the handlers for the calls of sources.
func (es *Ends) Peer() *Peer { return &Peer{es} }

// find returns the target's end of a migration, if the caller is its source. It waits for the assignment, which the source
// may have received first.
//
// Never refuse an unknown migration. This host may have completed and forgotten it, and a refusal would let the source
// resume a second copy.
func (p *Peer) find(ctx context.Context, id string) (*end, error) {
	caller, err := pki.Caller(ctx)
	if err != nil {
		return nil, err
	}
	var e *end
	assigned := func() bool {
		e = p.set.ends[id]
		return e != nil
	}
	if err := p.set.mu.Await(ctx, assigned); err != nil {
		return nil, err
	}
	if e.given.GetRole() != nodev1.Role_ROLE_TARGET || e.given.GetPeer() != caller.Name {
		return nil, apierror.New(apierror.Forbidden, "%s is not the source of a migration %s to this host", caller, id)
	}
	return e, nil
}

// Prepare waits until the target is ready for the guest's memory, or has refused.
func (p *Peer) Prepare(ctx context.Context, request *nodev1.PrepareRequest) (*nodev1.PrepareResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.mu.Update(func() { e.prepareCall = request })
	answer := new(nodev1.PrepareResponse)
	return answer, e.mu.Await(ctx, func() bool {
		if e.destination != nil {
			answer.Uri, answer.Cookie = e.destination.URI, e.destination.Cookie
			answer.WithoutPostCopy = e.destination.WithoutPostCopy
			answer.Zstd = e.destination.Zstd
		}
		answer.Refused = e.status.GetStage() == handover.Refused
		return e.destination != nil || answer.GetRefused()
	})
}

// Finish asks the target to take the guest over, and waits for its verdict.
func (p *Peer) Finish(ctx context.Context, request *nodev1.FinishRequest) (*nodev1.FinishResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.mu.Update(func() { e.finishCall = request })
	answer := new(nodev1.FinishResponse)
	return answer, e.mu.Await(ctx, func() bool {
		answer.Verdict, answer.Cookie = e.verdict(), e.finishCookie
		// Waiting for the first attempt to resume lets the source time the whole pause.
		resuming := (e.status.GetStage() == handover.MayHaveRun || e.status.GetStage() == handover.Pulling) && !e.resumeTried
		return answer.GetVerdict() != droverv1.Verdict_VERDICT_UNSPECIFIED && !resuming
	})
}

// Settle cancels the migration unless it is too late, and waits for the verdict.
func (p *Peer) Settle(ctx context.Context, request *nodev1.SettleRequest) (*nodev1.SettleResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.cancel(errCancelled)
	e.mu.Update(func() { e.settleAsked = true })
	answer := new(nodev1.SettleResponse)
	return answer, e.mu.Await(ctx, func() bool {
		answer.Verdict = e.verdict()
		return answer.GetVerdict() != droverv1.Verdict_VERDICT_UNSPECIFIED
	})
}

// Bind waits until the target has journalled that post-copy may begin, or has refused.
func (p *Peer) Bind(ctx context.Context, request *nodev1.BindRequest) (*nodev1.BindResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.mu.Update(func() { e.bindAsked = true })
	answer := new(nodev1.BindResponse)
	return answer, e.mu.Await(ctx, func() bool {
		answer.Bound = e.status.GetStage() == handover.Bound
		return answer.GetBound() || handover.Over(e.status.GetStage())
	})
}

// Inquire returns how far the target has come, after waiting a moment for it to be over.
func (p *Peer) Inquire(ctx context.Context, request *nodev1.InquireRequest) (*nodev1.InquireResponse, error) {
	e, err := p.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	e.mu.Update(func() { e.sourceGone = request.GetSourceGone() })
	ctx, cancel := context.WithTimeout(ctx, settleTimeout/2)
	defer cancel()
	answer := new(nodev1.InquireResponse)
	_ = e.mu.Await(ctx, func() bool {
		answer.Status, answer.Cookie = e.status, e.finishCookie
		return handover.Over(e.status.GetStage())
	}) // after the timeout, the present stage is the answer
	return answer, nil
}

// verdict returns the target's verdict, if it has one. A stage reaches the status only after the journal, so the verdict is
// durable. The caller holds mu.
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
