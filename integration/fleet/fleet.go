// Package fleet runs thousands of simulated hosts in one process.
//
// Each is the real agent, with its own certificate, journal, port and connection to the leader, over the
// model hypervisor. Guests boot at once and execute nothing, and memory is copied at the speed of a link.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing/fstest"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	pumpInterval = 100 * time.Millisecond
	// A host keeps open its journal, its port and its stream. The spare files are for migrations.
	filesPerHost, spareFiles = 3, 1000
	// maxHandshakes limits the concurrent TLS handshakes, which would time out on the few CPUs that all hosts share.
	maxHandshakes = 64
	maxHosts      = 1 << 16
)

// link is 25 Gbit/s.
var link = model.Link{BytesPerSecond: 3 << 30, Pump: pumpInterval}

// Config describes a fleet.
type Config struct {
	Hosts int
	// Dir takes the agents' files.
	Dir string
	// Pool is the storage that all hosts share.
	Pool         storage.Directory
	Authority    *pki.Authority
	Coordinators []string
	// Port is where each agent listens, on an address of its own in 127.1.0.0/16.
	Port uint16
	Log  hclog.Logger
}

// CheckSize says why one process cannot hold a fleet, or returns nil if it can.
func CheckSize(hosts int) error {
	if hosts < 1 || hosts > maxHosts {
		return fmt.Errorf("a simulated fleet has from 1 to %d hosts, not %d", maxHosts, hosts)
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if need := uint64(hosts*filesPerHost + min(spareFiles, 100*hosts)); need > limit.Max {
		return fmt.Errorf("%d simulated hosts need %d open files, and ulimit -Hn allows %d", hosts, need, limit.Max)
	}
	return nil
}

// Run runs a fleet until ctx ends or an agent fails.
func Run(ctx context.Context, config Config) error {
	if config.Hosts >= leastHostsToYield {
		lowerPriority()
	}
	// An agent that finds an operator's certificates makes none for its QEMU.
	tlsDir := filepath.Join(config.Dir, "qemu")
	ca, _ := config.Authority.Files()
	if err := errors.Join(os.MkdirAll(tlsDir, 0o755), os.WriteFile(filepath.Join(tlsDir, "ca-cert.pem"), ca, 0o644)); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	machines, boots := &model.Fleet{Link: link}, make(pacer)
	go boots.run(ctx)
	handshakes := make(chan struct{}, maxHandshakes)
	for i := range config.Hosts {
		// Making the agents one by one keeps them from starting faster than the process can connect them.
		agent, err := config.agent(i, tlsDir, handshakes)
		group.Go(func() error {
			if err == nil {
				err = daemon.Run(ctx, agent, paced{machines.Add(agent.MigrationAddress, Facts(Name(i), i)), boots})
			}
			if err != nil {
				return fmt.Errorf("host %s: %w", Name(i), err)
			}
			return nil
		})
		time.Sleep(time.Millisecond)
	}
	for pumps := time.Tick(pumpInterval); ; {
		select {
		case <-pumps:
			machines.Pump()
		case <-ctx.Done():
			return group.Wait()
		}
	}
}

func (c Config) agent(i int, tlsDir string, handshakes chan struct{}) (*daemon.Config, error) {
	pem, err := c.Authority.Issue(pki.Identity{Role: pki.Host, Name: Name(i)})
	if err != nil {
		return nil, err
	}
	credentials, err := pem.Credentials()
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)}), c.Port)
	return &daemon.Config{
		DataDir:          filepath.Join(c.Dir, Name(i)),
		Credentials:      credentials,
		Coordinators:     c.Coordinators,
		Peer:             service.Endpoint{Listen: address.String(), Advertise: address.String()},
		MigrationAddress: address.Addr().String(),
		QEMUTLSDir:       tlsDir,
		Accelerator:      droverv1.Accelerator_ACCELERATOR_KVM,
		Pools:            map[string]storage.Pool{c.Pool.Name: c.Pool},
		Media:            storage.Media(filepath.Join(c.Dir, Name(i), "media")),
		CPUOvercommit:    1, MemoryOvercommit: 1,
		Logger:  c.Log.Named(Name(i)),
		Machine: daemon.Machine{BootID: uuid.NewString(), Sys: fstest.MapFS{}, ConsoleDir: c.Dir, SharesDisk: true, Handshakes: handshakes},
	}, err
}
