package domain_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// foreign returns a domain as libvirt would print it.
func foreign(elements, devices string) string {
	return fmt.Sprintf(`<domain type='kvm'><name>d</name><uuid>u</uuid><memory unit='KiB'>1048576</memory><vcpu>2</vcpu>
		<os><type arch='x86_64' machine='pc-q35-9.0'>hvm</type></os>%s<devices>%s</devices></domain>`, elements, devices)
}

func adopt(t *testing.T, definition string) (*droverv1.VirtualMachine, []string) {
	t.Helper()
	nowhere := func(domain.Source) *droverv1.Volume { return nil }
	vm, warnings, err := domain.Adopt(definition, definition, domain.HostNames{
		CPU: haswell(), Volume: nowhere, Network: func(string) string { return "lan" },
	})
	if err != nil {
		t.Fatal(err)
	}
	return vm, warnings
}

func TestWhatADomainNeedsOfAHost(t *testing.T) {
	live := foreign(`<cpu mode='custom'><model>Haswell</model><topology sockets='1' cores='2' threads='1'/>
			<feature policy='disable' name='gds-no'/><feature policy='disable' name='vmx-ept'/><feature policy='disable' name='vmx-pml'/></cpu>
		<memoryBacking><hugepages/></memoryBacking><cputune><vcpupin vcpu='0' cpuset='2-5,^40'/></cputune>
		<numatune><memory nodeset='1'/></numatune>
		<seclabel type='dynamic' model='dac'/><seclabel type='dynamic' model='apparmor'/>`,
		`<disk type='file' device='cdrom'><source file='/iso/in.iso'/><target dev='sda'/><readonly/></disk>
		<disk type='file' device='cdrom'><target dev='sdb'/><readonly/></disk>
		<interface type='bridge'><mac address='`+mac+`'/><model type='virtio'/><mtu size='1400'/><filterref filter='clean-traffic'/></interface>
		<interface type='user'><model type='e1000'/><rom file='/roms/own.rom'/></interface>
		<serial type='file'><source path='/srv/logs/d.log'/></serial>
		<channel type='unix'><source mode='bind' path='/run/libvirt/qemu/channel/1-d/agent'/></channel>
		<video><model type='cirrus'/></video><tpm><backend type='emulator'/></tpm>`)
	host, want := new(droverv1.HostStatus), new(droverv1.GuestPlatform)
	if err := manifest.Unmarshal("host", []byte(`{libvirtVersion: 11.3.0, platform: {mtus: {lan: 9000},
		udpSegmentation: true, udpTunnels: true, ringReset: true,
		roms: {bios-256k.bin: 1, efi-virtio.rom: 2, efi-e1000.rom: 3, vgabios-cirrus.bin: 4}}}`), host); err != nil {
		t.Fatal(err)
	}
	if err := manifest.Unmarshal("want", []byte(`{libvirtVersion: 11.3.0, disabledCpuFeatures: [gds-no, vmx-pml],
		securityDriver: apparmor, mtus: {lan: 1400},
		udpSegmentation: true, ringReset: true, roms: {bios-256k.bin: 1, efi-virtio.rom: 2, vgabios-cirrus.bin: 4},
		tpm: true, multiCore: true, hostCpus: 6, numaNodes: 2, hugePages: {2Mi: 512},
		deviceModels: [cdrom, interface e1000, interface virtio, tpm, video cirrus],
		files: [{use: Firmware, path: /roms/own.rom}, {use: Disc, path: /iso/in.iso},
		{use: Other, path: /etc/libvirt/nwfilter/clean-traffic.xml}, {use: Other, path: /srv/logs}]}`), want); err != nil {
		t.Fatal(err)
	}
	frozen, err := domain.FrozenPlatform(live, &droverv1.VirtualMachineSpec{
		Interfaces: []*droverv1.Interface{{Mac: mac, Network: "lan"}},
	}, host)
	if err != nil {
		t.Fatal(err)
	}
	got, err := domain.Needs(frozen, hypervisor.Details{XML: live, MigratableXML: "<feature policy='disable' name='vmx-pml'/>"})
	if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestAPassthroughGuestNeedsTheFeaturesThatItNames(t *testing.T) {
	for mode, want := range map[string][]string{"host-passthrough": {"invtsc"}, "maximum": {"invtsc"}, "custom": nil} {
		live := foreign(`<cpu mode='`+mode+`'><feature policy='require' name='invtsc'/><feature policy='disable' name='hle'/></cpu>`, "")
		got, err := domain.Needs(nil, hypervisor.Details{XML: live})
		if diff := cmp.Diff(want, got.GetRequiredCpuFeatures()); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", mode, err, diff)
		}
	}
}

func TestAnOfferShowsWhatConfinesTheGuest(t *testing.T) {
	for labels, want := range map[string]droverv1.SecurityDriver{
		"<seclabel type='dynamic' model='dac'/><seclabel type='dynamic' model='apparmor'/>": droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR,
		"<seclabel type='static' model='selinux'/>":                                         droverv1.SecurityDriver_SECURITY_DRIVER_SELINUX,
		"<seclabel type='none' model='apparmor'/>":                                          droverv1.SecurityDriver_SECURITY_DRIVER_UNSPECIFIED,
	} {
		if got := domain.SecurityDriver(foreign(labels, "")); got != want {
			t.Errorf("%s: got %s, want %s", labels, got, want)
		}
	}
}

func TestAdoptionNamesWhatTiesADomainToItsHost(t *testing.T) {
	for tie, parts := range map[string][2]string{
		"a serial port on the host's /dev/ttyS0": {"", "<serial type='dev'><source path='/dev/ttyS0'/></serial>"},
		"a channel on the host's /run/app.sock":  {"", "<channel type='unix'><source mode='connect' path='/run/app.sock'/></channel>"},
		"a serial port on the host's 192.0.2.7":  {"", "<serial type='tcp'><source mode='bind' host='192.0.2.7' service='2000'/></serial>"},
		"an input device":                        {"", "<input type='evdev'><source dev='/dev/input/event3'/></input>"},
		"3D graphics":                            {"", "<video><model type='virtio'><acceleration accel3d='yes'/></model></video>"},
		"memory in a file":                       {"", "<memory model='nvdimm'><source><path>/dev/pmem0</path></source></memory>"},
		"migratable='off'":                       {"<cpu mode='host-passthrough' migratable='off'/>", ""},
		"invtsc": {
			"<cpu mode='custom'><model>Haswell</model><feature policy='require' name='invtsc'/></cpu>", "",
		},
	} {
		vm, _ := adopt(t, foreign(parts[0], parts[1]))
		if obstacles := vm.GetStatus().GetAdoption().GetObstacles(); len(obstacles) != 1 || !strings.Contains(obstacles[0], tie) {
			t.Errorf("the obstacles are %q, want %s", obstacles, tie)
		}
	}
}

func TestAnAdoptedDomainIsRewrittenOnlyAwayFromHome(t *testing.T) {
	vm, warnings := adopt(t, foreign(`<cpu mode='custom'><model>Nehalem</model><feature policy='require' name='avx2'/>
		<feature policy='require' name='topoext'/>
		<feature policy='disable' name='from-the-future'/></cpu><seclabel type='dynamic' model='selinux'/>`,
		`<input type='mouse' bus='ps2'/><graphics type='vnc' port='5907' autoport='no' listen='192.0.2.7'>
		<listen type='address' address='192.0.2.7'/></graphics>`))
	if got := vm.GetSpec().GetCpu().GetFeatures(); !slices.Equal(got, []string{"+avx2", "-from-the-future"}) || len(warnings) != 2 ||
		vm.GetStatus().GetAdoption().GetObstacles() != nil {
		t.Errorf("it needs %v, with the warnings %q", got, warnings)
	}
	assignment := &nodev1.Assignment{Spec: vm.GetSpec(), Adoption: vm.GetStatus().GetAdoption()}
	home := &domain.Site{CPU: &cpu.Host{}, SecurityDriver: droverv1.SecurityDriver_SECURITY_DRIVER_SELINUX}
	away := &domain.Site{CPU: haswell(), SecurityDriver: droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR, AdoptedElsewhere: true}
	for _, own := range []string{"192.0.2.7", "5907", "selinux", `name="from-the-future"`} {
		if !strings.Contains(define(t, assignment, home), own) || strings.Contains(define(t, assignment, away), own) {
			t.Errorf("%s should be kept at home, and only there:\n%s", own, define(t, assignment, away))
		}
	}
}

func TestABaselineFollowsThePlan(t *testing.T) {
	vm, here := assignment(&droverv1.CPUSpec{Mode: cpu.Baseline}), site()
	vm.Spec.Interfaces[0].Network, vm.Spec.Boot.Firmware = "lan", droverv1.Firmware_FIRMWARE_UEFI
	vm.Platform = &droverv1.GuestPlatform{UnnamedCpuFeatures: []string{"vmx-ept"}, AnnouncedMtus: map[string]uint32{"lan": 1400}}
	here.Firmware = &droverv1.FirmwareImage{Path: "/code.fd", VariablesTemplate: "/vars.fd"}
	here.Variables, here.CanKeepVariablesOwner = "/pool/web.nvram", true
	definition := strings.Join(strings.Fields(define(t, vm, here)), " ")
	for _, want := range []string{
		`<mtu size="1400">`, `>/code.fd</loader>`, `<source file="/pool/web.nvram"> <seclabel model="dac" relabel="no">`, `name="f16c"`,
	} {
		if !strings.Contains(definition, want) {
			t.Errorf("%s is missing from\n%s", want, definition)
		}
	}
	if strings.Contains(definition, `name="vmx-ept"`) || strings.Contains(definition, `firmware="efi"`) {
		t.Errorf("it names too much:\n%s", definition)
	}
}

func TestArmGetsAControllerThatItsFirmwareKnows(t *testing.T) {
	vm, here := assignment(&droverv1.CPUSpec{Mode: cpu.Passthrough}), site()
	vm.Spec.Cdroms, here.CPU.Architecture = []*droverv1.CDROM{{Image: "installer"}}, cpu.ARM
	if definition := define(t, vm, here); !strings.Contains(definition, `model="virtio-scsi"`) {
		t.Errorf("the domain is\n%s", definition)
	}
}

func TestOnlyABIOSGuestThatBootsFromADriveHasADisplay(t *testing.T) {
	for boot, has := range map[*droverv1.Boot]bool{
		nil: true, {Firmware: droverv1.Firmware_FIRMWARE_UEFI}: false, {Kernel: new(droverv1.Volume)}: false,
	} {
		vm := assignment(nil)
		vm.Spec.Boot = boot
		if strings.Contains(define(t, vm, site()), "<video") {
			t.Errorf("%v: a VM of the first release has gained a display", boot)
		}
		vm.HardwareLevel = uint32(version.Platform)
		if strings.Contains(define(t, vm, site()), `<model type="vga"`) != has {
			t.Errorf("%v: want a display to be %v", boot, has)
		}
	}
}
