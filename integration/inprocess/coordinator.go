package inprocess

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/daemon"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Coordinator is a machine that runs one. Its Raft log outlasts its process.
type Coordinator struct {
	Name    string
	cluster *Cluster

	mu sync.Mutex
	// kill is nil while the process is down. exited is closed once the last process has released its files.
	kill   func()
	exited chan struct{}
}

func (c *Coordinator) endpoint(port string) service.Endpoint {
	address := net.JoinHostPort(c.Name, port)
	return service.Endpoint{Listen: address, Advertise: address}
}

func (c *Cluster) apiAddresses() (addresses []string) {
	for _, coordinator := range c.Coordinators {
		addresses = append(addresses, coordinator.endpoint(client.DefaultPort).Advertise)
	}
	return addresses
}

// Leader returns the coordinator that leads, once one does.
func (c *Cluster) Leader() *Coordinator {
	c.Helper()
	name := c.Status().GetLeader()
	return c.Coordinators[slices.IndexFunc(c.Coordinators, func(other *Coordinator) bool { return other.Name == name })]
}

// Start starts the coordinator, unless it runs.
func (c *Coordinator) Start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kill != nil {
		return
	}
	cluster := c.cluster
	cluster.Tell("the coordinator %s starts", c.Name)
	process := cluster.network.Start(c.Name)
	config := &daemon.Config{
		DataDir:           cluster.makeDir(c.Name),
		Credentials:       cluster.issue(pki.Coordinator, c.Name),
		Authority:         cluster.authority,
		API:               c.endpoint(client.DefaultPort),
		Raft:              c.endpoint(replica.DefaultPort),
		SnapshotThreshold: 64, // low, so that restarts and members that have fallen behind use snapshots
		Fencing:           powerSwitches{cluster},
		Logger:            cluster.log.logger(c.Name),
		Dialer:            process.Dial,
		Listen:            process.Listen,
	}
	for _, member := range cluster.Coordinators {
		address := member.endpoint(replica.DefaultPort).Advertise
		config.InitialMembers = append(config.InitialMembers, &droverv1.Member{Name: member.Name, RaftAddress: address})
	}

	ctx, cancel := context.WithCancel(context.Background())
	previous, exited := c.exited, make(chan struct{})
	c.exited = exited
	c.kill = func() {
		cancel()
		process.Kill()
	}
	go func() {
		defer close(exited)
		if previous != nil {
			<-previous
		}
		if err := daemon.Run(ctx, config); ctx.Err() == nil {
			cluster.Errorf("the coordinator %s has ended: %v", c.Name, err)
		}
	}()
}

// Kill ends the coordinator. Nobody hears from it again.
func (c *Coordinator) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kill != nil {
		c.cluster.Tell("the coordinator %s is killed", c.Name)
		c.kill()
		c.kill = nil
	}
}

// FenceDevice is how the device that cuts a host's power behaves.
type FenceDevice int

// The behaviours of a fence device.
const (
	DeviceWorks FenceDevice = iota
	// DeviceFails cuts nothing, and says so.
	DeviceFails
	// DeviceLies cuts nothing, and reports that the power is off.
	DeviceLies
)

// powerSwitches is the cluster's leader.Fencer.
type powerSwitches struct{ cluster *Cluster }

func (p powerSwitches) Off(ctx context.Context, host string) error {
	const answerTime = time.Second
	select {
	case <-time.After(answerTime):
	case <-ctx.Done():
		return ctx.Err()
	}
	switch h := p.cluster.Host(host); h.fenceDevice() {
	case DeviceFails:
		return errors.New("the device does not answer")
	case DeviceWorks:
		h.PowerOff()
	case DeviceLies:
	}
	return nil
}
