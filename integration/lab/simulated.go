package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/object"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// ZoneLabel has the zone of a simulated host.
const ZoneLabel = "topology.kubernetes.io/zone"

// FleetCommand is the hidden command that calls RunFleet with its --dir.
const FleetCommand = "run-fleet"

// A simulated lab's coordinator has three ports in a row on 127.0.0.1.
const (
	apiOffset = iota
	raftOffset
	metricsOffset
	portsEach
)

// Simulated reports whether the lab's hosts are simulated.
func (l *Lab) Simulated() bool { return l.plan.FirstPort != 0 }

func (l *Lab) refuseSimulated(what string) error {
	if l.Simulated() {
		return usagef("cannot %s: the lab in %s is simulated, and has no libvirt, guests or network of its own", what, l.dir)
	}
	return nil
}

func (l *Lab) loopback(coordinator string, offset int) string {
	port := int(l.plan.FirstPort) + portsEach*slices.Index(l.plan.Coordinators, coordinator) + offset
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port)).String()
}

// MetricsURL returns where a coordinator of a simulated lab serves /metrics and /debug/pprof.
func (l *Lab) MetricsURL(coordinator string) string {
	return "http://" + l.loopback(coordinator, metricsOffset)
}

func (l *Lab) planSimulated(o Options) (err error) {
	if err := checkPrograms(o.BinDir, labProgram, coordinatorProgram); err != nil {
		return err
	}
	l.plan.Accelerator = droverv1.Accelerator_ACCELERATOR_KVM
	for i := range o.Simulated {
		l.plan.Hosts = append(l.plan.Hosts, fleet.Name(i))
	}
	l.plan.FirstPort, err = FreePorts(portsEach * len(l.plan.Coordinators))
	for _, name := range l.plan.Coordinators {
		l.plan.Servers = append(l.plan.Servers, l.loopback(name, apiOffset))
	}
	return err
}

// configureSimulated leaves every setting that affects speed at its default.
func (l *Lab) configureSimulated(name string) *configv1.Coordinator {
	config := &configv1.Coordinator{
		DataDir:       l.dir.coordinator(name, "data"),
		Tls:           tlsIn(l.dir.coordinator(name)),
		Api:           &configv1.Endpoint{Listen: l.loopback(name, apiOffset)},
		Raft:          &configv1.Endpoint{Listen: l.loopback(name, raftOffset)},
		AuthorityKey:  l.dir.coordinator(name, authorityKeyFile),
		MetricsListen: l.loopback(name, metricsOffset),
		Profiling:     true,
	}
	for _, member := range l.plan.Coordinators {
		config.InitialMembers = append(config.InitialMembers, &configv1.Member{Name: member, Address: l.loopback(member, raftOffset)})
	}
	return config
}

func (l *Lab) spawnSimulated(ctx context.Context, t Target, program string) error {
	command := []string{program, "--config", l.dir.coordinator(t.name, coordinatorConfig)}
	if t == Fleet() {
		command = []string{program, FleetCommand, "--dir", l.Dir()}
	}
	return l.supervisor.Spawn(ctx, supervisor.Daemon{ID: t.id(), Bare: true, Command: command, Env: daemonEnv(), Log: l.dir.log(t.logName())})
}

func (l *Lab) bootSimulated(ctx context.Context) error {
	// The fleet finds the lab as any other process does.
	if err := errors.Join(os.Mkdir(l.PoolDir(), 0o755), l.publish()); err != nil {
		return err
	}
	coordinators := slices.DeleteFunc(l.daemons(), func(t Target) bool { return t == Fleet() })
	for _, t := range coordinators {
		if err := l.spawn(ctx, t); err != nil {
			return err
		}
	}
	if err := l.awaitReady(ctx, coordinators...); err != nil {
		return err
	}
	if err := l.labelZones(ctx); err != nil {
		return err
	}
	return l.spawn(ctx, Fleet())
}

func (l *Lab) labelZones(ctx context.Context) error {
	const perCall = 500
	c, err := l.Client()
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	var hosts []*droverv1.Object
	for i, name := range l.plan.Hosts {
		hosts = append(hosts, object.Wrap(&droverv1.Host{
			Metadata: &droverv1.ObjectMeta{Name: name, Labels: map[string]string{ZoneLabel: fleet.Zone(i)}},
		}))
	}
	for some := range slices.Chunk(hosts, perCall) {
		if _, err := c.Objects.Apply(ctx, &droverv1.ApplyRequest{Objects: some}); err != nil {
			return fmt.Errorf("label the hosts: %w", err)
		}
	}
	return nil
}

// RunFleet is the main function of the process that holds a simulated lab's hosts.
func (l *Lab) RunFleet(ctx context.Context) error {
	authority, err := l.Authority()
	if err != nil {
		return err
	}
	return fleet.Run(ctx, fleet.Config{
		Hosts: len(l.plan.Hosts), Dir: l.dir.path(hostsDir), Pool: storage.Directory{Name: Pool, Path: l.PoolDir()},
		Authority: authority, Coordinators: l.plan.Servers, Port: l.plan.FirstPort, // no other lab has that one
		Log: hclog.New(&hclog.LoggerOptions{Level: hclog.Warn}),
	})
}
