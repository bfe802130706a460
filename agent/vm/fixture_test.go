package vm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/guestagent"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/tpm"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const webUID = "0b8f6a0e-5a0b-4c5e-9d53-0c6f1d0f7a11"

// oneGuest is a hypervisor with one running domain. A call that it does not implement panics.
type oneGuest struct {
	hypervisor.Hypervisor
	hypervisor.Devices

	mu sync.Mutex
	// devices is the content of the domain's element of that name.
	devices        string
	gone           bool
	reboots, looks int
	// addedVCPUs is how many it has beside its first, and spareVCPUs how many it can be given.
	addedVCPUs, spareVCPUs uint32
	// onReboot, if it is set, gives the result of Reboot after the reboot has been counted.
	onReboot func(context.Context) error
}

// with runs a function with the lock held.
func (g *oneGuest) with(access func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	access()
}

func (g *oneGuest) State(context.Context, string) (state hypervisor.State, err error) {
	g.with(func() {
		if g.gone {
			err = hypervisor.ErrNoDomain
		}
	})
	return state, err
}

func (g *oneGuest) XML(context.Context, string) (live string, _ error) {
	const form = "<domain><memory>1024</memory><vcpu>%d</vcpu><os><type>hvm</type></os><devices>%s</devices></domain>"
	g.with(func() { live = fmt.Sprintf(form, 1+g.addedVCPUs, g.devices) })
	return live, nil
}

func (g *oneGuest) Details(ctx context.Context, uid string) (hypervisor.Details, error) {
	g.with(func() { g.looks++ })
	live, err := g.XML(ctx, uid)
	return hypervisor.Details{XML: live}, err
}

// SetVCPUs keeps those that it has added before it fails, as libvirt does.
func (g *oneGuest) SetVCPUs(_ context.Context, _ string, count uint32) (err error) {
	g.with(func() {
		g.addedVCPUs = min(count-1, g.spareVCPUs)
		if count-1 > g.spareVCPUs {
			err = errors.New("QEMU refuses a vCPU")
		}
	})
	return err
}

func (g *oneGuest) Reboot(ctx context.Context, _ string, _ bool) error {
	var result func(context.Context) error
	g.with(func() {
		g.reboots++
		result = g.onReboot
	})
	if result == nil {
		return nil
	}
	return result(ctx)
}

func (g *oneGuest) Destroy(context.Context, string) error {
	g.with(func() { g.gone = true })
	return nil
}

func (g *oneGuest) Marked(context.Context) ([]hypervisor.MarkedDomain, error) {
	return []hypervisor.MarkedDomain{{Name: "web", UUID: webUID, State: droverv1.StrayState_STRAY_STATE_IN_TRANSIT}}, nil
}

// fixture is the workers of one host, on a fake clock.
type fixture struct {
	*testing.T
	guest   *oneGuest
	dataDir string
	pool    storage.Directory
	tpms    tpm.Dir

	journal *journal.Journal
	workers *Workers
	ctx     context.Context
	stop    func()
}

func withFixture(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, guest: new(oneGuest), dataDir: t.TempDir(), pool: storage.Directory{Name: "pool", Path: t.TempDir()}}
		f.tpms = tpm.Dir(t.TempDir())
		f.start()
		defer func() { f.stop() }()
		test(f)
	})
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) start() {
	j, err := journal.Open(f.dataDir, "h1")
	f.check(err)
	j.StopSyncing()
	f.journal = j
	logger := hclog.NewNullLogger()
	store, err := storage.Open(storage.Config{
		Pools: map[string]storage.Pool{"pool": f.pool}, Media: storage.Media(f.TempDir()), Known: storage.KnownIDs(f.TempDir()), Logger: logger,
	})
	f.check(err)
	h := host.New(host.Config{
		Name: "h1", Sys: fstest.MapFS{}, Logs: host.Logs(f.TempDir()), TPMs: f.tpms, Hypervisor: f.guest, Store: store, Logger: logger,
	})
	guests, err := guestagent.New(guestagent.Config{Hypervisor: f.guest, Journal: j, Logger: logger})
	f.check(err)
	f.workers = NewWorkers(Config{Hypervisor: f.guest, Host: h, Store: store, Journal: j, Guests: guests, DataDir: f.dataDir, Logger: logger})
	f.workers.LibvirtReady(new(hypervisor.Facts))
	ctx, cancel := context.WithCancel(f.Context())
	f.ctx = ctx
	f.stop = func() {
		f.check(j.Close()) // first, so that nothing more is journalled, as in a crash
		cancel()
		f.workers.Wait()
	}
}

func (f *fixture) crashAndRestart() {
	f.stop()
	f.start()
}

// web returns the assignment of a running VM.
func web() *nodev1.Assignment {
	return &nodev1.Assignment{
		Name: "web", Uid: webUID, Generation: 7, Action: nodev1.Action_ACTION_KEEP,
		Spec: &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "1Mi"}, Platform: &droverv1.GuestPlatform{LibvirtVersion: "9.0.0"},
	}
}

// assign returns once the workers have done all that they can without time passing.
func (f *fixture) assign(vms ...*nodev1.Assignment) {
	f.workers.Assign(f.ctx, &nodev1.Assignments{Vms: vms})
	synctest.Wait()
}

// seen returns what is reported of web, or nil.
func (f *fixture) seen() *nodev1.Observation {
	synctest.Wait()
	if report, _ := f.workers.Report(); len(report.GetVms()) > 0 {
		return report.GetVms()[0]
	}
	return nil
}
