// Package host describes the machine that an agent runs on, and prepares that machine for guests.
//
// It keeps the host's status current for the leader: capacity, CPU, pools and networks. For each guest it finds the
// paths and bridges that the domain needs here, and sets up what libvirt does not, such as VLANs and memory limits.
// It knows nothing of assignments or migrations, and starts and stops no guest.
package host

import (
	"cmp"
	"context"
	"io/fs"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/tpm"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// RefreshInterval is how soon the agent notices a new QEMU, pool or bridge, or suspects that libvirtd hangs.
	RefreshInterval = 10 * time.Second
	// LibvirtTimeout is how long libvirt may take to describe the host or list its domains. Its first probe of QEMU is slow.
	LibvirtTimeout = 30 * time.Second
	// listingTries is how often a listing of the domains is tried if it times out while libvirt still describes the host.
	listingTries = 4
)

// Config is what a Host is made from.
type Config struct {
	Name string
	// Address is where other agents reach this one.
	Address           string
	JournalID, BootID string
	Accelerator       droverv1.Accelerator
	Networks          map[string]Network
	// Reserved is kept for the host itself. The rest is multiplied by the two ratios, and offered to VMs.
	Reserved                        quantity.Resources
	CPUOvercommit, MemoryOvercommit float64
	CPUs                            hardware.CPUSets
	// PCIDevices has the addresses and the VENDOR:DEVICE of those that are offered, in lower case.
	PCIDevices []string
	TPMs       tpm.Dir
	// Sys is /sys.
	Sys  fs.FS
	Logs Logs

	Hypervisor hypervisor.Hypervisor
	Store      *storage.Store
	Logger     hclog.Logger
	// Changed is called whenever the status may have changed.
	Changed func()
}

// Host is the machine that the agent runs on. It is safe for concurrent use.
type Host struct {
	config     Config
	hypervisor hypervisor.Hypervisor
	store      *storage.Store
	mtus       mtuMeter
	// othersPages and othersDevices are what pagesOfOthers and devicesOfOthers last found.
	othersPages   map[domain.PageBank]int
	othersDevices []string
	// stale is raised when the status should be worked out again.
	stale wait.Signal

	mu wait.Monitor
	// status is nil until libvirt has answered or failed once. facts is nil while libvirt does not answer.
	status *droverv1.HostStatus
	facts  *hypervisor.Facts
	// wantedFiles has the files about which the leader has asked.
	wantedFiles []*droverv1.File
	// spaceAsked counts the calls to AwaitExactSpace, and spaceAnswered those that the status reflects.
	spaceAsked, spaceAnswered int
}

// New returns a Host that has no status yet.
func New(config Config) *Host {
	return &Host{config: config, hypervisor: config.Hypervisor, store: config.Store, mu: wait.Monitor{OnUpdate: config.Changed}}
}

// Name returns the host's name in the cluster.
func (h *Host) Name() string { return h.config.Name }

// Accelerator returns how the host runs guests.
func (h *Host) Accelerator() droverv1.Accelerator { return h.config.Accelerator }

// Logs returns the directory of the domains' logs.
func (h *Host) Logs() Logs { return h.config.Logs }

// Status returns the latest status, and the facts that it was made from. The facts are nil while libvirt does not answer.
// For as long as nothing changes, the status is the same pointer.
func (h *Host) Status() (*droverv1.HostStatus, *hypervisor.Facts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.status, h.facts
}

// AwaitStatus waits until libvirt has answered or failed once.
func (h *Host) AwaitStatus(ctx context.Context) error {
	return h.mu.Await(ctx, func() bool { return h.status != nil })
}

// AwaitFacts waits until libvirt answers.
func (h *Host) AwaitFacts(ctx context.Context) (facts *hypervisor.Facts, err error) {
	err = h.mu.Await(ctx, func() bool {
		facts = h.facts
		return facts != nil
	})
	return facts, err
}

// Refresh has the status worked out again soon. Call it after changing the host's images, free space or foreign domains.
func (h *Host) Refresh() { h.stale.Raise() }

// AwaitExactSpace returns once the status has the pools' free space as it is now, and not only to within a tenth.
func (h *Host) AwaitExactSpace(ctx context.Context) error {
	var asked int
	h.mu.Update(func() {
		h.spaceAsked++
		asked = h.spaceAsked
	})
	h.Refresh()
	return h.mu.Await(ctx, func() bool { return h.spaceAnswered >= asked })
}

// WantFiles sets the files whose copies on this host the status describes.
func (h *Host) WantFiles(files []*droverv1.File) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !object.Same(&nodev1.Roster{Files: h.wantedFiles}, &nodev1.Roster{Files: files}) {
		h.wantedFiles = files
		h.Refresh()
	}
}

// AskFacts asks libvirt for the host's facts as they are now.
func (h *Host) AskFacts(ctx context.Context) (*hypervisor.Facts, error) {
	ctx, cancel := context.WithTimeout(ctx, LibvirtTimeout)
	defer cancel()
	facts, err := h.hypervisor.Facts(ctx)
	if err == nil {
		h.store.QEMU().Set(facts.QEMUUser)
	}
	return facts, err
}

// AwaitListing calls a function that lists libvirt's domains, and calls it again if it runs out of time while libvirt is alive.
// A listing waits for the lock of every domain, and libvirt holds a new one's while it builds the AppArmor profile, file by file.
// A slow boot must not make the host fail its migrations.
func (h *Host) AwaitListing(ctx context.Context, list func(context.Context) error) error {
	for try := 1; ; try++ {
		asking, cancel := context.WithTimeout(ctx, LibvirtTimeout)
		err := list(asking)
		timedOut := err != nil && asking.Err() != nil
		cancel()
		if !timedOut || try == listingTries {
			return err
		}
		if _, err := h.AskFacts(ctx); err != nil {
			return err
		}
	}
}

// KeepStatusCurrent refreshes the status until libvirt fails or ctx ends, and returns why. It calls refreshed after each time.
func (h *Host) KeepStatusCurrent(ctx context.Context, refreshed func(*hypervisor.Facts)) error {
	for {
		stale := h.stale.Next()
		facts, err := h.AskFacts(ctx)
		if err != nil {
			return err
		}
		var foreign []hypervisor.ForeignDomain
		err = h.AwaitListing(ctx, func(ctx context.Context) (err error) {
			foreign, err = h.hypervisor.Foreign(ctx)
			return err
		})
		if err != nil {
			return err
		}
		h.mu.Lock()
		asked, exactSpace := h.spaceAsked, h.spaceAsked > h.spaceAnswered
		h.mu.Unlock()
		h.setReady(facts, h.describe(ctx, facts, foreign, exactSpace))
		if exactSpace {
			h.mu.Update(func() { h.spaceAnswered = asked })
		}
		refreshed(facts)
		select {
		case <-stale:
		case <-time.After(RefreshInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (h *Host) setReady(facts *hypervisor.Facts, status *droverv1.HostStatus) {
	h.mu.Update(func() {
		if h.facts == nil {
			h.config.Logger.Info("libvirt is ready", "libvirt", facts.LibvirtVersion, "qemu", facts.QEMUVersion, "cpu", facts.CPU.Model)
		}
		h.facts = facts
		// An unchanged status keeps its pointer, which makes reports quick to compare.
		if !object.Same(h.status, status) {
			h.status = status
		}
	})
}

// SetNotReady records that libvirt has stopped answering.
func (h *Host) SetNotReady(cause error) {
	status := h.notReady(cause.Error())
	h.mu.Update(func() {
		if !object.Same(h.status, status) {
			h.config.Logger.Warn("the host is not ready", "error", cause)
			h.status, h.facts = status, nil
		}
	})
}

// StopAwaitingStatus makes the host not ready if libvirt has yet to answer or fail.
func (h *Host) StopAwaitingStatus() {
	h.mu.Update(func() {
		h.status = cmp.Or(h.status, h.notReady("its agent has just started, and has yet to hear from libvirt"))
	})
}

func (h *Host) notReady(why string) *droverv1.HostStatus {
	return &droverv1.HostStatus{
		Phase: droverv1.HostPhase_HOST_PHASE_NOT_READY, Message: why, JournalId: h.config.JournalID, BootId: h.config.BootID,
	}
}
