package machine

import (
	"fmt"
	"strconv"
)

// A server has two NUMA nodes, each with half of its memory. Node 0 has the CPUs 0 and 1, and node 1 has 2 and 3.
const (
	serverNodes = 2
	cpusPerNode = 2
)

// A server has two PCI devices that it does not use, each in an IOMMU group of its own.
const (
	// SpareDiskID and SpareDiskAddress name a virtio disk that holds nothing. Whoever reads its serial number,
	// SpareDiskSerial, has had the device write to memory and raise an interrupt.
	SpareDiskID      = "1af4:1042"
	SpareDiskAddress = "0000:00:10.0"
	SpareDiskSerial  = "spare"
	// SpareCardID names QEMU's educational device, for which Linux has no driver.
	SpareCardID = "1234:11e8"
)

// serverArguments must come before any other device, as QEMU puts only those that follow the IOMMU behind it.
func (m Machine) serverArguments() []string {
	if !m.Server {
		return nil
	}
	args := []string{
		"-smp", fmt.Sprintf("sockets=%d,cores=%d,threads=1", serverNodes, cpusPerNode),
		"-device", "intel-iommu,intremap=on",
		"-blockdev", "null-co,node-name=spare,size=1048576,read-zeroes=on",
		"-device", "virtio-blk-pci,addr=10.0,drive=spare,disable-legacy=on,iommu_platform=on,num-queues=1,serial=" + SpareDiskSerial,
		"-device", "edu,addr=11.0",
	}
	if m.KVM {
		args = append(args, "-machine", "kernel-irqchip=split") // KVM's own I/O APIC cannot remap interrupts.
	}
	for node := range serverNodes {
		id, first := strconv.Itoa(node), node*cpusPerNode
		args = append(args, "-object", fmt.Sprintf("memory-backend-ram,id=node%s,size=%dM", id, m.MemoryMiB/serverNodes),
			"-numa", fmt.Sprintf("node,nodeid=%s,memdev=node%[1]s,cpus=%d-%d", id, first, first+cpusPerNode-1))
	}
	return args
}
