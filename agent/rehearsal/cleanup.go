package rehearsal

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	retryInterval = time.Second
	// lateDomainTime is how long after a crash libvirt may still be creating a domain that it was asked for.
	lateDomainTime = 30 * time.Second
)

// Recover keeps workers away from any domain that a rehearsal in the journal may have left. Call it before any VM is assigned.
func (rs *Rehearsals) Recover() error {
	orders, err := rs.config.Journal.Rehearsals()
	for id, order := range orders {
		rs.hold(id, order)
	}
	return err
}

func preparesHere(order *nodev1.RehearsalOrder) bool {
	return order.GetMove().GetRole() == nodev1.Role_ROLE_TARGET && !order.GetCanaryOnly()
}

// hold keeps the VM from booting or arriving here, while a QEMU with its UUID may exist.
func (rs *Rehearsals) hold(id uuid.UUID, order *nodev1.RehearsalOrder) {
	if !preparesHere(order) {
		return
	}
	release := rs.config.Workers.Hold(order.GetMove().GetVm().GetUid())
	rs.mu.Update(func() { rs.holds[id] = release })
}

// claim waits until no other goroutine works on a rehearsal, and keeps it so until release is called.
func (rs *Rehearsals) claim(ctx context.Context, id uuid.UUID) (release func(), err error) {
	err = rs.mu.Await(ctx, func() bool {
		free := !rs.busy[id]
		rs.busy[id] = true
		return free
	})
	return func() { rs.mu.Update(func() { delete(rs.busy, id) }) }, err
}

// work journals one piece of a rehearsal, does it, and removes what it has made. It returns an error if the piece was not begun.
func (rs *Rehearsals) work(e *end, piece func()) error {
	release, err := rs.claim(e.wanted, e.id)
	if err != nil {
		return context.Cause(e.wanted)
	}
	defer release()
	// An agent that has restarted does the work again, and its first try may have left something.
	if err := errors.Join(rs.cleanUp(e.running, e.id), rs.config.Journal.RecordRehearsal(e.id, e.order)); err != nil {
		rs.untidy.Raise()
		return err
	}
	rs.hold(e.id, e.order)
	piece()
	// libvirt may refuse to destroy a domain that it is removing already, as it does an incoming one whose connection has closed.
	err = rs.cleanUp(e.running, e.id)
	if err != nil && wait.Sleep(e.running, retryInterval) {
		err = rs.cleanUp(e.running, e.id)
	}
	if err != nil {
		e.Logger.Warn("cannot clean up after a rehearsal; will try again", "error", err)
		rs.untidy.Raise()
	}
	return nil
}

// cleanUp removes all that a rehearsal has made on this host. It destroys only domains whose marks name the rehearsal.
func (rs *Rehearsals) cleanUp(ctx context.Context, id uuid.UUID) error {
	c := &rs.config
	domains, err := c.Hypervisor.Marked(ctx)
	for _, d := range domains {
		if d.Rehearsal == id.String() {
			err = errors.Join(err, hypervisor.EnsureGone(ctx, c.Hypervisor, d.UUID))
		}
	}
	orders, errJournal := c.Journal.Rehearsals()
	if err := errors.Join(err, errJournal); err != nil {
		return err
	}
	if order := orders[id]; preparesHere(order) {
		err = c.Migrations.Trial(ctx, order.GetMove()).Discard(ctx)
	} else if order != nil && !order.GetCanaryOnly() {
		err = c.Migrations.Trial(ctx, order.GetMove()).Withdraw(ctx)
	}
	canary := domain.CanaryUUID(id).String()
	c.Host.Logs().Remove(domain.CanaryName(id), canary)
	_ = os.Remove(hypervisor.ProfilePrefix + canary) // most hosts have none, and libvirt has unloaded it already
	if err := errors.Join(err, c.Store.Scratch(id).Remove()); err != nil {
		return err
	}
	var release func()
	rs.mu.Update(func() {
		release = rs.holds[id]
		delete(rs.holds, id)
	})
	if release != nil {
		release()
	}
	return c.Journal.ForgetRehearsal(id)
}

// KeepTidy cleans up after the rehearsals that a crash or a failure has interrupted, until ctx ends.
func (rs *Rehearsals) KeepTidy(ctx context.Context) {
	for ctx.Err() == nil {
		untidy := rs.untidy.Next()
		if _, err := rs.config.Host.AwaitFacts(ctx); err != nil {
			return
		}
		var again <-chan time.Time
		switch found, err := rs.sweep(ctx); {
		case err != nil:
			rs.config.Logger.Debug("cannot clean up after a rehearsal", "error", err)
			wait.Sleep(ctx, retryInterval)
			continue
		case found:
			again = time.After(lateDomainTime)
		}
		select {
		case <-untidy:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// sweep also looks at libvirt and at the disk, in case the journal has been lost.
func (rs *Rehearsals) sweep(ctx context.Context) (found bool, err error) {
	orders, errJournal := rs.config.Journal.Rehearsals()
	domains, errLibvirt := rs.config.Hypervisor.Marked(ctx)
	ids, errDisk := rs.config.Store.Scratches()
	err = errors.Join(errJournal, errLibvirt, errDisk)
	for id := range orders {
		ids = append(ids, id)
	}
	for _, d := range domains {
		if id, notOne := uuid.Parse(d.Rehearsal); notOne == nil {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		release, interrupted := rs.claim(ctx, id)
		if interrupted != nil {
			return true, interrupted
		}
		err = errors.Join(err, rs.cleanUp(ctx, id))
		release()
	}
	return len(ids) > 0, err
}
