// Package daemon is the agent of one host.
//
// It keeps a stream to the leader, which says all that the host should be doing. Each VM in that
// has a worker, and each end of a migration a driver for its state machine. What they find goes
// back up as one report. Guests depend on none of this: an agent that stops, crashes or loses its
// libvirt touches no domain, and looks again when it is back.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type agent struct {
	config          *Config
	hypervisor      hypervisor.Hypervisor
	journal         *journal.Journal
	logger          hclog.Logger
	tasks           sync.WaitGroup
	probes, fetches singleflight.Group
	digests         storage.Digests
	mtus            mtuMeter
	// certifying is held while QEMU's certificate is replaced.
	certifying sync.Mutex
	// changed is raised whenever anything below changes.
	changed beacon
	// stale is raised when the host's facts may have: its images, or the domains that are not Drover's.
	stale beacon
	// relist is raised when the stray domains may have.
	relist beacon

	mu sync.Mutex
	// host is nil until libvirt has been asked once, and facts while it does not answer.
	host  *droverv1.HostStatus
	facts *hypervisor.Facts
	// instructed is set while the assignments come from a stream that is still up.
	instructed bool
	roster     *nodev1.Roster
	// wantedCatalog is the ID of the one that the leader has asked for, until it is sent.
	wantedCatalog string
	// stopping is set once the agent has been told to, and mayStop once the leader has that on record.
	stopping, mayStop bool
	// epoch is the newest in the journal. survey is set while the leader wants an inventory and nothing else.
	epoch     uint64
	survey    *nodev1.SurveyOrder
	inventory *nodev1.Inventory
	// strays is nil until the domains have been listed.
	strays []*nodev1.Stray
	// settled has the domains that have ended, or had a worker or an end, since the listing that is under way began.
	settled map[string]bool
	// rollCall is the latest of this stream, and answered the latest that strays is as new as.
	rollCall, answered uint64
	workers            map[string]*worker // by the VM's UID
	ends               map[string]*end    // by the migration's UID
}

// Run runs an agent until ctx ends.
func Run(ctx context.Context, config *Config, h hypervisor.Hypervisor) error {
	name := config.Credentials.Identity.Name
	config.Logger.Info("starting", "host", name, "version", version.String())
	if err := config.Media.Open(); err != nil {
		return fmt.Errorf("open the directory for images: %w", err)
	}
	j, err := journal.Open(config.DataDir, name)
	if err != nil {
		return err
	}
	if config.SharesDisk {
		j.StopSyncing()
	}
	a := &agent{config: config, hypervisor: h, journal: j, epoch: j.Epoch(), logger: config.Logger, workers: map[string]*worker{}, ends: map[string]*end{}, settled: map[string]bool{}}
	a.digests.Done = a.lookAgain
	a.roster = &nodev1.Roster{Coordinators: j.Coordinators()}
	return errors.Join(a.run(ctx), j.Close())
}

func (a *agent) run(ctx context.Context) error {
	ctx, cancel := a.outlast(ctx)
	defer a.tasks.Wait()
	defer cancel()
	if a.config.OnStart != nil {
		a.config.OnStart(func() {
			_ = a.journal.Close() // Run closes it again, and reports that error
			cancel()
		})
	}

	listener, err := a.config.Listen.Open(ctx, a.config.Peer.Listen)
	if err != nil {
		return fmt.Errorf("open the port for other agents: %w", err)
	}
	if err := a.recoverHandovers(ctx); err != nil {
		return errors.Join(err, listener.Close())
	}
	a.tasks.Go(func() { a.watchHypervisor(ctx) })
	a.tasks.Go(func() { a.followLeader(ctx) })
	a.tasks.Go(func() { a.answerSurveys(ctx) })
	a.tasks.Go(func() { service.KeepRenewed(ctx, a.logger, "host", a.renewOwn) })
	a.tasks.Go(func() { service.KeepRenewed(ctx, a.logger, "qemu", a.renewQEMUs) })

	servers, serving := errgroup.WithContext(ctx)
	servers.Go(func() error {
		serve, err := service.OpenMetrics(serving, a.config.MetricsListen, a.newRegistry(), nil)
		if err != nil {
			return err
		}
		servers.Go(serve)
		service.Supervised(serving, func() { a.update(func() {}) })
		return nil
	})
	servers.Go(func() error {
		server := a.newServer()
		context.AfterFunc(serving, server.Stop)
		if err := server.Serve(listener); serving.Err() == nil {
			return err
		}
		return nil
	})
	return servers.Wait()
}

// update changes the agent under its lock, and tells whoever waits for that.
func (a *agent) update(change func()) {
	a.mu.Lock()
	change()
	a.mu.Unlock()
	a.changed.raise()
}

// await returns once a condition on the agent holds, which it tests under the lock.
func (a *agent) await(ctx context.Context, condition func() bool) error {
	for {
		changed := a.changed.next()
		a.mu.Lock()
		holds := condition()
		a.mu.Unlock()
		if holds {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// beacon wakes any number of goroutines.
type beacon struct {
	mu     sync.Mutex
	raised chan struct{}
}

// next returns a channel that is closed at the next raise.
func (b *beacon) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.raised == nil {
		b.raised = make(chan struct{})
	}
	return b.raised
}

func (b *beacon) raise() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.raised != nil {
		close(b.raised)
		b.raised = nil
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
