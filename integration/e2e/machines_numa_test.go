package e2e

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/integration/lab/machine"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const hugePagesOf = "/sys/devices/system/node/node%d/hugepages/hugepages-2048kB/"

// offerNodes has a host share CPU 0. Its node 0 then offers CPU 1 and 256 MiB of huge pages, and its node 1 the CPUs 2 and 3 and 384 MiB.
func (m machines) offerNodes(host string) {
	setPages := func(m machines, first, second int) {
		m.sh(host, "echo %d >"+hugePagesOf+"nr_hugepages; echo %d >"+hugePagesOf+"nr_hugepages", first, 0, second, 1)
	}
	m.afterwards(func(m machines) {
		setPages(m, 0, 0)
		m.reconfigure(host, func(agent *configv1.Agent) { agent.DedicatedCpus = "" })
	})
	m.sh(host, "sync; sysctl vm.drop_caches=3 vm.compact_memory=1")
	setPages(m, 128, 192)
	m.reconfigure(host, func(agent *configv1.Agent) { agent.DedicatedCpus = "1-3" })
	m.until(host+" reports its CPUs and pages", func() bool {
		var offers []string
		for _, node := range m.hostStatus(host).GetTopology().GetNodes() {
			offers = append(offers, fmt.Sprint(node.GetDedicatedCpus(), ":", node.GetHugePages()["2Mi"]))
		}
		return slices.Equal(offers, []string{"1:128", "2-3:192"})
	})
}

// threadsOf returns where the host's kernel lets a guest's threads run, as "others=2-3 vcpu0=2 vcpu1=3". The first has
// every CPU that any other thread may use.
func (m machines) threadsOf(name, host string) string {
	m.Helper()
	listed := m.sh(host, `cd /proc/$(cat /run/libvirt/qemu/%s.pid)/task
		awk -F '\t' '/^Name:/ { thread = $2 ~ /^CPU .\/KVM$/ ? "vcpu" substr($2, 5, 1) "=" : "" }
			/^Cpus_allowed_list:/ { print thread $2 }' */status | sort -u`, name)
	others, vcpus := cpuset.New(), ""
	for thread := range strings.FieldsSeq(listed) {
		if cpus, err := cpuset.Parse(thread); err == nil {
			others = others.Union(cpus)
		} else {
			vcpus += " " + thread
		}
	}
	return "others=" + others.String() + vcpus
}

// pagesOf returns how many huge pages a guest has in each of its host's nodes, as "N0=64 N1=64".
func (m machines) pagesOf(name, host string) string {
	m.Helper()
	return m.sh(host, `grep -w huge /proc/$(cat /run/libvirt/qemu/%s.pid)/numa_maps | grep -o 'N[0-9]=[0-9]*' |
		awk -F = '{ pages[$1] += $2 } END { for (node in pages) print node "=" pages[node] }' | sort | xargs`, name)
}

func (m machines) hasParts(name, host, threads, pages string) {
	m.Helper()
	m.same("where the threads of "+name+" may run", m.threadsOf(name, host), threads)
	m.same("where the pages of "+name+" are", m.pagesOf(name, host), pages)
}

// occupy starts a guest that only takes one dedicated CPU and some huge pages.
func (m machines) occupy(name, host, memory string) {
	m.launch(m.firmwareOnlyWith(name, "memory: %s, hugePages: 2Mi, cpu: {mode: none, dedicated: true}", memory), host)
}

func (m machines) testNUMA() {
	ordinary := m.guestOn(m.portable("ordinary"), bookworm)
	m.hasParts(ordinary.name, bookworm, "others=0-3 vcpu0=0-3", "")
	for _, host := range m.lab.Hosts() {
		m.offerNodes(host)
	}
	m.run("shared", func(m machines) {
		const onShared = "others=0 vcpu0=0"
		m.eventually("the guest that was running has left the dedicated CPUs", func() bool {
			return m.threadsOf(ordinary.name, bookworm) == onShared
		})
		m.migrate(ordinary, trixie)
		m.hasParts(ordinary.name, trixie, onShared, "")
	})
	m.run("dedicated", machines.testDedicatedCPUs)
	m.run("two-nodes", machines.testTwoNodes)
}

func (m machines) testDedicatedCPUs() {
	vm := m.portableWith("db", "hugePages: 2Mi, maxVcpus: 2, maxMemory: 1Gi")
	vm.Spec.Cpu.Dedicated = true
	db := m.guestOn(vm, bookworm)
	m.hasParts("db", bookworm, "others=1 vcpu0=1", "N0=96")

	m.occupy("neighbour", trixie, "64Mi")
	m.hasParts("neighbour", trixie, "others=1 vcpu0=1", "N0=32")
	m.migrate(db, trixie)
	m.hasParts("db", trixie, "others=2 vcpu0=2", "N1=96")
	m.contains(m.virsh(trixie, "dumpxml", "db"), "<vcpupin vcpu='0' cpuset='2'/>", "<memory mode='strict' nodeset='1'/>")

	blocks := m.files(db, "/sys/devices/system/memory/memory*/online")
	hasGrown := func(host string) {
		m.Helper()
		m.livesOn(db, host)
		m.awaitFiles(db, "/sys/devices/system/cpu/cpu*/topology/physical_package_id", "0 1")
		m.awaitFiles(db, "/sys/devices/system/memory/memory*/online", blocks+" 1")
		m.hasParts("db", host, "others=2-3 vcpu0=2 vcpu1=3", "N1=160")
	}
	m.change("db", func(spec *droverv1.VirtualMachineSpec) { spec.Vcpus, spec.Memory = 2, "320Mi" })
	hasGrown(trixie)

	m.run("refused", func(m machines) {
		m.occupy("large", bookworm, "288Mi")
		m.refusesToMigrate("db",
			"node 0 has 1 dedicated CPU free (2 needed) and 128 huge pages of 2Mi free (160 needed)",
			"node 1 has 1 dedicated CPU free (2 needed) and 48 huge pages of 2Mi free (160 needed)")
	})
	m.until("the other host has room again", func() bool { return m.try("migrate db --dry-run").status == 0 })
	m.migrate(db, bookworm)
	hasGrown(bookworm)
	m.same("the free pages that it has left behind", m.sh(trixie, "cat "+hugePagesOf+"free_hugepages", 1), "192")
}

func (m machines) testTwoNodes() {
	vm := m.portableWith("wide", "vcpus: 2, memory: 256Mi, hugePages: 2Mi, numa: {nodes: 2}")
	vm.Spec.Cpu.Dedicated = true
	// On an emulated host, a kernel that starts its second CPU while it boots can hang. The guest starts it when it is first asked for a file.
	vm.Spec.Boot.Cmdline += " maxcpus=1"
	// An earlier guest keeps its CPUs until its host has removed it.
	m.until("only the ordinary guest is left", func() bool { return strings.TrimSpace(m.drover("get vms -o name")) == "vm/ordinary" })
	wide := m.guestOn(vm, trixie)
	for i, host := range []string{trixie, bookworm} {
		if i > 0 {
			m.migrate(wide, host)
		}
		m.same("the CPUs of the guest's nodes", m.files(wide, "/sys/devices/system/node/node*/cpulist"), "0 1")
		m.hasParts("wide", host, "others=1-2 vcpu0=1 vcpu1=2", "N0=64 N1=64")
	}
}

func (m machines) testPCI() {
	driver := func(m machines, host string) string {
		return m.sh(host, "basename $(readlink /sys/bus/pci/devices/%s/driver)", machine.SpareDiskAddress)
	}
	for _, host := range m.lab.Hosts() {
		m.run(host, func(m machines) {
			m.afterwards(func(m machines) {
				m.reconfigure(host, func(agent *configv1.Agent) { agent.PciDevices = nil })
				m.until(host+" offers no device", func() bool { return len(m.hostStatus(host).GetTopology().GetPciDevices()) == 0 })
			})
			m.reconfigure(host, func(agent *configv1.Agent) { agent.PciDevices = []string{machine.SpareDiskID} })
			m.until(host+" offers the device", func() bool { return len(m.hostStatus(host).GetTopology().GetPciDevices()) == 1 })
			m.run("assigned", func(m machines) {
				m.assignsSpareDisk(host)
				m.same("the device's driver", driver(m, host), "vfio-pci")
			})
			m.eventually("the host has its device back", func() bool {
				got, _ := m.lab.Output(m.ctx(), host, "readlink", "/sys/bus/pci/devices/"+machine.SpareDiskAddress+"/driver") // none meanwhile
				return strings.HasSuffix(got, "/virtio-pci")
			})
		})
	}
}

// assignsSpareDisk gives a guest the one device that the cluster offers.
func (m machines) assignsSpareDisk(host string) {
	b := m.guestOn(m.portableWith("assigned-"+host, fmt.Sprintf("pciDevices: [%q]", machine.SpareDiskID)), host)
	m.awaitFiles(b, "/sys/block/vd*/serial", machine.SpareDiskSerial) // its own disk has none
	m.refusesToMigrate(b.name, "it has the PCI device "+machine.SpareDiskID+" assigned to it")

	for name, id := range map[string]string{"second": machine.SpareDiskID, "unoffered": machine.SpareCardID} {
		m.afterwards(func(m machines) { m.drover("delete vm %s", name) })
		m.succeeded(m.tryApply(m.firmwareOnlyWith(name, "cpu: {mode: none}, pciDevices: [%q]", id)))
		m.eventually(name+" is Pending with the reason", func() bool {
			status := m.vm(name).GetStatus()
			return status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING &&
				strings.Contains(status.GetMessage(), "too few free PCI devices")
		})
		explained := m.try("explain vm %s", name)
		m.contains(explained.stdout+explained.stderr, "it offers 0 free PCI devices "+id+" and the VM needs 1")
		m.shows(name, "")
	}
}
