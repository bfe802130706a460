package e2e

import (
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/integration/lab"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// testVolumes works on disks as QEMU's user does on NFS with root_squash, under AppArmor, and on both releases.
func (m machines) testVolumes() {
	vm := m.portable("kept")
	vm.Spec.Disks[0].Format = droverv1.DiskFormat_DISK_FORMAT_QCOW2
	b := m.guestOn(vm, bookworm)
	do := func(format string, args ...any) string {
		r := m.patiently(format, args...)
		if strings.Contains(r.stderr, "warning") {
			m.Errorf("%s says %s", fmt.Sprintf(format, args...), r.stderr)
		}
		return m.succeeded(r)
	}
	// A copy's volume is read by qemu-img alone, as it would be by someone without a cluster.
	holds := func(host, path, want string) {
		m.same(path, m.sh(host, `ls "$(dirname %s)" >/dev/null # NFS may have cached that the file is missing
			setpriv --reuid libvirt-qemu --regid libvirt-qemu --clear-groups qemu-io -r -f qcow2 -c 'read -v 0 16' %[1]s 2>&1 |
				sed -n '1s/^0*:.*  //;1p'`, path), want)
	}
	for i, host := range []string{bookworm, trixie} {
		before, after := (host + "0000000000")[:15]+"a", (host + "0000000000")[:15]+"b"
		m.write(b, before)
		do("snapshot create kept %s", host)
		do("backup create kept --pool lab --name %s", host)
		m.write(b, after)
		m.contains(do("backup create kept --pool lab --name %s-2", host), "incremental")
		holds(host, lab.MachinePoolDir+"/drover-backups/"+host+"/vda.qcow2", before)
		do("disk grow kept vda %dMi", 70+i)
		do("disk attach kept lab/%s.raw --size 1Mi", host)
		do("disk move kept vda local")
		m.migrate(b, otherMachine(host))
		do("disk move kept vda lab")
		for command, want := range map[string]string{
			"clone kept copy --snapshot " + host: before, "clone kept copy": after, "backup restore " + host + "-2 --as copy": after,
		} {
			do("%s --pool lab", command)
			holds(host, lab.MachinePoolDir+"/copy.qcow2", want)
			do("delete vm copy --disks")
		}
		m.reads("kept", after)
	}
	do("snapshot delete kept %s", bookworm)
	m.awaitWatches()
	revert := m.patiently("snapshot revert kept %s --yes", trixie)
	m.succeeded(revert)
	m.contains(revert.stderr, "lab/"+trixie+".raw is not in the snapshot")
	m.reads("kept", trixie+"000000000a")
	do("snapshot delete kept --all")
	do("stop kept --wait")
	m.contains(do("backup create kept --pool lab"), "full")
	m.contains(do("backup create kept --pool lab"), "incremental")
	for _, pool := range []string{lab.LocalPool, lab.Pool} {
		do("backup create kept --pool local")
		do("disk move kept vda %s", pool)
		do("backup create kept --pool lab")
	}
	m.same("the layers that are left", m.sh(lab.NFS, "ls -A %s | grep -c @ || true", lab.MachinePoolDir), "0")
}

// testLUN has a guest on an iSCSI LUN, which the two hosts know by different device names.
func (m machines) testLUN() {
	const wwn, otherWWN, portal = "60000000000000000e00000000010001", "60000000000000000e00000000020001", "--portal " + lab.NFS
	for id, name := range []string{"data", "other"} {
		m.sh(lab.NFS, `truncate -s 64M /var/tmp/%[2]s
			tgtadm --mode target --op new --tid %[1]d --targetname iqn.2026-01.test.lab:%[2]s
			tgtadm --mode logicalunit --op new --tid %[1]d --lun 1 --backing-store /var/tmp/%[2]s
			tgtadm --mode target --op bind --tid %[1]d --initiator-address ALL`, id+1, name)
	}
	logIn := func(host, target string) {
		m.sh(host, `node="iscsiadm --mode node %s --targetname iqn.2026-01.test.lab:%s"
			$node --op new; $node --login; udevadm settle`, portal, target)
	}
	logIn(bookworm, "data")
	logIn(trixie, "other")
	for _, host := range m.lab.Hosts() {
		m.reconfigure(host, func(agent *configv1.Agent) {
			agent.Pools = append(agent.Pools, &configv1.Pool{Name: "san", Luns: []string{"wwn-0x" + wwn, "naa." + otherWWN}})
		})
	}
	m.until("both LUNs are listed", func() bool {
		listed := m.try("get volumes --pool san").stdout
		return strings.Contains(listed, wwn) && strings.Contains(listed, otherWWN)
	})
	vm := m.portable("on-lun")
	vm.Spec.Disks = []*droverv1.Disk{{Pool: "san", Volume: wwn}}
	b := m.guestOn(vm, bookworm)
	m.write(b, "on the LUN")

	refusal := m.patiently("migrate on-lun --to %s", trixie)
	m.failed(refusal, 1)
	m.contains(refusal.stdout+refusal.stderr, "does not have the LUN "+wwn)
	logIn(trixie, "data")
	m.until("the target has the LUN", func() bool { return m.try("migrate on-lun --dry-run").status == 0 })
	m.migrate(b, trixie)
	m.contains(m.virsh(trixie, "domblklist", "on-lun"), "/dev/sdb")
	m.reads("on-lun", "on the LUN")
	m.write(b, "after the move")
	m.same("the LUN", m.on(lab.NFS, "head", "-c", "14", "/var/tmp/data"), "after the move")
	m.same("the other LUN", m.sh(lab.NFS, "tr -d '\\0' </var/tmp/other"), "")

	m.failed(m.try("snapshot create on-lun one"), 1, "pool san", "cannot take a snapshot")
	m.failed(m.try("disk grow on-lun vda 1Gi"), 1, "pool san", "cannot grow")
	m.succeeded(m.patiently("backup create on-lun --pool lab --name of-lun"))
	m.succeeded(m.patiently("backup restore of-lun --as from-lun --pool lab"))
	m.same("the restored disk", m.on(lab.NFS, "head", "-c", "14", lab.MachinePoolDir+"/from-lun.raw"), "after the move")
	m.drover("delete vm from-lun --disks")
	m.migrate(b, bookworm)
	m.reads("on-lun", "after the move")
}
