package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var installedCPUs = sync.OnceValues(func() (*cpu.Catalog, error) {
	installed, err := cpuxml.ReadMap(os.DirFS("/usr/share/libvirt/cpu_map"))
	if err != nil {
		return nil, err
	}
	return installed.Catalog(), nil
})

// featuresIn expands XML from virsh with the installed CPU map, which the agents do not read.
func (c cluster) featuresIn(document string) cpu.Set {
	c.Helper()
	installed, err := installedCPUs()
	c.check(err)
	description, err := cpuxml.ReadOne(document)
	c.check(err)
	resolved, err := description.Resolve(installed)
	c.check(err)
	return resolved.Features
}

func (c cluster) hostFeatures(host string) cpu.Set {
	c.Helper()
	return c.featuresIn(c.virsh(host, "domcapabilities", "--virttype", "qemu", "--machine", "q35"))
}

func (c cluster) feasible(name string) []string {
	c.Helper()
	var explanation struct{ Feasible []string }
	c.check(json.Unmarshal([]byte(c.drover("explain vm %s -o json", name)), &explanation))
	return explanation.Feasible
}

// guestKind is a kind of guest. reach has, for each host to boot it on, the hosts that it can live on.
type guestKind struct {
	name  string
	cpu   *droverv1.CPUSpec
	reach map[string]string
}

func guestKinds() []guestKind {
	const all, newer, newest = "old mid new twin", "mid new twin", "new twin"
	spec := func(mode cpu.Mode, model string, features ...string) *droverv1.CPUSpec {
		return &droverv1.CPUSpec{Mode: mode, Model: model, Features: features}
	}
	return []guestKind{
		{"host-model", spec(cpu.HostModel, ""), map[string]string{"old": all, "mid": newer, "new": newest}},
		{"passthrough", spec(cpu.Passthrough, ""), map[string]string{"old": "old", "mid": "mid", "new": newest}},
		{"baseline", spec(cpu.Baseline, ""), map[string]string{"old": all, "mid": all, "new": all}},
		{"none", spec(cpu.None, ""), map[string]string{"old": all, "mid": all, "new": all}},
		{"westmere", spec(cpu.Custom, "Westmere"), map[string]string{"old": all}},
		// Emulation lacks those four features of a Haswell.
		{
			"haswell", spec(cpu.Custom, "haswell-notsx", "-pcid", "-X2APIC", "-tsc_deadline_timer", "-invpcid"),
			map[string]string{"mid": newer, "new": newer},
		},
		{"baseline-changed", spec(cpu.Baseline, "", "+AVX2", "-sse4a"), map[string]string{"new": newer}},
		{"host-model-changed", spec(cpu.HostModel, "", "-adx", "-clflushopt", "-clwb", "-smap", "-vaes"), map[string]string{"new": newer}},
		{"passthrough-changed", spec(cpu.Passthrough, "", "-avx2"), map[string]string{"new": newest}},
		{"none-changed", spec(cpu.None, "", "movbe"), map[string]string{"mid": newer}},
	}
}

// The hosts are the default three, and a twin of new for passthrough guests to move to.
func TestEveryVerdictIsWhatHappens(t *testing.T) {
	c := upAlone(t, lab.Options{Hosts: append(lab.DefaultHosts(), lab.Host{Name: "twin"}), Coordinators: 1})
	for _, home := range []string{"old", "mid", "new"} {
		c.part("born on "+home, func(c cluster) {
			for _, kind := range guestKinds() {
				if kind.reach[home] == "" {
					continue
				}
				name := kind.name + "-" + home
				vm := c.guestManifest(name, kind.cpu.GetMode())
				vm.Spec.Cpu, vm.Spec.TerminationGracePeriodSeconds = kind.cpu, new(uint32(0))
				vm.Spec.Resources = &droverv1.ResourceRequirements{Requests: &droverv1.Resources{Cpu: "100m"}}
				c.place(vm, home)
				// The migrations begin once all are placed, so no cordon is in their way.
				c.Run(kind.name, func(t *testing.T) {
					t.Parallel()
					cluster{t, c.lab}.migrateEverywhere(name, kind.cpu, home, strings.Fields(kind.reach[home]))
				})
			}
		})
	}
}

// migrateEverywhere takes a guest to every host that it can reach and home again, and has the rest refuse it.
func (c cluster) migrateEverywhere(name string, spec *droverv1.CPUSpec, home string, reach []string) {
	defer c.drover("delete vm %s", name)
	guest, frozen := c.awaitGuest(name), cpu.FromProto(c.vm(name).GetStatus().GetCpu())

	if spec.GetMode() != cpu.Passthrough {
		if live := c.featuresIn(c.virsh(home, "dumpxml", name)); !live.Equal(frozen.Features) {
			c.Errorf("the status has %s, and virsh %s", frozen.Features, live)
		}
	}
	away := slices.DeleteFunc(slices.Clone(reach), func(host string) bool { return host == home })
	if got := c.feasible(name); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(away))) {
		c.Fatalf("Drover allows %v, want %v", got, away)
	}
	for _, host := range c.lab.Hosts() {
		if slices.Contains(reach, host) {
			continue
		}
		missing := frozen.Features.Minus(c.hostFeatures(host)).Names()
		c.failed(c.try("migrate %s --to %s", name, host), 1, missing...)
		if spec.GetMode() != cpu.Passthrough { // libvirt would move such a guest without a check, and it would crash
			c.contains(c.virshMigrate(name, home, host), append(missing, "missing features")...)
			c.awaitNoConditions(name) // the target had its domain for a moment
		}
	}
	if len(away) > 0 {
		away = append(away, home)
	}
	c.executes(guest, frozen.Features)
	for _, host := range away {
		c.drover("migrate %s --to %s", name, host)
		c.livesOn(guest, host)
		c.executes(guest, frozen.Features)
	}
}

// executes checks that AVX2 works in the guest exactly if its status says that it has it.
func (c cluster) executes(b boot, frozen cpu.Set) {
	c.Helper()
	executed, err := b.AVX2(c.ctx())
	c.check(err)
	if executed != frozen.Has("avx2") {
		c.Fatalf("the guest executes AVX2: %t; its status has avx2: %t", executed, frozen.Has("avx2"))
	}
}

// virshMigrate tries a move with no Drover in it, and returns the error that it must end in.
func (c cluster) virshMigrate(name, source, target string) string {
	c.Helper()
	output, err := c.tryVirshMigrate(name, source, target)
	if err == nil {
		c.Fatalf("virsh moved %s to %s, which Drover refused", name, target)
	}
	return output
}

func TestPassthroughOnKVM(t *testing.T) {
	if device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0); err != nil {
		t.Skipf("this machine has no KVM: %v", err)
	} else if err := device.Close(); err != nil {
		t.Fatal(err)
	}
	// KVM emulates tsc-deadline, so a host can be made to lack it on any real CPU.
	c := up(t, lab.Options{
		Hosts:        []lab.Host{{Name: "a"}, {Name: "b"}, {Name: "less", Lacks: []string{"tsc-deadline"}}},
		Coordinators: 1,
		Accelerator:  droverv1.Accelerator_ACCELERATOR_KVM,
	})
	// With no kernel the guest only runs its firmware, which works even where nested KVM cannot boot Linux.
	firmware := func(name string, mode cpu.Mode) *droverv1.VirtualMachine {
		return &droverv1.VirtualMachine{
			Metadata: &droverv1.ObjectMeta{Name: name},
			Spec:     &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "64Mi", Cpu: &droverv1.CPUSpec{Mode: mode}},
		}
	}
	c.place(firmware("bare", cpu.Passthrough), "a")
	c.contains(c.drover("migrate bare"), "from a to b")
	c.runsOn("bare", "b")
	c.contains(c.virsh("b", "dumpxml", "bare"), "<domain type='kvm'", "<cpu mode='host-passthrough'")
	c.failed(c.try("migrate bare --to less"), 1, "tsc-deadline")

	c.place(firmware("weak", cpu.Passthrough), "less")
	c.failed(c.try("migrate weak --to a"), 1, "identical CPU", "tsc-deadline")

	for name, mode := range map[string]cpu.Mode{"common": cpu.Baseline, "plain": cpu.None} {
		c.place(firmware(name, mode), "a")
		c.drover("migrate %s --to less", name)
		c.runsOn(name, "less")
	}
	c.place(firmware("model", cpu.HostModel), "less")
	c.drover("migrate model --to a")
	c.drover("migrate model --to less")
	c.runsOn("model", "less")
}

func TestDiscovery(t *testing.T) {
	c := up(t, lab.Options{Coordinators: 1})
	db := c.boot("db", cpu.HostModel, "mid")
	veto := "cpu-model-migration.node.kubevirt.io/" + c.vm("db").GetStatus().GetCpu().GetModel()

	c.part("KubeVirt's selectors pick hosts", func(c cluster) {
		for selector, want := range map[string]string{
			"cpu-feature.node.kubevirt.io/avx2=true":                                   "host/mid host/new",
			"!cpu-feature.node.kubevirt.io/avx2":                                       "host/old",
			"cpu-model.node.kubevirt.io/Westmere,kubernetes.io/arch=amd64":             "host/mid host/new host/old",
			"cpu-model.node.kubevirt.io/Skylake-Server":                                "",
			"kubernetes.io/hostname=new,hardware.drover/numa-nodes>0":                  "host/new",
			"machine-type.node.kubevirt.io/" + c.vm("db").GetStatus().GetMachineType(): "host/mid host/new host/old",
		} {
			if got := strings.Join(strings.Fields(c.drover("get hosts -o name -l %s", selector)), " "); got != want {
				c.Errorf("%s picks %q, want %q", selector, got, want)
			}
		}
	})

	c.part("the cluster's baseline is that of virsh's files, and a domain gets exactly it", func(c cluster) {
		dir := c.TempDir()
		var files []string
		for _, host := range c.lab.Hosts() {
			files = append(files, filepath.Join(dir, host+".xml"))
			c.check(os.WriteFile(files[len(files)-1], []byte(c.virsh(host, "domcapabilities", "--virttype", "qemu")), 0o600))
		}
		var live, offline struct {
			Model, XML string
			Features   []string
		}
		c.check(json.Unmarshal([]byte(c.drover("cpu baseline -o json")), &live))
		c.check(json.Unmarshal([]byte(c.drover("cpu baseline -o json %s", strings.Join(files, " "))), &offline))
		if live.Model != offline.Model || !slices.Equal(live.Features, offline.Features) ||
			!cpu.NewSet(live.Features...).Equal(c.hostFeatures("old")) {
			c.Errorf("the cluster's is %+v, and the files' %+v", live, offline)
		}
		// libvirt's default check is against this machine's silicon, which an emulated guest does not run on.
		element := strings.Replace(offline.XML, "<cpu ", "<cpu check='none' ", 1)
		path := filepath.Join(dir, "domain.xml")
		c.check(os.WriteFile(path,
			[]byte("<domain type='qemu'><name>probe</name><memory unit='MiB'>32</memory><os><type>hvm</type></os>"+element+"</domain>"), 0o600))
		c.virsh("new", "create", "--paused", path)
		if got := c.featuresIn(c.virsh("new", "dumpxml", "probe")); !slices.Equal(got.Names(), offline.Features) {
			c.Errorf("the XML gives %s, want %v", got, offline.Features)
		}
	})

	c.part("a veto survives rediscovery", func(c cluster) {
		c.drover("label host new %s-", veto)
		c.kill(lab.Agent("new"))
		c.revive(lab.Agent("new"))
		c.contains(c.drover("get host new -o yaml"), veto+`: "false"`)
		c.failed(c.try("migrate db --to new"), 1, "vetoed")
		c.drover("label host new %s=true", veto)
		c.contains(c.drover("migrate db --dry-run"), "to new")
	})

	c.part("a host that returns without a feature is refused, and the stranded are named", func(c cluster) {
		c.contains(c.drover("mobility --drop-feature bmi2"), "db is stranded on mid", "bmi2")
		c.kill(lab.WholeHost("new"))
		c.check(c.lab.ReviveAs(c.ctx(), lab.Host{Name: "new", Lacks: []string{"bmi2"}}))
		c.contains(c.drover("describe host new"), "lost the CPU features bmi2", "left with no target: db")
		c.contains(c.drover("mobility"), "db is stranded on mid")
		c.failed(c.try("migrate db --to new"), 1, "it lacks bmi2")
		c.livesOn(db, "mid")
	})
}
