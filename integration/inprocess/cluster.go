// Package inprocess runs a whole cluster inside one test, with no root, ports or child processes.
//
// The agents and coordinators are the product's own, with their journals, Raft, gRPC and TLS. Three things are
// replaced: libvirt by package model, TCP by package network, and the clock by testing/synctest, which skips
// every wait. The model reports each change of a guest as it happens, and a test fails as soon as one breaks a rule
// of safety.go: above all, that no VM runs twice.
//
// synctest moves the clock only while every goroutine waits on a channel or a timer. So if a test hangs, look in its
// stacks for a goroutine that waits for a sync.Mutex whose holder is waiting for the network or for time to pass.
package inprocess

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/integration/inprocess/network"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// patience is how long Await waits, on the test's clock.
	patience = 15 * time.Minute
	// Await asks less and less often, up to this interval.
	longestPoll  = 2 * time.Second
	pumpInterval = 100 * time.Millisecond
)

var showLog = flag.Bool("log", false, "print the cluster's log even if the test passes")

// Options describes a cluster.
type Options struct {
	Coordinators, Hosts int
	// Watchdogs has the hosts fence themselves.
	Watchdogs bool
	// Sabotage, if it is set, wraps the hypervisor that each agent is given.
	Sabotage func(hypervisor.Hypervisor) hypervisor.Hypervisor
}

// Cluster is a running cluster. Its methods, and those of its hosts and VMs, fail the test if they cannot do their job.
type Cluster struct {
	*testing.T
	// Admin is a client that reaches every coordinator, whichever links are cut.
	Admin        *client.Client
	Coordinators []*Coordinator
	Hosts        []*Host

	options   Options
	dir       string
	authority *pki.Authority
	network   *network.Network
	fleet     *model.Fleet
	safety    *safety
	log       *clusterLog
}

// Run starts a cluster, waits until its hosts are ready, and plays a story in it. It runs in parallel with other tests.
func Run(t *testing.T, options Options, story func(*Cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &Cluster{T: t, options: options, dir: t.TempDir(), network: network.New(), log: new(clusterLog)}
		var pumps sync.WaitGroup
		t.Cleanup(func() {
			pumps.Wait()
			c.shutDown()
		})
		c.start()
		pumps.Go(c.pump)
		c.AwaitRest()
		c.Await("the cluster has this build's feature level", func() bool { return c.Status().GetLevel() == uint32(version.CurrentLevel()) })
		story(c)
	})
}

func (c *Cluster) start() {
	authority, err := pki.NewAuthority()
	c.Check(err)
	c.authority = authority
	c.safety = &safety{
		log: c.log, guests: map[string]*guest{}, failing: map[string]int{}, stopsAllowed: map[string]bool{}, surveyed: map[string]bool{},
	}
	c.fleet = &model.Fleet{Link: model.Link{BytesPerSecond: 1 << 30, Pump: pumpInterval}, Observe: c.observe}

	for i := range c.options.Coordinators {
		c.Coordinators = append(c.Coordinators, &Coordinator{cluster: c, Name: fmt.Sprint("c", i+1)})
	}
	for i := range c.options.Hosts {
		c.Hosts = append(c.Hosts, c.newHost(fmt.Sprint("h", i+1)))
	}
	for _, coordinator := range c.Coordinators {
		coordinator.Start()
	}
	for _, h := range c.Hosts {
		h.PowerOn()
	}
	c.Admin, err = client.Dial(client.Config{
		Servers: c.apiAddresses(), Credentials: c.issue(pki.Admin, "test"), Patience: patience, Dialer: c.network.Start("admin").Dial,
	})
	c.Check(err)
}

func (c *Cluster) shutDown() {
	for _, broken := range c.safety.close() {
		c.Error(broken)
	}
	log := c.log.String()
	if c.Admin != nil {
		_ = c.Admin.Close() // it fails only if it is closed already
	}
	for _, h := range c.Hosts {
		h.KillAgent()
	}
	for _, coordinator := range c.Coordinators {
		coordinator.Kill()
	}
	time.Sleep(time.Minute) // for the goroutines that end only at a timeout
	if c.Failed() || *showLog {
		c.Log("the cluster's log:\n" + log)
	}
}

// pump copies the memory of migrating guests, over the links that are up.
func (c *Cluster) pump() {
	for ticks := time.Tick(pumpInterval); ; {
		select {
		case <-ticks:
		case <-c.Context().Done():
			return
		}
		for _, h := range c.Hosts {
			h.libvirt.Pump(func(peer string) bool { return c.network.Reaches(h.Name, peer) })
			h.resetIfDue()
		}
	}
}

func (c *Cluster) observe(change model.Change) {
	c.safety.observe(change)
	c.Host(change.Copy.Host).logDomain(change)
}

func (c *Cluster) issue(role pki.Role, name string) *pki.Credentials {
	pem, err := c.authority.Issue(pki.Identity{Role: role, Name: name})
	c.Check(err)
	credentials, err := pem.Credentials()
	c.Check(err)
	return credentials
}

// makeDir returns a directory under the test's own.
func (c *Cluster) makeDir(parts ...string) string {
	dir := filepath.Join(c.dir, filepath.Join(parts...))
	c.Check(os.MkdirAll(dir, 0o755))
	return dir
}

// Check ends the test at an error.
func (c *Cluster) Check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// Tell adds a line to the cluster's log, which is printed if the test fails.
func (c *Cluster) Tell(format string, args ...any) { c.log.tell(format, args...) }

// Await waits until a condition holds.
func (c *Cluster) Await(what string, holds func() bool) {
	c.Helper()
	if !c.poll(holds) {
		c.Fatalf("gave up waiting until %s", what)
	}
}

// poll reports false if the condition has not come to hold in time. It ends the test if a safety rule is broken meanwhile.
func (c *Cluster) poll(holds func() bool) bool {
	for began := time.Now(); !holds(); time.Sleep(min(pumpInterval+time.Since(began)/10, longestPoll)) {
		if c.safety.isBroken() {
			c.FailNow() // shutDown says which rule
		}
		if time.Since(began) > patience {
			return false
		}
	}
	return true
}

// Within returns a context for a call that may never be answered.
func (c *Cluster) Within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), limit)
	c.Cleanup(cancel)
	return ctx
}

// Status returns what the leader says of the cluster.
func (c *Cluster) Status() *droverv1.GetStatusResponse {
	c.Helper()
	status, err := c.Admin.Cluster.GetStatus(c.Context(), new(droverv1.GetStatusRequest))
	c.Check(err)
	return status
}

// Events counts the events so far by their reason.
func (c *Cluster) Events() map[string]int {
	c.Helper()
	events, err := c.Admin.ListEvents(c.Context(), new(droverv1.ListEventsRequest))
	c.Check(err)
	counts := map[string]int{}
	for _, event := range events {
		counts[event.GetReason()]++
	}
	return counts
}

// Host returns the host with a name, or nil.
func (c *Cluster) Host(name string) *Host {
	if i := slices.IndexFunc(c.Hosts, func(h *Host) bool { return h.Name == name }); i >= 0 {
		return c.Hosts[i]
	}
	return nil
}

// HostOtherThan returns the first host that is not one of those given.
func (c *Cluster) HostOtherThan(others ...*Host) *Host {
	return c.Hosts[slices.IndexFunc(c.Hosts, func(h *Host) bool { return !slices.Contains(others, h) })]
}

// Cut stops the traffic between two machines, given by name.
func (c *Cluster) Cut(a, b string) {
	c.Tell("the link between %s and %s is cut", a, b)
	c.network.Cut(a, b)
}

// Slow delays the traffic between two machines.
func (c *Cluster) Slow(a, b string, delay time.Duration) {
	c.Tell("the link between %s and %s takes %s", a, b, delay)
	c.network.Slow(a, b, delay)
}

// Isolate cuts a machine off from every host and coordinator.
func (c *Cluster) Isolate(name string) {
	c.Tell("%s is cut off", name)
	for _, h := range c.Hosts {
		c.network.Cut(name, h.Name)
	}
	for _, coordinator := range c.Coordinators {
		c.network.Cut(name, coordinator.Name)
	}
}

// Heal mends every link.
func (c *Cluster) Heal() {
	c.Tell("the network is healed")
	c.network.Heal()
}

// Repair heals the network, and starts every machine and process that is down.
func (c *Cluster) Repair() {
	c.network.Heal()
	for _, coordinator := range c.Coordinators {
		coordinator.Start()
	}
	for _, h := range c.Hosts {
		h.PowerOn()
	}
}
