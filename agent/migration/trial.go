package migration

import (
	"context"
	"errors"
	"os"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Trial is one end of a migration that is only rehearsed. It runs the first steps of a real end, so that the two cannot differ.
// It has no state machine, and nothing in it can send the guest's memory or finish an incoming domain.
type Trial struct{ end *end }

// Trial returns this host's end of a rehearsed migration. The steps that can be cut short end with ctx.
func (es *Ends) Trial(ctx context.Context, h *nodev1.Handover) Trial {
	e := es.newEnd(h, new(nodev1.HandoverStatus))
	e.mu, e.wanted, e.latest = new(wait.Monitor), ctx, h
	return Trial{e}
}

// Mode returns the options that the migration would give libvirt.
func (t Trial) Mode() hypervisor.Mode { return t.end.mode() }

// SendOptions returns those that its source would.
func (t Trial) SendOptions() hypervisor.SendOptions { return newSource(t.end).sendOptions() }

// Offer checks that the guest could leave, and returns what its source would ask the target to prepare for. libvirt's job has ended
// again by then. The proof of shared storage stays until Withdraw.
func (t Trial) Offer(ctx context.Context) (*nodev1.PrepareRequest, error) {
	s := newSource(t.end)
	defer s.close()
	if err := s.begin(ctx); err != nil {
		return nil, err
	}
	refused := s.outgoing.Cancel(ctx) // closing the connection ends the job too, but not at once
	s.logger.Debug("cancelled the job of a rehearsal", "error", refused)
	return s.prepareRequest(), s.withProof(ctx, storage.Pool.LeaveProof)
}

// Withdraw removes what Offer has left.
func (t Trial) Withdraw(ctx context.Context) error {
	return t.end.withProof(ctx, storage.Pool.RemoveProof)
}

// Prepare has the target check an offer and start its QEMU, with the XML that disguise returns. The incoming domain ends with the
// connection that made it, which is closed when Prepare returns. The caller removes whatever remains of it, and calls Discard.
//
// It changes the owner of no file that the guest has. If a migration would have to, the error is storage.ErrNotGranted.
func (t Trial) Prepare(ctx context.Context, call *nodev1.PrepareRequest, disguise Disguise) error {
	to := &target{end: t.end}
	defer to.close()
	to.takeOffer(call)
	if err := to.check(to.wanted); err != nil {
		return err
	}
	if err := to.makeStandIns(ctx); err != nil {
		return err
	}
	var copies []string
	for _, disk := range to.copiedVolumes() {
		path, err := to.store.Path(disk)
		copies = append(copies, path)
		if err := errors.Join(err, to.store.Grant(domain.Source{Path: path}, os.O_RDWR)); err != nil {
			return err
		}
	}
	err := to.rehome(to.wanted, to.store.CheckGranted)
	if err != nil {
		return err
	}
	to.offer.XML, err = disguise(to.offer.XML, copies)
	if err != nil {
		return err
	}
	_, err = to.startQEMU(ctx)
	return err
}

// Disguise changes the XML of the guest that a trial prepares for. copies has the paths of the disks that were made for the trial.
type Disguise func(xml string, copies []string) (string, error)

// Discard removes the copies of the disks that Prepare has made, and the cloud-init seed unless the guest itself is here.
func (t Trial) Discard(ctx context.Context) error {
	to := &target{end: t.end}
	if _, err := to.hypervisor.State(ctx, to.uid); errors.Is(err, hypervisor.ErrNoDomain) {
		to.store.RemoveSeed(to.uid)
	} else if err != nil {
		return err
	}
	return to.discardCopies()
}
