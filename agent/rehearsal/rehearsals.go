// Package rehearsal runs this host's end of each rehearsal, which tries a move without making it.
//
//	source                                     target
//	offer the guest, and end libvirt's job
//	TryPrepare ──────────────────────────────► start its QEMU as for a migration, and end it again
//	boot a canary
//	ReceiveCanary ───────────────────────────► prepare
//	           ═══════ the canary's memory ══►
//	           ──────────────────────────────► finish, resume, watch, destroy
//	report the result to the leader
//
// The real guest is never paused, and none of its memory is sent. The QEMU that has its UUID on the target therefore has nothing
// to run, and no code here could finish it. Two copies of a canary do no harm, so it needs no hand-over.
//
// Every piece of work is journalled first, and everything that it makes carries the rehearsal's ID. So it is cleaned up after any
// crash, and can then simply be done again.
package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/migration"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/vm"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

var errCalledOff = errors.New("the rehearsal was called off")

// Config is what Rehearsals is made from.
type Config struct {
	Hypervisor  hypervisor.Hypervisor
	Host        *host.Host
	Store       *storage.Store
	Workers     *vm.Workers
	Migrations  *migration.Ends
	Journal     *journal.Journal
	Certificate *host.QEMUCertificate
	// Address, DialHost and BeforeStep are as in migration.Config.
	Address    hypervisor.Address
	DialHost   func(name, address string) (*grpc.ClientConn, error)
	BeforeStep func(ctx context.Context, step string)
	Logger     hclog.Logger
	// Changed is called whenever the result of Results may have changed.
	Changed func()
}

// Rehearsals is the set of this host's ends of rehearsals. It is safe for concurrent use.
type Rehearsals struct {
	config Config
	tasks  sync.WaitGroup
	// untidy is raised when a clean-up has failed.
	untidy wait.Signal

	mu   wait.Monitor
	ends map[uuid.UUID]*end
	// busy has the rehearsals that some goroutine is working on or cleaning up.
	busy map[uuid.UUID]bool
	// holds has, for each rehearsal that may have a domain with its VM's UUID here, the function that lets the VM's worker act again.
	holds map[uuid.UUID]func()
}

// end is this host's part in one rehearsal.
type end struct {
	*Config
	id    uuid.UUID
	order *nodev1.RehearsalOrder
	move  *nodev1.Handover
	// running ends with the agent, and wanted as soon as the rehearsal is called off or runs out of time.
	running, wanted context.Context
	cancel          context.CancelCauseFunc
	// result is set on the source once it has one. The set's lock guards it.
	result *nodev1.RehearsalResult
}

// New returns a set without any rehearsal.
func New(config Config) *Rehearsals {
	return &Rehearsals{
		config: config, mu: wait.Monitor{OnUpdate: config.Changed},
		ends: map[uuid.UUID]*end{}, busy: map[uuid.UUID]bool{}, holds: map[uuid.UUID]func(){},
	}
}

// Wait returns when every source has stopped. They stop with the context that was passed to Assign.
func (rs *Rehearsals) Wait() { rs.tasks.Wait() }

// Assign begins the rehearsals that are new, and calls off those that are no longer listed.
func (rs *Rehearsals) Assign(ctx context.Context, orders []*nodev1.RehearsalOrder) {
	rs.mu.Update(func() {
		listed := map[uuid.UUID]bool{}
		for _, order := range orders {
			id, err := uuid.Parse(order.GetMove().GetId())
			listed[id] = true
			if err == nil && rs.ends[id] == nil {
				rs.start(ctx, id, order)
			}
		}
		for id, e := range rs.ends {
			if !listed[id] {
				e.cancel(errCalledOff)
				delete(rs.ends, id)
			}
		}
	})
}

// start is called with mu held. A target does nothing until its source calls.
func (rs *Rehearsals) start(ctx context.Context, id uuid.UUID, order *nodev1.RehearsalOrder) {
	e := &end{Config: &rs.config, id: id, order: order, move: order.GetMove(), running: ctx}
	calledOff, cancel := context.WithCancelCause(ctx)
	wanted, stopTimer := context.WithTimeoutCause(calledOff, e.move.GetTimeout().AsDuration(), errors.New("it ran out of time"))
	e.wanted, e.cancel = wanted, func(cause error) { cancel(cause); stopTimer() }
	rs.ends[id] = e
	if e.move.GetRole() == nodev1.Role_ROLE_SOURCE {
		rs.tasks.Go(func() {
			result := rs.rehearse(e)
			result.Id = id.String()
			rs.mu.Update(func() {
				if ctx.Err() == nil {
					e.result = result
				}
			})
		})
	}
}

// LibvirtLost calls off every rehearsal. A libvirt that restarts ends their migrations, and that must not be taken for a verdict.
func (rs *Rehearsals) LibvirtLost() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, e := range rs.ends {
		e.cancel(hypervisor.ErrUnavailable)
	}
}

// Results returns those of the rehearsals that this host is the source of, until the leader stops listing them.
func (rs *Rehearsals) Results() (results []*nodev1.RehearsalResult) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, e := range rs.ends {
		if e.result != nil {
			results = append(results, e.result)
		}
	}
	slices.SortFunc(results, func(a, b *nodev1.RehearsalResult) int { return cmp.Compare(a.GetId(), b.GetId()) })
	return results
}

// Step names a point of a rehearsal at which a test can stop the agent.
type Step string

// The steps, in order. Each is named after what has just been done.
const (
	Offered        Step = "rehearsal: offered"
	Prepared       Step = "rehearsal: prepared"
	CanaryBooted   Step = "rehearsal: canary booted"
	CanaryAwaited  Step = "rehearsal: canary awaited"
	CanarySent     Step = "rehearsal: canary sent"
	CanaryFinished Step = "rehearsal: canary finished"
)

func (e *end) reached(step Step) {
	if e.BeforeStep != nil {
		e.BeforeStep(e.running, string(step))
	}
}
