// Package bench measures Drover against its goals, with the built programs on labs of its own.
//
// A suite reports what it measured, and whether that meets the goal. It fails only if the work was
// not done, or was done wrong: a placement that breaks its rule is an error, and a slow one a figure.
// docs/performance.md has the methods and the current figures.
package bench

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options size a suite. A field that is left out takes the size that the suite's goal is stated for.
type Options struct {
	Hosts, VMs int
	Shape      Shape
	// Peer is a directory with etcd, kube-apiserver and kube-scheduler, if they are to be measured too.
	Peer string
	// Duration is how long a suite watches a cluster, if it does.
	Duration time.Duration
	// Rounds is how often real guests are moved or backed up.
	Rounds int
	// Traces is a file of recorded load, which is replayed in clusters of ClusterSize VMs, on hosts of HostCPUs.
	Traces                string
	ClusterSize, HostCPUs int
	// Emulate keeps real guests off KVM.
	Emulate bool
	// Profiles is a directory that gets the coordinator's CPU and heap profiles.
	Profiles string
	// BinDir holds the programs. Default: this program's directory.
	BinDir string
	Log    hclog.Logger
}

// Suite is one kind of measurement.
type Suite struct {
	Name, Summary string
	// Defaults has a value for each option that the suite takes.
	Defaults Options
	// Real is set if it runs guests, and so needs root and libvirt.
	Real    bool
	measure func(context.Context, *run) error
}

// Suites returns all that can be measured.
func Suites() []Suite {
	return []Suite{
		{"placement", "Time VMs from their creation to their committed placement", Options{
			Hosts: 5000, VMs: 10_000, Shape: Plain,
		}, false, measurePlacement},
		{"memory", "Weigh the coordinator, without agents and with them", Options{Hosts: 5000, VMs: 10_000}, false, measureMemory},
		{"idle", "Watch the leader of a fleet in which nothing happens", Options{
			Hosts: 5000, VMs: 50_000, Duration: 30 * time.Second,
		}, false, measureIdle},
		{"takeover", "Kill the leader, and time the agents' return", Options{Hosts: 5000, VMs: 10_000}, false, measureTakeover},
		{
			"scale", "Compare a large cluster with one a tenth of its size, plan on it, and restart it", Options{Hosts: 5000, VMs: 50_000},
			false, measureScale,
		},
		{"busy", "Time a write while the leader drains hosts, retries pending VMs, or sees hosts change", Options{
			Hosts: 5000, VMs: 7000, Duration: 15 * time.Second,
		}, false, measureBusy},
		{"soak", "Create, delete, drain and change leaders, and see what grows", Options{
			Hosts: 500, VMs: 5000, Duration: 10 * time.Minute,
		}, false, measureSoak},
		{"balance", "Replay recorded load through the balancer, beside models of Incus's and Proxmox's rules", Options{
			Traces: "../shared/conformance/traces/GCD_VMs.tar.gz", ClusterSize: 200, HostCPUs: 16,
		}, false, measureBalance},
		{
			"footprint", "Weigh an idle coordinator, and an idle agent on real libvirt", Options{Duration: 30 * time.Second}, true, measureFootprint,
		},
		{"migration", "Move an idle guest with drover, plain virsh and tuned virsh, in turn", Options{Rounds: 40}, true, measureIdleMove},
		{"freed", "Move a guest that has freed its memory over 1 Gbit/s, with drover and with virsh, in turn", Options{
			Rounds: 6,
		}, true, measureFreedMove},
		{"drain", "Move six real guests with drover drain and with a loop of virsh migrate, in turn", Options{Rounds: 4}, true, measureDrain},
		{"disks", "Back up and snapshot a guest with drover and with virsh, in turn", Options{Rounds: 7}, true, measureDisks},
		{
			"forecast", "Compare dry runs with the real moves that follow, for mixed guests, loads and links", Options{Rounds: 40},
			true, measureForecast,
		},
	}
}

// run is one run of a suite.
type run struct {
	Options
	// dir holds its labs, and is removed with them.
	dir    string
	report Report
}

// Run measures once, and leaves nothing behind.
func (s Suite) Run(ctx context.Context, o Options) (_ Report, err error) {
	d := s.Defaults
	o.Hosts = cmp.Or(o.Hosts, d.Hosts)
	o.VMs = cmp.Or(o.VMs, d.VMs)
	o.Shape = cmp.Or(o.Shape, Plain)
	o.Duration = cmp.Or(o.Duration, d.Duration)
	o.Rounds = cmp.Or(o.Rounds, d.Rounds)
	o.Traces, o.ClusterSize = cmp.Or(o.Traces, d.Traces), cmp.Or(o.ClusterSize, d.ClusterSize)
	o.HostCPUs = cmp.Or(o.HostCPUs, d.HostCPUs)
	o.Log = cmp.Or(o.Log, hclog.NewNullLogger())
	if o.BinDir == "" {
		self, err := os.Executable()
		if err != nil {
			return Report{}, err
		}
		o.BinDir = filepath.Dir(self)
	}
	r := &run{Options: o, report: Report{Suite: s.Name}}
	if d.Hosts > 0 {
		r.report.Hosts, r.report.VMs = o.Hosts, o.VMs
		if err := o.Shape.check(o.Hosts, o.VMs); err != nil {
			return Report{}, err
		}
	}
	if d.Shape != "" {
		r.report.Shape = o.Shape
	}
	r.dir, err = os.MkdirTemp("", "drover-bench-")
	if err != nil {
		return Report{}, err
	}
	err = s.measure(ctx, r)
	return r.report, errors.Join(err, os.RemoveAll(r.dir))
}

const (
	// patience only keeps a broken run from hanging.
	patience     = 10 * time.Minute
	pollInterval = 50 * time.Millisecond
)

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// until asks at an interval until the answer is yes.
func until(ctx context.Context, what string, interval time.Duration, done func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("gave up waiting until "+what))
	defer cancel()
	for {
		if ok, err := done(ctx); ok || err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if err := sleep(ctx, interval); err != nil {
			return err
		}
	}
}

func timed(work func() error) (time.Duration, error) {
	began := time.Now()
	err := work()
	return time.Since(began), err
}
