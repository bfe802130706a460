package domain_test

import (
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const mac = "52:00:00:00:00:01"

func haswell() *cpu.Host {
	features := cpu.Builtin().Model("Haswell").Features.Plus(cpu.NewSet("f16c", "invtsc", "vmx", "vmx-ept"))
	return &cpu.Host{
		CPU: cpu.CPU{
			Architecture: cpu.X86, Vendor: "Intel", Model: "Haswell", Features: features, AddressBits: 39, TSCKHz: 2_100_000, Signature: "6/60/3",
		},
		Catalog: cpu.Builtin(),
	}
}

func site() *domain.Site {
	return &domain.Site{
		CPU: haswell(), Kernel: "/pool/vmlinuz", Sources: map[string]domain.Source{
			"vda": {Path: "/pool/root.raw", Direct: true},
		}, Bridges: map[string]string{mac: "br0"},
	}
}

// assignment plans a VM on haswell, in a fleet that also has a Westmere.
func assignment(spec *droverv1.CPUSpec) *nodev1.Assignment {
	westmere := &cpu.Host{CPU: cpu.CPU{Model: "Westmere", Features: cpu.Builtin().Model("Westmere").Features}}
	request := cpu.NewRequest(spec, 0)
	planned := request.Plan(haswell(), []*cpu.Host{westmere}, cpu.Builtin(), 0)
	return &nodev1.Assignment{
		Name: "web", Uid: "0b8f6a0e-5a0b-4c5e-9d53-0c6f1d0f7a11", Generation: 7, Cpu: planned.Proto(), MachineType: "pc-q35-7.2",
		Spec: &droverv1.VirtualMachineSpec{
			Vcpus: 2, Memory: "1G", Cpu: spec,
			Boot:       &droverv1.Boot{Cmdline: `</cmdline>&"]]>`},
			Disks:      []*droverv1.Disk{{}},
			Interfaces: []*droverv1.Interface{{Mac: mac}},
		},
	}
}

func define(t *testing.T, vm *nodev1.Assignment, site *domain.Site) string {
	t.Helper()
	definition, err := domain.Define(vm, site)
	if err != nil {
		t.Fatal(err)
	}
	return definition
}

func TestTheCPUOfEachMode(t *testing.T) {
	for _, c := range []struct {
		spec *droverv1.CPUSpec
		want []string
	}{
		{nil, []string{`mode="host-model"`, `<maxphysaddr mode="emulate" bits="39"`, `<domain type="kvm">`}},
		{&droverv1.CPUSpec{Features: []string{"invtsc"}}, []string{`policy="require" name="invtsc"`, `name="tsc" frequency="2100000000"`}},
		{&droverv1.CPUSpec{Mode: cpu.Passthrough, Features: []string{"-vmx"}},
			[]string{`mode="host-passthrough"`, `policy="disable" name="vmx-ept"`}},
		{&droverv1.CPUSpec{Mode: cpu.Custom, Model: "nehalem", Features: []string{"+AES"}},
			[]string{`>Nehalem</model>`, `policy="require" name="aes"`}},
		{&droverv1.CPUSpec{Mode: cpu.None}, []string{`>qemu64</model>`}},
		{&droverv1.CPUSpec{Mode: cpu.Baseline}, []string{`>Westmere</model>`, `policy="disable" name="f16c"`, `policy="disable" name="vmx"`}},
	} {
		definition := define(t, assignment(c.spec), site())
		for _, want := range c.want {
			if !strings.Contains(definition, want) {
				t.Errorf("%v: %s is missing from\n%s", c.spec, want, definition)
			}
		}
	}
}

func TestPassthroughIsMaximumUnderEmulation(t *testing.T) {
	emulated := site()
	emulated.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
	definition := define(t, assignment(&droverv1.CPUSpec{Mode: cpu.Passthrough}), emulated)
	if !strings.Contains(definition, `<domain type="qemu">`) || !strings.Contains(definition, `mode="maximum"`) {
		t.Error(definition)
	}
}

func TestLimits(t *testing.T) {
	vm := assignment(nil)
	vm.Spec.Resources = &droverv1.ResourceRequirements{Limits: &droverv1.Resources{Cpu: "1500m", Memory: "1Gi"}}
	definition := define(t, vm, site())
	for _, want := range []string{"<global_period>100000<", "<global_quota>150000<"} {
		if !strings.Contains(definition, want) {
			t.Errorf("%s is missing from\n%s", want, definition)
		}
	}
	if got := domain.MemoryLimit(vm.GetSpec()).String(); got != "1170Mi" {
		t.Errorf("the memory limit is %s", got)
	}
}

func TestALimitLeavesAnAdoptedDomainItsPinning(t *testing.T) {
	vm := assignment(nil)
	vm.Spec.Resources = &droverv1.ResourceRequirements{Limits: &droverv1.Resources{Cpu: "1"}}
	vm.Adoption = &droverv1.Adoption{
		Definition: strings.Replace(define(t, vm, site()), "<cputune>", `<cputune><vcpupin vcpu="0" cpuset="3"/>`, 1),
	}
	vm.Spec.Resources.Limits.Cpu = "2"
	if definition := define(t, vm, site()); !strings.Contains(definition, `cpuset="3"`) ||
		!strings.Contains(definition, "<global_quota>200000<") {
		t.Errorf("the pinning or the new limit is missing from\n%s", definition)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	vm := assignment(nil)
	definition := define(t, vm, site())
	var parsed libvirtxml.Domain
	if err := parsed.Unmarshal(definition); err != nil || parsed.OS.Cmdline != vm.GetSpec().GetBoot().GetCmdline() {
		t.Errorf("%v\n%s", err, definition)
	}
	if generation, ours := domain.Generation(definition); !ours || generation != 7 {
		t.Errorf("the mark reads as %d, %t", generation, ours)
	}
	if _, ours := domain.Generation(`<domain><metadata><vm xmlns="urn:other" generation="7"/></metadata></domain>`); ours {
		t.Error("another program's metadata was taken for the mark")
	}
}

func TestAGuestThatGotMoreThanItsBaselineMustNotRun(t *testing.T) {
	live := func(features string) string {
		return "<domain><cpu mode='custom'><model>Westmere</model>" + features + "</cpu></domain>"
	}
	vm := assignment(&droverv1.CPUSpec{Mode: cpu.Baseline})
	if frozen, err := domain.FrozenCPU(live("<feature policy='require' name='ht'/>"), vm, haswell()); err != nil ||
		cpu.NewSet(frozen.GetFeatures()...).Has("ht") {
		t.Errorf("with a feature that follows from its topology: %v, %v", frozen, err)
	}
	if _, err := domain.FrozenCPU(live("<feature policy='require' name='f16c'/>"), vm, haswell()); err == nil ||
		!strings.Contains(err.Error(), "added f16c") {
		t.Errorf("got %v", err)
	}
	vm = assignment(&droverv1.CPUSpec{Mode: cpu.Custom, Model: "Westmere", Features: []string{"avx"}})
	if _, err := domain.FrozenCPU(live(""), vm, haswell()); err == nil || !strings.Contains(err.Error(), "left out avx") {
		t.Errorf("got %v", err)
	}
}

func TestTheTargetJudgesAPassthroughGuestItself(t *testing.T) {
	vm, other := assignment(&droverv1.CPUSpec{Mode: cpu.Passthrough, Features: []string{"-hle"}}), haswell()
	if reasons := domain.CheckCPU(vm, other); len(reasons) > 0 {
		t.Errorf("an identical host is refused: %v", reasons)
	}
	other.Signature = "6/63/2"
	if len(domain.CheckCPU(vm, other)) != 1 {
		t.Errorf("other silicon gives %v", domain.CheckCPU(vm, other))
	}
}

func TestRehomeUsesTheTargetsPathsAndBridges(t *testing.T) {
	vm := assignment(nil)
	definition := define(t, vm, site())
	target := &domain.Site{
		Kernel: "/mnt/vmlinuz", Sources: map[string]domain.Source{"vda": {Path: "/mnt/root.raw"}}, Bridges: map[string]string{mac: "lan0"},
	}
	moved, err := domain.Rehome(definition, vm, target)
	if err != nil || strings.Contains(moved, "/pool/") || strings.Contains(moved, "br0") || !strings.Contains(moved, `cache="writeback"`) {
		t.Errorf("%v\n%s", err, moved)
	}
	if _, ours := domain.Generation(moved); !ours {
		t.Error("the mark was lost")
	}
	if _, err := domain.Rehome(strings.Replace(definition, "<name>web", "<name>db", 1), vm, target); err == nil {
		t.Error("another domain was accepted")
	}
}

func TestDrivesHaveTheirStoredNamesInTheDomainAndInItsMark(t *testing.T) {
	vm, here := assignment(nil), site()
	vm.Spec.Disks = []*droverv1.Disk{{Pool: "nfs", Volume: "data"}}
	vm.DriveNames = []*droverv1.DriveName{{Target: "vdc", Drive: &droverv1.DriveName_Disk{Disk: "nfs/data"}}}
	here.Sources = map[string]domain.Source{"vdc": {Path: "/nfs/data"}}
	definition := define(t, vm, here)
	if devices, err := domain.ReadDevices(definition); err != nil || len(devices.Drives) != 1 || len(devices.LayersAt("vdc")) != 1 {
		t.Errorf("the domain has %v, %v", devices, err)
	}
	if recalled, err := domain.Recall(definition); err != nil || len(recalled.GetStatus().GetDriveNames()) != 1 {
		t.Errorf("the mark gives %v, %v", recalled, err)
	}
}

func TestDevicesThatTheLabCannotGive(t *testing.T) {
	vm, ceph := assignment(nil), site()
	vm.Spec.PciDevices, vm.Spec.CloudInit = []string{"0000:3b:00.1"}, &droverv1.CloudInit{UserData: "password"}
	ceph.Sources["vda"] = domain.Source{
		Path: "vms/web", Direct: true, Ceph: &domain.CephAccess{Config: "/etc/ceph/ceph.conf", User: "drover", Secret: vm.GetUid()},
	}
	definition := define(t, vm, ceph)
	for _, want := range []string{`bus="0x3b" slot="0x00" function="0x1"`, `protocol="rbd" name="vms/web"`, `username="drover"`} {
		if !strings.Contains(definition, want) {
			t.Errorf("%s is missing from\n%s", want, definition)
		}
	}
	if strings.Contains(definition, "password") {
		t.Error("the user data is in the domain's metadata")
	}
}

func TestAdoptNamesWhatKeepsADomainOnItsHost(t *testing.T) {
	here := domain.HostNames{CPU: haswell(), Network: func(string) string { return "" }, Volume: func(s domain.Source) *droverv1.Volume {
		if name, ok := strings.CutPrefix(s.Path, "/nfs/"); ok {
			return &droverv1.Volume{Pool: "nfs", Volume: name}
		}
		return nil
	}}
	here.IsLocal = func(string) bool { return false }
	const disk = `<disk type="file"><driver type="qcow2"/><source file="/nfs/a"/><target dev="sdb"/>`
	for device, want := range map[string]string{
		disk + `</disk><interface type="user"/>`:                                         "",
		disk + `<backingStore type="file"><source file="/nfs/b"/></backingStore></disk>`: "",
		disk + `<backingStore type="file"><source file="/b"/></backingStore></disk>`:     "a backing file, /b, outside the pool nfs",
		disk + `<shareable/></disk>`:                                                     "shareable",
		`<disk type="block"><source dev="/dev/sdc"/><target dev="vda"/></disk>`:          "/dev/sdc",
		`<interface type="network"><source network="n" bridge="virbr0"/></interface>`:    "virbr0",
		`<hostdev mode="subsystem" type="pci"/>`:                                         "a device of the host's",
		`<tpm><backend type="emulator"/></tpm>`:                                          "persistent_state",
	} {
		definition := `<domain><memory>1024</memory><vcpu>1</vcpu><os><type>hvm</type></os><cpu mode="host-passthrough"/><devices>` +
			device + `</devices></domain>`
		vm, _, err := domain.Adopt(definition, definition, here)
		got := strings.Join(vm.GetStatus().GetAdoption().GetObstacles(), "; ")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", device, got, want)
		}
	}
}
