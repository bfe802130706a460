package replay

import (
	"fmt"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const gibibyte = 1024 * quantity.MiB

// Drover is the real planner with its default settings, run after every step.
type Drover struct {
	// FromFile gives it what a --from file would: plain means of the last half hour, and nothing of earlier moves. Otherwise it gets
	// what a leader has, from samples as agents would send them.
	FromFile bool

	book usage.Book
	// arrivals has the status of each VM that it has moved.
	arrivals map[int]*droverv1.VirtualMachineStatus
}

// Balance implements Balancer.
func (d *Drover) Balance(c *Cluster) error {
	s, err := d.describe(c).Consume()
	if err != nil {
		return err
	}
	now := time.Unix(0, 0).Add(time.Duration(c.step+1) * interval)
	if !d.FromFile {
		s = s.WithUsage(d.measure(c, s, now))
	}
	for _, step := range planner.Rebalance(s, &droverv1.RebalanceSpec{By: droverv1.RebalanceBy_REBALANCE_BY_USAGE}, nil).GetSteps() {
		vm, errVM := strconv.Atoi(step.GetVm())
		target, errTarget := strconv.Atoi(step.GetTarget())
		if errVM != nil || errTarget != nil || step.GetSource() != strconv.Itoa(c.hostOf[vm]) {
			return fmt.Errorf("the plan has a step that cannot be taken: %v", step)
		}
		c.move(vm, target)
		if d.arrivals == nil {
			d.arrivals = map[int]*droverv1.VirtualMachineStatus{}
		}
		d.arrivals[vm] = &droverv1.VirtualMachineStatus{RebalancedFrom: []string{step.GetSource()}, ArrivalTime: timestamppb.New(now)}
	}
	return nil
}

func milli(cpus float64) quantity.MilliCPU { return quantity.MilliCPU(cpus*1000 + 0.5) }

// describe names hosts and VMs by their numbers. Hosts have room for any VM, as the other balancers know no reservations.
func (d *Drover) describe(c *Cluster) (cluster state.Description) {
	capacity := quantity.Resources{CPU: milli(c.cpus), Memory: hostGiB * gibibyte}
	for host := range c.hosts {
		cluster.Objects = append(cluster.Objects, &droverv1.Host{
			Metadata: &droverv1.ObjectMeta{Name: strconv.Itoa(host)}, Status: &droverv1.HostStatus{Capacity: capacity.Proto()},
		})
	}
	for vm, host := range c.hostOf {
		status := &droverv1.VirtualMachineStatus{Host: strconv.Itoa(host)}
		if d.FromFile {
			status.Usage = c.halfHourMean(vm).Proto()
		} else {
			status.RebalancedFrom, status.ArrivalTime = d.arrivals[vm].GetRebalancedFrom(), d.arrivals[vm].GetArrivalTime()
		}
		cluster.Objects = append(cluster.Objects, &droverv1.VirtualMachine{
			Metadata: &droverv1.ObjectMeta{Name: strconv.Itoa(vm), Uid: strconv.Itoa(vm)},
			Spec:     &droverv1.VirtualMachineSpec{Vcpus: vmCPUs, Memory: (vmGiB * gibibyte).String()}, Status: status,
		})
	}
	return cluster
}

func (c *Cluster) halfHourMean(vm int) quantity.Resources {
	first := max(c.step+1-int(30*time.Minute/interval), 0)
	var cpu, memory float64
	for step := first; step <= c.step; step++ {
		cpu += c.traces[vm].CPU[step] / float64(c.step+1-first)
		memory += c.traces[vm].Memory[step] / float64(c.step+1-first)
	}
	return quantity.Resources{CPU: milli(vmCPUs * cpu), Memory: quantity.Bytes(memory*vmGiB*1024) * quantity.MiB}
}

// measure gives the book a sample from each host. On one that is short, all guests get the same part of what they want.
func (d *Drover) measure(c *Cluster, s *state.State, now time.Time) *usage.Snapshot {
	loads, samples := c.loads(), make([]nodev1.LoadSample, c.hosts)
	for vm, host := range c.hostOf {
		served := c.demand(vm) / max(loads[host], 1)
		guest := &nodev1.GuestLoad{
			Uid: strconv.Itoa(vm), Cpu: uint32(milli(served)), CpuWait: uint32(milli(c.demand(vm) - served)),
			Memory: uint64(c.traces[vm].Memory[c.step] * vmGiB * float64(gibibyte)),
		}
		samples[host].Guests = append(samples[host].Guests, guest)
		samples[host].Cpu += guest.GetCpu()
		samples[host].Memory += guest.GetMemory()
	}
	for host := range samples {
		samples[host].Milliseconds = uint32(interval.Milliseconds())
		d.book.Add(usage.Origin{Host: strconv.Itoa(host), SharedCPUs: milli(c.cpus), VM: s.VMWithUID}, &samples[host], s.UsageWindow(), now)
	}
	return d.book.Snapshot(s.UsageWindow(), now)
}
