package e2e

import (
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// testTPM has swtpm under AppArmor, and the copy of its state on NFS that squashes root. A secret goes each way live, and each way cold.
func (m machines) testTPM() {
	b := m.guestOn(m.portableWith("sealed", "tpm: true"), bookworm)
	for _, target := range []string{trixie, bookworm} {
		m.seal(b, "live to "+target)
		m.migrate(b, target)
		m.unseals(b, "live to "+target)
		m.contains(m.sh(target, "cat /proc/$(pgrep --exact swtpm)/attr/current"), "(enforce)")
	}
	for _, target := range []string{trixie, bookworm} {
		source := otherMachine(target)
		m.seal(b, "cold to "+target)
		m.succeeded(m.patiently("stop sealed --force --wait"))
		m.eventually(source+" has no state of a TPM", func() bool { return m.on(source, "ls", tpmDir) == "" })
		m.run("cold-to-"+target, func(m machines) {
			m.afterwards(func(m machines) { m.drover("uncordon %s", source) })
			m.drover("cordon %s", source)
			m.succeeded(m.patiently("start sealed --wait"))
			m.runsOn("sealed", target)
			b = m.awaitGuest("sealed")
			m.unseals(b, "cold to "+target)
		})
	}
}

// awaitTPMOnServer waits until the NFS server has the state that a host's swtpm has.
func (m machines) awaitTPMOnServer(name, host string) {
	m.Helper()
	own := fmt.Sprintf("%s/%s/tpm2/tpm2-00.permall", tpmDir, m.vm(name).GetMetadata().GetUid())
	m.eventually("the pool has the state of the TPM", func() bool {
		return m.sh(host, "md5sum <%s", own) == m.sh(lab.NFS, "tar -xOf %s/%s.raw.tpm | md5sum", lab.MachinePoolDir, name)
	})
}

// testDevices checks what only KVM, the agent's sandbox or a whole kernel can show. One guest has it all, as a boot takes a minute.
func (m machines) testDevices() {
	for _, host := range m.lab.Hosts() {
		m.addVLAN(host)
	}
	documents, err := manifest.Read("windows", []byte(m.drover("create vm windows --os windows --pool lab --network lab --dry-run")))
	m.check(err)
	windows, _ := documents[0].Object.(*droverv1.VirtualMachine)
	vm := m.portableWith("desktop", "display: VNC, clock: LocalTime")
	vm.Spec.Hyperv = windows.GetSpec().GetHyperv()
	vm.Spec.Interfaces[0].Limits = &droverv1.InterfaceLimits{Inbound: "10M", Outbound: "5M"}
	b := m.guestOn(vm, bookworm)
	m.hasRates(b.name, bookworm, "80Mbit", "40Mbit")
	address := m.vnc(b.name)

	m.change(b.name, func(spec *droverv1.VirtualMachineSpec) {
		spec.Interfaces[0].Limits = &droverv1.InterfaceLimits{Inbound: "2M", Outbound: "1M"}
		spec.Interfaces = append(spec.Interfaces, &droverv1.Interface{Network: vlanNetwork})
	})
	for i, host := range []string{bookworm, trixie, bookworm} {
		if i > 0 {
			m.migrate(b, host)
		}
		m.run("display-on-"+host, func(m machines) {
			v := m.view(address)
			m.eventually("the viewer shows what a screenshot does", func() bool { return v.shows(m.screenshot(b.name)) })
		})
		m.run("hyperv-on-"+host, func(m machines) {
			command := m.sh(host, "tr '\\0' ' ' </proc/%s/cmdline", m.qemuOf(b.name, host))
			m.contains(command, "-accel kvm", "hv-time=on", "hv-stimer=on")
			for _, name := range vm.GetSpec().GetHyperv() {
				m.contains(command, ",hv-"+name+"=")
			}
		})
		m.run("interfaces-on-"+host, func(m machines) {
			m.hasRates(b.name, host, "16Mbit", "8Mbit")
			m.awaitInterfaces(b, 2)
			tap := m.tapOf(b.name, host, 1)
			m.same("the VLANs of the new interface", m.sh(host, "bridge vlan show dev %s | tail -n +2 | xargs", tap),
				fmt.Sprintf("%s %d PVID Egress Untagged", tap, vlanID))
			m.contains(m.virsh(host, "domif-getlink", b.name, tap), " up")
		})
		if host == trixie {
			m.change(b.name, func(spec *droverv1.VirtualMachineSpec) { spec.Interfaces[0].Limits = nil })
			m.hasRates(b.name, host, "", "")
			m.change(b.name, func(spec *droverv1.VirtualMachineSpec) {
				spec.Interfaces[0].Limits = &droverv1.InterfaceLimits{Inbound: "2M", Outbound: "1M"}
			})
		}
	}
}

// tapOf returns the host's device for one of a guest's interfaces.
func (m machines) tapOf(name, host string, index int) string {
	m.Helper()
	mac := m.vm(name).GetSpec().GetInterfaces()[index].GetMac()
	return m.sh(host, "virsh domiflist %s | awk '/%s/ { print $1 }'", name, mac)
}

// hasRates checks the limits that tc has on a guest's first interface. "" stands for none.
func (m machines) hasRates(name, host, inbound, outbound string) {
	m.Helper()
	tap := m.tapOf(name, host, 0)
	rate := func(command string) string {
		_, after, _ := strings.Cut(m.sh(host, command, tap), " rate ")
		first, _, _ := strings.Cut(after, " ")
		return first
	}
	m.same("the rate to the guest", rate("tc class show dev %s"), inbound)
	m.same("the rate from the guest", rate("tc filter show dev %s ingress"), outbound)
}
