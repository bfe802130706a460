// Package machine describes a whole Debian machine to QEMU, and logs in to one.
//
// A machine starts from a root of package debian, which it never changes. All that sets it apart from
// the others is in its seed. This package starts no machine: it returns command lines.
package machine

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/debian"
)

// Machine is the hardware of one machine. Its paths are those that QEMU sees.
type Machine struct {
	UUID string
	// KVM runs it on hardware KVM. Otherwise QEMU emulates it, with AMD's SVM, so it has a /dev/kvm either way.
	KVM bool
	// Lacks are the features that its CPU does not have, in QEMU's names.
	Lacks     []string
	MemoryMiB int
	// Server gives it two NUMA nodes of two CPUs each, an IOMMU and spare PCI devices.
	Server bool
	Root   debian.Root
	// Disk is a qcow2 overlay of the root. Without one, what the machine writes is thrown away.
	Disk string
	// Seed is a file with the archive of a Seed.
	Seed string
	// Init is what it runs once the seed is unpacked. Default: systemd.
	Init string
	// Tap is the device that its network card is plugged into, if it has one.
	Tap     string
	Address netip.Addr
	// Journals maps the name of a journal, as given to Seed.ExportJournal, to the file that it is appended to.
	Journals map[string]string
}

// Arguments returns the arguments of the QEMU that runs m. Its console is QEMU's standard output. QEMU starts m
// again if it reboots, and exits if it powers off.
func (m Machine) Arguments() []string {
	args := slices.Concat(m.processor(), m.serverArguments(), m.drives(), []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio", "-machine", "q35", "-m", strconv.Itoa(m.MemoryMiB),
		"-kernel", m.Root.Kernel(), "-initrd", m.Root.Initrd(), "-append", m.kernelParameters(),
		"-device", "virtio-rng-pci", "-device", "virtio-serial-pci",
	})
	if m.UUID != "" {
		args = append(args, "-uuid", m.UUID)
	}
	if m.Tap != "" {
		args = append(args, "-netdev", "tap,id=uplink,script=no,downscript=no,ifname="+m.Tap,
			"-device", "virtio-net-pci,netdev=uplink,romfile=,mac="+macOf(m.Address).String())
	}
	for _, name := range slices.Sorted(maps.Keys(m.Journals)) {
		args = append(args, "-chardev", fmt.Sprintf("file,id=%s,append=on,path=%s", name, escape(m.Journals[name])),
			"-device", fmt.Sprintf("virtserialport,chardev=%s,name=%[1]s", name))
	}
	return args
}

func (m Machine) processor() []string {
	// Each busy CPU of an emulated machine keeps a real core busy.
	accelerator, cpu, count := "tcg", "max", "1"
	if m.KVM {
		accelerator = "kvm"
		cpu = "host"
		count = "2"
	}
	if m.Server {
		count = strconv.Itoa(serverNodes * cpusPerNode)
	}
	for _, feature := range m.Lacks {
		cpu += "," + feature + "=off"
	}
	return []string{"-accel", accelerator, "-cpu", cpu, "-smp", count}
}

func (m Machine) drives() []string {
	// With cache=unsafe, a flush still hands all data and qcow2 metadata to the real kernel, where they
	// survive a SIGKILL of QEMU. It only omits the fsync, and no lab outlives the real kernel.
	disk := "format=qcow2,cache=unsafe,file=" + escape(m.Disk)
	if m.Disk == "" {
		disk = "format=raw,snapshot=on,file=" + escape(m.Root.Disk())
	}
	return []string{"-drive", "if=virtio," + disk, "-drive", "if=virtio,format=raw,readonly=on,file=" + escape(m.Seed)}
}

func (m Machine) kernelParameters() string {
	// The timer check guards against broken hardware, and misfires when the real machine is busy.
	parameters := "root=/dev/vda rootfstype=ext4 rw console=ttyS0 TERM=dumb quiet no_timer_check net.ifnames=0" +
		" systemd.getty_auto=no systemd.ssh_auto=no"
	if !m.KVM {
		parameters += " mitigations=off" // An emulated CPU does not speculate.
	}
	if m.Server {
		parameters += " intel_iommu=on iommu=pt"
	}
	// The seed is unpacked before systemd starts, so that it can hold units and an fstab. A root has no hostname.
	return fmt.Sprintf(`%s init=/bin/sh -- -c "test -e /etc/hostname || tar -xmf /dev/vdb -C /; exec %s"`, parameters,
		cmp.Or(m.Init, "/sbin/init"))
}

// macOf is an address that neither a guest of libvirt's nor a bridge of the lab has.
func macOf(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x01}, address.AsSlice()...)
}

// escape makes a path fit into one of QEMU's lists of options.
func escape(path string) string { return strings.ReplaceAll(path, ",", ",,") }
