// Package replay plays recorded load on a made-up cluster, and counts what a balancer leaves unserved.
//
// Every VM has the same size, so the first placement is even by reservations. At each step of the recording a host serves what its
// CPUs allow, and the balancer then sees that step and may move VMs before the next. A move takes no time, and costs nothing.
package replay

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"
)

// The size of every VM, and the memory of every host.
const vmCPUs, vmGiB, hostGiB = 4, 8, 512

// interval is the time between two lines of a trace.
const interval = 5 * time.Minute

// Trace is one VM's use.
type Trace struct {
	Name string
	// CPU and Memory are shares of its size, for each step.
	CPU, Memory []float64
}

// Read reads a tar.gz with a file for each VM, whose lines have its CPU and its memory in percent. The traces are in order of name.
func Read(path string) (traces []Trace, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for archive := tar.NewReader(unzipped); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if entry.Typeflag != tar.TypeReg {
			continue
		}
		trace, err := readTrace(entry.Name, archive)
		if err == nil && (len(trace.CPU) == 0 || len(traces) > 0 && len(trace.CPU) != len(traces[0].CPU)) {
			err = errors.New("every trace must have the same number of lines, and at least one")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", path, entry.Name, err)
		}
		traces = append(traces, trace)
	}
	if len(traces) == 0 {
		return nil, fmt.Errorf("%s has no traces", path)
	}
	slices.SortFunc(traces, func(a, b Trace) int { return strings.Compare(a.Name, b.Name) })
	return traces, nil
}

func readTrace(name string, from io.Reader) (Trace, error) {
	trace, lines := Trace{Name: name}, bufio.NewScanner(from)
	for n := 1; lines.Scan(); n++ {
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		var cpu, memory float64
		if _, err := fmt.Sscan(lines.Text(), &cpu, &memory); err != nil || !(cpu >= 0 && memory >= 0) {
			return trace, fmt.Errorf("line %d does not have two percentages", n)
		}
		trace.CPU, trace.Memory = append(trace.CPU, min(cpu/100, 1)), append(trace.Memory, min(memory/100, 1))
	}
	return trace, lines.Err()
}

// Cluster is some VMs on some hosts, at one step. Both are known by their numbers.
type Cluster struct {
	traces []Trace
	hosts  int
	// cpus is what each host has. It is near what was asked for, and makes the mean load exact.
	cpus   float64
	hostOf []int
	step   int
	moves  int
}

// demand returns the CPUs that a VM wants now.
func (c *Cluster) demand(vm int) float64 { return vmCPUs * c.traces[vm].CPU[c.step] }

// loads returns the share of each host's CPUs that is wanted now.
func (c *Cluster) loads() []float64 {
	loads := make([]float64, c.hosts)
	for vm, host := range c.hostOf {
		loads[host] += c.demand(vm) / c.cpus
	}
	return loads
}

func (c *Cluster) move(vm, to int) {
	c.hostOf[vm] = to
	c.moves++
}

// Balancer looks at a cluster after each step, and may move VMs. Each cluster gets one of its own.
type Balancer interface{ Balance(*Cluster) error }

// Result sums up some replays.
type Result struct {
	// Wanted and Unserved are in CPU-hours.
	Wanted, Unserved float64
	Migrations       int
}

// Plus adds two results.
func (r Result) Plus(other Result) Result {
	return Result{r.Wanted + other.Wanted, r.Unserved + other.Unserved, r.Migrations + other.Migrations}
}

// Setup says how traces become clusters. The sizes are approximate.
type Setup struct {
	VMsPerCluster, HostCPUs int
	// MeanLoad is the share of a cluster's CPUs that is wanted over the whole replay.
	MeanLoad float64
}

// Play shuffles the traces in a fixed way, divides them into clusters, and replays each.
func Play(traces []Trace, setup Setup, newBalancer func() Balancer) (total Result, _ error) {
	traces = slices.Clone(traces)
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(traces), func(i, j int) { traces[i], traces[j] = traces[j], traces[i] })
	clusters := max(len(traces)/setup.VMsPerCluster, 1)
	for part := range slices.Chunk(traces, (len(traces)+clusters-1)/clusters) {
		result, err := newCluster(part, setup).play(newBalancer())
		if err != nil {
			return total, err
		}
		total = total.Plus(result)
	}
	return total, nil
}

func newCluster(traces []Trace, setup Setup) *Cluster {
	wanted := 0.0
	for _, trace := range traces {
		for _, share := range trace.CPU {
			wanted += vmCPUs * share / float64(len(trace.CPU))
		}
	}
	c := &Cluster{traces: traces, hosts: max(int(math.Round(wanted/setup.MeanLoad/float64(setup.HostCPUs))), 2)}
	c.cpus = max(wanted/setup.MeanLoad/float64(c.hosts), vmCPUs)
	for vm := range traces {
		c.hostOf = append(c.hostOf, vm%c.hosts)
	}
	return c
}

func (c *Cluster) play(b Balancer) (result Result, _ error) {
	for c.step = range c.traces[0].CPU {
		for _, load := range c.loads() {
			result.Wanted += load * c.cpus * interval.Hours()
			result.Unserved += max(load-1, 0) * c.cpus * interval.Hours()
		}
		if err := b.Balance(c); err != nil {
			return result, err
		}
	}
	result.Migrations = c.moves
	return result, nil
}
