// Package daemon assembles the agent of one host from its parts, and serves its gRPC API.
//
// The parts depend on each other in one direction only, and each has a lock of its own:
//
//	session    the stream to the leader: assignments down, reports up
//	meter      what the host and its guests use
//	watchdog   the timer that resets a host which has lost its lease
//	rehearsal  this host's end of each rehearsal of a move
//	migration  this host's end of each migration
//	survival   the watch of each guest that has just arrived
//	vm         a worker for each assigned VM
//	diskwork   the operations on a VM's disks
//	host       the machine's status, and what a guest needs from it
//	storage    pools, images and other files
//
// Guests depend on none of this. An agent that stops, crashes or loses its libvirt touches no domain, and looks again
// when it is back.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/guestagent"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/meter"
	"github.com/drover-kvm/drover/agent/migration"
	"github.com/drover-kvm/drover/agent/rehearsal"
	"github.com/drover-kvm/drover/agent/session"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/survival"
	"github.com/drover-kvm/drover/agent/vm"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/agent/watchdog"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/version"
)

// agent holds the parts. It has no state of its own, and no part refers to it.
type agent struct {
	config      *Config
	hypervisor  hypervisor.Hypervisor
	journal     *journal.Journal
	store       *storage.Store
	host        *host.Host
	certificate *host.QEMUCertificate
	guests      *guestagent.Agents
	workers     *vm.Workers
	watches     *survival.Watches
	migrations  *migration.Ends
	rehearsals  *rehearsal.Rehearsals
	watchdog    *watchdog.Keeper
	meter       *meter.Meter
	session     *session.Session
}

// Run runs an agent until ctx ends.
func Run(ctx context.Context, config *Config, h hypervisor.Hypervisor) error {
	name := config.Credentials.Identity.Name
	config.Logger.Info("starting", "host", name, "version", version.String())
	j, err := journal.Open(config.DataDir, name)
	if err != nil {
		return err
	}
	if config.SharesDisk {
		j.StopSyncing()
	}
	a, err := assemble(config, h, j)
	if err == nil {
		err = a.run(ctx)
	}
	return errors.Join(err, j.Close())
}

func assemble(config *Config, h hypervisor.Hypervisor, j *journal.Journal) (_ *agent, err error) {
	a := &agent{config: config, hypervisor: h, journal: j}
	changed := new(wait.Signal)
	dialHost := func(name, address string) (*grpc.ClientConn, error) {
		return config.Dialer.Connect(address, config.Credentials.ToHost(name))
	}
	a.store, err = storage.Open(storage.Config{
		Pools: config.Pools, Media: config.Media, Known: config.KnownPools(), QEMU: config.QEMUUser,
		DialHost: dialHost, Logger: config.Logger,
		ImagesChanged: func() { a.host.Refresh() },
		FilesChanged: func() {
			a.host.Refresh()
			a.workers.LookAgain()
		},
	})
	if err != nil {
		return nil, err
	}
	a.host = host.New(host.Config{
		Name: config.Credentials.Identity.Name, Address: config.Peer.Advertise, JournalID: j.ID(), BootID: config.BootID,
		Accelerator: config.Accelerator, Networks: config.Networks, Sys: config.Sys, Logs: host.Logs(config.ConsoleDir),
		Reserved: config.Reserved, CPUOvercommit: config.CPUOvercommit, MemoryOvercommit: config.MemoryOvercommit,
		CPUs: config.CPUs, PCIDevices: config.PCIDevices, TPMs: config.TPMs,
		Hypervisor: h, Store: a.store, Logger: config.Logger, Changed: changed.Raise,
	})
	a.certificate = host.NewQEMUCertificate(a.host, host.TLSDir(config.QEMUTLSDir), host.Signer{
		CA: config.Credentials.CA, Sign: a.signForQEMU,
		AwaitReachable: func(ctx context.Context) error { return a.session.AwaitConnected(ctx) },
	})
	a.guests, err = guestagent.New(guestagent.Config{
		Hypervisor: h, Journal: j, Logger: config.Logger, Changed: func() { a.workers.LookAgain() },
	})
	if err != nil {
		return nil, err
	}
	a.workers = vm.NewWorkers(vm.Config{
		Hypervisor: h, Host: a.host, Store: a.store, Journal: j, Guests: a.guests, DataDir: config.DataDir,
		BeforeStep: config.BeforeStep, Logger: config.Logger, Changed: changed.Raise,
	})
	a.watches = survival.NewWatches(survival.Config{Hypervisor: h, Logger: config.Logger, Changed: changed.Raise})
	address := hypervisor.Address{Host: config.MigrationAddress, Only: config.OnlyMigrationAddress}
	a.migrations = migration.NewEnds(migration.Config{
		Hypervisor: h, Host: a.host, Store: a.store, Workers: a.workers, Journal: j, Certificate: a.certificate, Watches: a.watches,
		Address: address, DialHost: dialHost, BeforeStep: config.BeforeStep, Logger: config.Logger, Changed: changed.Raise,
	})
	a.rehearsals = rehearsal.New(rehearsal.Config{
		Hypervisor: h, Host: a.host, Store: a.store, Workers: a.workers, Migrations: a.migrations, Journal: j, Certificate: a.certificate,
		Address: address, DialHost: dialHost, BeforeStep: config.BeforeStep, Logger: config.Logger, Changed: changed.Raise,
	})
	a.meter = &meter.Meter{Source: h, Guests: a.workers.Running, Logger: config.Logger}
	if w := config.Watchdog; w != nil {
		config.Logger.Warn(w.Warning())
		a.watchdog = watchdog.New(watchdog.Config{
			Settings: *w, Now: time.Now, Seed: rand.Uint32(), Logger: config.Logger, Changed: changed.Raise,
		})
	}
	a.session = session.New(session.Config{
		Coordinators: config.Coordinators, Handshakes: config.Handshakes,
		Dial: func(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
			return config.Dialer.Connect(address, config.Credentials.ToCoordinator(), options...)
		},
		Journal: j, Host: a.host, Workers: a.workers, Migrations: a.migrations, Watches: a.watches, Rehearsals: a.rehearsals,
		Watchdog: a.watchdog, Meter: a.meter, Changed: changed, Logger: config.Logger,
	})
	return a, nil
}

func (a *agent) run(ctx context.Context) error {
	ctx, cancel := a.shutdownContext(ctx)
	var tasks sync.WaitGroup
	defer func() {
		cancel()
		tasks.Wait() // the session starts workers and migrations, so it has to end first
		a.rehearsals.Wait()
		a.migrations.Wait()
		a.watches.Wait()
		a.workers.Wait()
	}()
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
	if err := errors.Join(a.rehearsals.Recover(), a.migrations.Recover(ctx)); err != nil {
		return errors.Join(err, listener.Close())
	}
	tasks.Go(func() { a.watchdog.Run(ctx) })
	tasks.Go(func() { a.watchLibvirt(ctx) })
	tasks.Go(func() { a.meter.Run(ctx) })
	tasks.Go(func() { a.rehearsals.KeepTidy(ctx) })
	tasks.Go(func() { a.guests.KeepThawing(ctx) })
	tasks.Go(func() { a.session.Run(ctx) })
	tasks.Go(func() { a.workers.AnswerSurveys(ctx, a.migrations.AddToInventory) })
	tasks.Go(func() { service.KeepRenewed(ctx, a.config.Logger, "host", a.renewOwnCertificate) })
	tasks.Go(func() { service.KeepRenewed(ctx, a.config.Logger, "qemu", a.certificate.Renew) })

	servers, serving := errgroup.WithContext(ctx)
	servers.Go(func() error {
		serve, err := service.OpenMetrics(serving, a.config.MetricsListen, a.newRegistry(), nil)
		if err != nil {
			return err
		}
		servers.Go(serve)
		service.Supervised(serving, a.session.CheckAlive)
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
