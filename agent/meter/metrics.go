package meter

import (
	"github.com/prometheus/client_golang/prometheus"
)

var (
	hostCPU      = prometheus.NewDesc("drover_host_cpu_seconds_total", "The CPU time that the host has used, guests included.", nil, nil)
	hostMemory   = prometheus.NewDesc("drover_host_memory_used_bytes", "The memory that the host could not give to a new process.", nil, nil)
	hostPressure = prometheus.NewDesc("drover_host_pressure_ratio",
		"The share of the last ten seconds in which some task waited for the resource.", []string{"resource"}, nil)

	vmCPU        = ofVM("cpu_seconds_total", "The CPU time that the guest's QEMU has used.")
	vmCPUWait    = ofVM("cpu_wait_seconds_total", "The time that its vCPUs have waited for a CPU of the host.")
	vmMemory     = ofVM("memory_bytes", "The memory that the host has given it, in RAM or in swap.")
	vmSwapped    = ofVM("memory_swapped_bytes", "The part of that which is in swap.")
	vmDiskRead   = ofVM("disk_read_bytes_total", "What it has read from its disks.")
	vmDiskWrite  = ofVM("disk_written_bytes_total", "What it has written to them.")
	vmNetworkIn  = ofVM("network_received_bytes_total", "What its interfaces have received.")
	vmNetworkOut = ofVM("network_sent_bytes_total", "What they have sent.")
)

func ofVM(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("drover_vm_"+name, help, []string{"vm"}, nil)
}

// Collector exports a Meter's latest reading, so a scrape never waits for libvirt.
type Collector struct {
	Meter *Meter
	// VMs adds the series of each guest.
	VMs bool
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		hostCPU, hostMemory, hostPressure, vmCPU, vmCPUWait, vmMemory, vmSwapped, vmDiskRead, vmDiskWrite, vmNetworkIn, vmNetworkOut,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	c.Meter.mu.Lock()
	latest := c.Meter.latest
	c.Meter.mu.Unlock()
	if latest.time.IsZero() {
		return
	}
	counter := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter(hostCPU, latest.host.CPU.Seconds())
	gauge(hostMemory, float64(latest.host.Memory))
	if p := latest.host.Pressure; p != nil {
		gauge(hostPressure, p.GetCpu()/100, "cpu")
		gauge(hostPressure, p.GetMemory()/100, "memory")
		gauge(hostPressure, p.GetIo()/100, "io")
	}
	if !c.VMs {
		return
	}
	for _, g := range latest.guests {
		counter(vmCPU, g.CPU.Seconds(), g.name)
		counter(vmCPUWait, g.CPUWait.Seconds(), g.name)
		gauge(vmMemory, float64(g.Memory), g.name)
		gauge(vmSwapped, float64(g.Swapped), g.name)
		counter(vmNetworkIn, float64(g.NetworkIn), g.name)
		counter(vmNetworkOut, float64(g.NetworkOut), g.name)
		if g.Disks != nil {
			counter(vmDiskRead, float64(g.Disks.Read), g.name)
			counter(vmDiskWrite, float64(g.Disks.Written), g.name)
		}
	}
}
