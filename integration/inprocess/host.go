package inprocess

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing/fstest"
	"time"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/inprocess/network"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Every host has these two pools.
const (
	LocalPool  = "local"
	SharedPool = "shared"
)

// Host is a machine with an agent and a libvirt. Its journal and disks outlast its agent and its boots.
//
// The methods that break something never wait, so they can be called from At.
type Host struct {
	Name    string
	cluster *Cluster
	libvirt *model.Host
	// logDir has libvirt's log of each domain.
	logDir string

	mu              sync.Mutex
	on, libvirtDown bool
	boots, journals int
	device          FenceDevice
	// watchdog is that of the latest boot.
	watchdog *model.Watchdog
	// agent is the latest to have been started.
	agent *agent
	traps map[Point]func()
}

// agent is one process of a host's agent.
type agent struct {
	process  *network.Process
	libvirt  *model.Host
	watchdog *model.WatchdogFile
	// stop is SIGTERM, and kill is SIGKILL.
	stop, kill func()
	killed     bool
	exited     chan struct{}
}

func (c *Cluster) newHost(name string) *Host {
	return &Host{
		Name: name, cluster: c, libvirt: c.fleet.Add(name, fleet.Facts(name, 0)), logDir: c.makeDir(name, "log"), traps: map[Point]func(){},
	}
}

func (h *Host) String() string { return h.Name }

func (h *Host) bootID() string { return fmt.Sprintf("%s-boot-%d", h, h.boots) }

// Status returns what the cluster has on record, or nil if it does not know the host.
func (h *Host) Status() *droverv1.HostStatus {
	stored, _ := client.Get[*droverv1.Host](h.cluster.Context(), h.cluster.Admin, h.Name) // an error leaves it nil
	return stored.GetStatus()
}

// PowerOn boots the host if it is off, and starts libvirtd and the agent if they are down.
func (h *Host) PowerOn() {
	h.mu.Lock()
	if !h.on {
		h.cluster.Tell("%s boots", h)
		h.on = true
		h.boots++
		h.watchdog = &model.Watchdog{Now: time.Now}
		h.cluster.network.SetPlugged(h.Name, true)
	}
	if h.libvirtDown {
		h.cluster.Tell("the libvirtd of %s starts", h)
		h.libvirtDown = false
		h.libvirt.SetDown(false)
	}
	h.mu.Unlock()
	h.StartAgent()
}

// PowerOff ends the agent and every guest. Other machines notice only the silence.
func (h *Host) PowerOff() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.on {
		return
	}
	h.cluster.Tell("%s loses its power", h)
	h.on, h.libvirtDown = false, true
	h.cluster.network.SetPlugged(h.Name, false)
	h.cluster.safety.hostLost(h.Name)
	h.killAgentLocked()
	h.cluster.safety.fault(h.Name, func() {
		h.libvirt.SetDown(true)
		h.libvirt.Kill()
	})
}

// IsOn reports whether the host has power.
func (h *Host) IsOn() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.on
}

// KillLibvirt ends libvirtd, until PowerOn. Guests run on.
func (h *Host) KillLibvirt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cluster.Tell("the libvirtd of %s is killed", h)
	h.libvirtDown = true
	h.cluster.safety.fault(h.Name, func() { h.libvirt.SetDown(true) })
}

// KillAgent is SIGKILL for the agent.
func (h *Host) KillAgent() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.killAgentLocked()
}

func (h *Host) killAgentLocked() {
	a := h.agent
	if a == nil || a.killed {
		return
	}
	h.cluster.Tell("the agent of %s is killed", h)
	a.killed = true
	a.process.Kill()
	a.watchdog.Die()
	h.cluster.safety.fault(h.Name, a.libvirt.Close)
	if a.kill != nil {
		a.kill()
	}
}

// StopAgent is SIGTERM for the agent. The channel is closed once that has exited.
func (h *Host) StopAgent() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cluster.Tell("the agent of %s is asked to stop", h)
	h.agent.stop()
	return h.agent.exited
}

// LoseJournal kills the agent, and gives the next one an empty data directory.
func (h *Host) LoseJournal() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cluster.safety.journalLost(h.Name)
	h.killAgentLocked()
	h.cluster.Tell("%s loses its journal", h)
	h.journals++
}

// SetFenceDevice sets what a fence of the host does from now on.
func (h *Host) SetFenceDevice(device FenceDevice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.device = device
}

func (h *Host) fenceDevice() FenceDevice {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.device
}

// StartAgent starts the agent, unless it runs or the host is off.
func (h *Host) StartAgent() {
	h.mu.Lock()
	defer h.mu.Unlock()
	previous := h.agent
	if !h.on || previous != nil && !previous.killed {
		return
	}
	c := h.cluster
	c.Tell("the agent of %s starts", h)
	ctx, stop := context.WithCancel(context.Background())
	a := &agent{process: c.network.Start(h.Name), libvirt: h.libvirt.Connect(), stop: stop, exited: make(chan struct{})}
	a.watchdog = h.watchdog.ForProcess()
	h.agent = a
	config := h.agentConfig(a)
	var libvirt hypervisor.Hypervisor = agentsLibvirt{a.libvirt, h, a}
	if c.options.Sabotage != nil {
		libvirt = c.options.Sabotage(libvirt)
	}
	go func() {
		defer close(a.exited)
		defer stop()
		if previous != nil {
			<-previous.exited
		}
		err := daemon.Run(ctx, config, libvirt)
		h.mu.Lock()
		defer h.mu.Unlock()
		if !a.killed && (err != nil || ctx.Err() == nil) {
			c.Errorf("the agent of %s has ended: %v", h, err)
		}
		if h.agent == a {
			h.killAgentLocked()
		}
	}()
}

func (h *Host) agentConfig(a *agent) *daemon.Config {
	c := h.cluster
	// An agent that finds an operator's certificates makes none for its QEMU.
	qemuTLS := c.makeDir(h.Name, "qemu")
	ca, _ := c.authority.Files()
	c.Check(os.WriteFile(filepath.Join(qemuTLS, "ca-cert.pem"), ca, 0o644))
	peer := net.JoinHostPort(h.Name, "7422")
	return &daemon.Config{
		DataDir:          c.makeDir(h.Name, fmt.Sprint("agent-", h.journals)),
		Credentials:      c.issue(pki.Host, h.Name),
		Coordinators:     c.apiAddresses(),
		Peer:             service.Endpoint{Listen: peer, Advertise: peer},
		MigrationAddress: h.Name,
		QEMUTLSDir:       qemuTLS,
		Accelerator:      droverv1.Accelerator_ACCELERATOR_KVM,
		Pools: map[string]storage.Pool{
			LocalPool:  storage.Directory{Name: LocalPool, Path: c.makeDir(h.Name, LocalPool), Local: true},
			SharedPool: storage.Directory{Name: SharedPool, Path: c.makeDir(SharedPool)},
		},
		Media:            storage.Media(c.makeDir(h.Name, "media")),
		CPUOvercommit:    1,
		MemoryOvercommit: 1,
		Watchdog:         h.watchdogSettings(a),
		Logger:           c.log.logger(h.Name),
		Machine: daemon.Machine{
			BootID: h.bootID(), Sys: fstest.MapFS{}, ConsoleDir: h.logDir, SharesDisk: true,
			Dialer: a.process.Dial, Listen: a.process.Listen,
			BeforeStep: func(_ context.Context, step string) { h.reach(a, Point(step)) },
			OnStart: func(kill func()) {
				h.mu.Lock()
				defer h.mu.Unlock()
				a.kill = kill
				if a.killed {
					kill()
				}
			},
		},
	}
}

// Volumes returns the names of the files in the host's local pool, hidden ones included.
func (h *Host) Volumes() (names []string) {
	entries, err := os.ReadDir(h.cluster.makeDir(h.Name, LocalPool))
	h.cluster.Check(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
