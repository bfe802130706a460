package domain_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

var rehearsal = uuid.MustParse("11111111-2222-4333-8444-555555555555")

// furnished has the word "own" in everything that is the guest's own.
const furnished = `<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
<name>own</name><uuid>aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee</uuid><genid>aaaaaaaa-0000-4000-8000-000000000000</genid><title>own</title>
<metadata><vm xmlns="urn:drover:v1" uid="aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee"><manifest>own</manifest></vm></metadata>
<memory unit='KiB'>8388608</memory><memoryBacking><hugepages/></memoryBacking><vcpu cpuset='4-7'>4</vcpu>
<sysinfo type='smbios'><system><entry name='serial'>own</entry></system></sysinfo>
<os><type arch='x86_64' machine='pc-q35-7.2'>hvm</type><loader readonly='yes' type='pflash'>/usr/share/OVMF/CODE.fd</loader>
<nvram template='/usr/share/OVMF/VARS.fd'>/pool/own.fd</nvram><kernel>/pool/own-kernel</kernel><cmdline>own</cmdline></os>
<cpu mode='custom'><model>Haswell</model><topology sockets='1' cores='4' threads='1'/><numa><cell id='0' memory='8388608'/></numa></cpu>
<devices>
<disk type='file' device='cdrom'><source file='/iso/own.iso'/><target dev='sdb' bus='sata'/><readonly/></disk>
<disk type='network' device='disk'><driver name='qemu' type='raw' queues='4'/><source protocol='rbd' name='own/image'/>
<target dev='sda' bus='scsi'/><serial>own</serial></disk>
<controller type='scsi' model='virtio-scsi'/>
<interface type='bridge'><mac address='52:54:00:aa:aa:aa'/><source bridge='own0'/>
<model type='e1000e'/><filterref filter='own'/></interface>
<serial type='file'><source path='/pool/own.log'/><log file='/var/log/own'/></serial>
<channel type='unix'><source mode='bind' path='/pool/own.sock'/><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
<tpm model='tpm-crb'><backend type='emulator' version='2.0' persistent_state='yes'><encryption secret='own'/></backend></tpm>
<graphics type='vnc' port='5901' passwd='own'><listen type='address' address='0.0.0.0'/></graphics>
<video><model type='qxl'/></video><vsock model='virtio'><cid auto='no' address='77'/></vsock>
</devices>
<seclabel type='static' model='apparmor'><label>own</label></seclabel>
<qemu:commandline><qemu:arg value='own'/></qemu:commandline></domain>`

func expectText(t *testing.T, xml string, has, lacks []string) {
	t.Helper()
	for _, phrase := range slices.Concat(has, lacks) {
		if wanted := slices.Contains(has, phrase); strings.Contains(xml, phrase) != wanted {
			t.Errorf("%q is there: %t, want %t, in:\n%s", phrase, !wanted, wanted, xml)
		}
	}
}

func TestACanaryHasTheGuestsModelsAndNothingOfItsOwn(t *testing.T) {
	canary, err := domain.DefineCanary(furnished, rehearsal, domain.CanarySite{Dir: "/scratch", ConsoleLog: "/log"})
	if err != nil {
		t.Fatal(err)
	}
	expectText(t, strings.ReplaceAll(canary.XML, `"down"`, "off"),
		[]string{
			"Haswell", `cores="4"`, "pc-q35-7.2", "CODE.fd", "VARS.fd", "/scratch/variables", "virtio-scsi", `queues="4"`, `bus="sata"`, "e1000e",
			"tpm-crb", "qxl", "org.qemu.guest_agent.0", `<interface type="ethernet">`, "<link state=off>", `<listen type="none">`, ">256</memory>",
		},
		[]string{"own", "aaaaaaaa", "aa:aa", "hugepages", "cpuset", "numa", "persistent_state", "5901", `"77"`})
	if len(canary.Disks) != 1 || !strings.HasPrefix(canary.Disks[0], "/scratch/") || canary.BootDrive != "sda" || canary.HasBIOS {
		t.Errorf("got %+v", canary)
	}
}

func TestATargetMakesTheSameCanaryFromTheOneThatItIsOffered(t *testing.T) {
	bare := `<domain type='qemu'><name>x</name><memory>1</memory><vcpu>1</vcpu><os><type arch='x86_64'>hvm</type></os><devices/></domain>`
	for definition, hasBIOS := range map[string]bool{furnished: false, bare: true} {
		offered, err := domain.DefineCanary(definition, rehearsal, domain.CanarySite{Dir: "/source/", ConsoleLog: "/source/log"})
		if err != nil {
			t.Fatal(err)
		}
		taken, err := domain.DefineCanary(offered.XML, rehearsal, domain.CanarySite{Dir: "/target/", ConsoleLog: "/target/log"})
		if err != nil || taken.XML != strings.ReplaceAll(offered.XML, "/source/", "/target/") || taken.HasBIOS != hasBIOS {
			t.Errorf("the source has\n%s\nand the target (%v)\n%+v", offered.XML, err, taken)
		}
	}
}

func TestADomainThatIsOnlyPreparedTouchesNothingOfTheRunningGuests(t *testing.T) {
	var copied []string
	xml, err := domain.ForRehearsal(furnished, rehearsal, nil, func(path string) (string, error) {
		copied = append(copied, path)
		return "/scratch/copy", nil
	})
	if err != nil || !slices.Equal(copied, []string{"/pool/own-kernel", "/pool/own.fd"}) {
		t.Fatalf("it copies %v: %v", copied, err)
	}
	expectText(t, xml,
		[]string{"<uuid>aaaaaaaa", "own/image", "own0", "52:54:00:aa:aa:aa", `model="apparmor"`, "hugepages", `relabel="no"`},
		[]string{"/pool/", "/var/log/own", "<tpm"})
	_, mark, _ := strings.Cut(xml, "<metadata>")
	if _, err := domain.Recall(xml); err == nil || hypervisor.RehearsalIn(mark) != rehearsal.String() {
		t.Errorf("its mark describes a VM, or names no rehearsal:\n%s", xml)
	}
}

func TestARehearsalLabelsOnlyItsOwnDisks(t *testing.T) {
	const guest = `<domain type='kvm'><memory>1</memory><vcpu>1</vcpu><os><type>hvm</type></os><devices>
		<disk type='file'><source file='/shared/root'/><target dev='vda'/></disk>
		<disk type='file'><source file='/local/copy'/><target dev='vdb'/></disk></devices>%s</domain>`
	for label, want := range map[string]int{"": 0, "<seclabel type='dynamic' model='selinux' relabel='yes'/>": 1} {
		xml, err := domain.ForRehearsal(fmt.Sprintf(guest, label), uuid.UUID{1}, []string{"/local/copy"}, nil)
		shared, copied, _ := strings.Cut(xml, "/local/copy")
		const kept = `<seclabel model="selinux" relabel="no">`
		if err != nil || strings.Count(shared, kept) != want || strings.Contains(copied, kept) {
			t.Errorf("%v in %s", err, xml)
		}
	}
}
