package gauge

import (
	"errors"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// QEMU returns what the kernel knows of a QEMU's use of CPUs and memory. libvirt has the same figures, but gives them only after
// asking QEMU, which may hang.
func QEMU(pid int) (hypervisor.GuestCounters, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return hypervisor.GuestCounters{}, err
	}
	stat, errStat := process.Stat()
	status, errStatus := process.NewStatus()
	threads, errThreads := procfs.AllThreads(pid)
	counters := hypervisor.GuestCounters{
		Process: pid, CPU: seconds(stat.CPUTime()), Memory: status.RssAnon + status.RssShmem + status.VmSwap, Swapped: status.VmSwap,
	}
	for _, thread := range threads {
		// QEMU names them "CPU 0/KVM", or "ALL CPUs/TCG". One that has ended meanwhile has no name.
		if name, _ := thread.Comm(); strings.Contains(name, "CPU") {
			waited, _ := thread.Schedstat() // a kernel without these shows no wait
			counters.CPUWait += time.Duration(waited.WaitingNanoseconds)
		}
	}
	return counters, errors.Join(errStat, errStatus, errThreads)
}

// Machine returns what this machine has used. Time that a hypervisor below it has taken away counts as used.
func Machine() (counters hypervisor.HostCounters, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return counters, err
	}
	stat, errStat := proc.Stat()
	memory, errMemory := proc.Meminfo()
	if err := errors.Join(errStat, errMemory); err != nil {
		return counters, err
	}
	if memory.MemTotalBytes == nil || memory.MemAvailableBytes == nil {
		return counters, errors.New("/proc/meminfo lacks MemAvailable")
	}
	cpu := stat.CPUTotal
	counters.CPU = seconds(cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal)
	counters.Memory = *memory.MemTotalBytes - min(*memory.MemAvailableBytes, *memory.MemTotalBytes)

	pressure := new(droverv1.Pressure)
	for resource, share := range map[string]*float64{"cpu": &pressure.Cpu, "memory": &pressure.Memory, "io": &pressure.Io} {
		if stalls, err := proc.PSIStatsForResource(resource); err == nil && stalls.Some != nil {
			*share, counters.Pressure = stalls.Some.Avg10, pressure
		}
	}
	return counters, nil
}
