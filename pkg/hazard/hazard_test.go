package hazard_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Between two such hosts, such a guest has no hazard, whatever its settings but post-copy.
const (
	goodHost = `{agentVersion: test, libvirtVersion: 12.0.0, qemuVersion: 10.2.0, uefi: true, capacity: {cpu: "8"},
		cpu: {vendor: Intel, features: [aes, pdcm, vmx], addressBits: 46},
		hardware: {hardware.drover/numa-nodes: "2", hardware.drover/hugepages-2Mi: "512"},
		pools: [{name: local, id: ID, local: true}, {name: nfs, id: shared}],
		files: [{pool: local, volume: tools.iso, size: 9, sha256: aaaa}],
		platform: {kernelVersion: 6.12.0, securityDriver: apparmor, mtus: {lan: 1500}, udpSegmentation: true, udpTunnels: true, userfaultfd: true,
			firmware: [{path: /4M.fd, size: 4000, variablesSize: 500}], roms: {vga.bin: 65536}, tpm: true, libtpmsVersion: 0.10.1, apicv: true}}`
	goodGuest = `{libvirtVersion: 12.0.0, disabledCpuFeatures: [gds-no], securityDriver: apparmor, mtus: {lan: 1500}, udpSegmentation: true,
		firmware: {path: /4M.fd, size: 4000, variablesSize: 500}, roms: {vga.bin: 65536},
		tpm: true, multiCore: true, hostCpus: 8, numaNodes: 2, hugePages: {2Mi: 512},
		files: [{use: Disc, pool: local, volume: tools.iso, poolId: source, size: 9, sha256: aaaa},
			{use: Other, pool: nfs, volume: vmlinuz, poolId: shared}]}`
)

// story is how a move differs from the good one. A list in it replaces the good one's.
type story struct {
	source, target, guest, settings string
	change                          func(*hazard.Move)
}

func read[M proto.Message](t *testing.T, into M, base, changes string) M {
	t.Helper()
	more := proto.CloneOf(into)
	if err := manifest.Unmarshal("base", []byte(base), into); err != nil {
		t.Fatal(err)
	}
	if err := manifest.Unmarshal("changes", []byte("{"+changes+"}"), more); err != nil {
		t.Fatal(err)
	}
	if host, ok := proto.Message(into).(*droverv1.HostStatus); ok && strings.Contains(changes, "files:") {
		host.Files = nil
	} else if ok && strings.Contains(changes, "firmware:") {
		host.Platform.Firmware = nil
	}
	proto.Merge(into, more)
	return into
}

func (s story) move(t *testing.T) (*hazard.Move, *droverv1.MigrationSettings) {
	t.Helper()
	host := func(id, changes string) hazard.Host {
		status := read(t, new(droverv1.HostStatus), strings.Replace(goodHost, "ID", id, 1), changes)
		return hazard.Host{Status: status, CPU: cpu.Host{CPU: cpu.FromProto(status.GetCpu()), Catalog: cpu.Builtin()}}
	}
	m := &hazard.Move{
		Live: true, Guest: read(t, new(droverv1.GuestPlatform), goodGuest, s.guest), Source: host("source", s.source),
		Target: host("target", s.target),
		CPU:    cpu.CPU{Mode: cpu.HostModel, Features: cpu.NewSet("aes", "pdcm", "vmx")}, MachineType: "pc-q35-9.0", Memory: 64 * quantity.GiB,
		CopiesDisks: true,
	}
	if s.change != nil {
		s.change(m)
	}
	return m, read(t, new(droverv1.MigrationSettings), "{}", s.settings)
}

func judge(m *hazard.Move, settings *droverv1.MigrationSettings) hazard.Report {
	report, tuned := m.Judge(hazard.Refuse, hazard.Warn), m.Tune(settings)
	return hazard.Report{Findings: append(report.Findings, tuned.Findings...), Unjudged: append(report.Unjudged, tuned.Unjudged...)}
}

func finding(report hazard.Report, rule hazard.Name) hazard.Finding {
	if i := slices.IndexFunc(report.Findings, func(f hazard.Finding) bool { return f.Rule == rule }); i >= 0 {
		return report.Findings[i]
	}
	return hazard.Finding{}
}

func withoutNames(names ...string) func(*hazard.Move) {
	return func(m *hazard.Move) {
		m.Target.CPU.Catalog = cpu.NewCatalog(nil, cpu.Builtin().Features().Minus(cpu.NewSet(names...)))
	}
}

// passesThrough gives the guest a feature for which its host's twin has no name.
func passesThrough(feature string) func(*hazard.Move) {
	return func(m *hazard.Move) {
		m.CPU.Mode, m.CPU.Features = cpu.Passthrough, m.CPU.Features.Plus(cpu.NewSet(feature))
		m.CPU.Signature, m.Target.CPU.Signature = "6/143/8", "6/143/8"
		withoutNames(feature)(m)
	}
}

func passthrough(m *hazard.Move) { m.CPU.Mode = cpu.Passthrough }
func boots(m *hazard.Move)       { m.Live = false }

// tscs gives the source a TSC of 2.1 GHz, and the target another and all of the guest's enlightenments.
func tscs(targetKHz uint32) func(*hazard.Move) {
	return func(m *hazard.Move) {
		m.Source.CPU.TSCKHz, m.Target.CPU.TSCKHz = 2_100_000, targetKHz
		m.Target.Status.Platform.Hyperv = m.Guest.GetHyperv()
	}
}

const (
	postCopy = "allowPostCopy: true"
	inOslo   = "platform: {timeZone: Europe/Oslo}"
	inUTC    = "platform: {timeZone: UTC}"
)

// cases has, for each rule, moves that have the hazard with a phrase of the message, and moves at its edge that do not.
var cases = []struct {
	rule   hazard.Name
	effect hazard.Effect
	says   string
	story
}{
	{"cpu-feature-names", hazard.Refuse, "has no name for gds-no", story{change: withoutNames("gds-no")}},
	{"cpu-feature-names", hazard.Refuse, "libvirt 9.0.0 has no name for gds-no", story{
		target: "libvirtVersion: 9.0.0", change: func(m *hazard.Move) { m.Target.CPU.Catalog = nil },
	}},
	{"cpu-feature-names", 0, "", story{change: withoutNames("rfds-no")}},
	{"cpu-feature-names", hazard.Refuse, "has no name for gds-no", story{change: func(m *hazard.Move) {
		passthrough(m)
		withoutNames("gds-no")(m)
	}}},
	{"cpu-feature-names", hazard.Refuse, "has no name for lam", story{guest: "requiredCpuFeatures: [lam]", change: func(m *hazard.Move) {
		passthrough(m)
		withoutNames("lam")(m)
	}}},
	{"cpu-feature-names", 0, "", story{change: func(m *hazard.Move) { passthrough(m); withoutNames("aes")(m) }}},
	{"hyper-v", hazard.Refuse, "lacks Hyper-V's evmcs", story{guest: "hyperv: [vapic, evmcs]", target: "platform: {hyperv: [vapic]}"}},
	{"hyper-v", 0, "", story{guest: "hyperv: [vapic]", target: "platform: {hyperv: [relaxed, vapic]}"}},
	{"hyper-v-tsc", hazard.Refuse, "tie the guest to 2100000 kHz", story{guest: "hyperv: [frequencies]", change: tscs(3_000_000)}},
	{"hyper-v-tsc", hazard.Refuse, "no fixed frequency", story{guest: "hyperv: [reenlightenment]", change: tscs(2_100_000)}},
	{"hyper-v-tsc", 0, "", story{guest: "hyperv: [reenlightenment], tscKHz: 3000000", change: tscs(3_000_000)}},
	{"hyper-v-tsc", 0, "", story{guest: "hyperv: [relaxed]", change: tscs(3_000_000)}},
	{"time-zone", hazard.Warn, "is UTC and the source's is Europe/Oslo", story{guest: "localTime: true", source: inOslo, target: inUTC}},
	{"time-zone", 0, "", story{guest: "localTime: true", source: inOslo, target: inOslo}},
	{"time-zone", 0, "", story{source: inOslo, target: inUTC}},
	{"watchdog", hazard.Warn, "cannot fence itself", story{source: "watchdog: {phase: Armed}", change: highlyAvailable}},
	{"watchdog", hazard.Warn, "cannot fence itself",
		story{source: "watchdog: {phase: Armed}", target: "watchdog: {phase: Unusable}", change: highlyAvailable}},
	{"watchdog", 0, "", story{source: "watchdog: {phase: Armed}", target: "watchdog: {phase: Disarmed}", change: highlyAvailable}},
	{"watchdog", 0, "", story{source: "watchdog: {phase: Armed}"}},
	{"watchdog", 0, "", story{change: highlyAvailable}},
	{"passthrough-features", hazard.Refuse, "does not report lam", story{target: "qemuVersion: 7.2.22", change: passesThrough("lam")}},
	{"passthrough-features", 0, "", story{change: passesThrough("lam")}},
	{"passthrough-features", 0, "", story{target: "qemuVersion: 7.2.22", change: passesThrough("vmx-ept")}},
	{"mtu", hazard.Refuse, "lan has an MTU of 1499 and the guest has had 1500", story{target: "platform: {mtus: {lan: 1499}}"}},
	{"mtu", 0, "", story{target: "platform: {mtus: {lan: 9000, other: 576}}"}},
	{"mtu", 0, "", story{target: "platform: {mtus: {lan: 1400}}", change: boots}},
	{"offloads", hazard.Refuse, "USO", story{target: "platform: {udpSegmentation: false}"}},
	{"offloads", hazard.Refuse, "UDP tunnels", story{guest: "udpTunnels: true", target: "platform: {udpTunnels: false}"}},
	{"offloads", hazard.Refuse, "RING_RESET", story{guest: "ringReset: true", target: "platform: {ringReset: false}"}},
	{"offloads", 0, "", story{target: "platform: {udpTunnels: false}"}},
	{"security-driver", hazard.Refuse, "is none, and the guest has a label of apparmor", story{target: "platform: {securityDriver: none}"}},
	{"security-driver", hazard.Refuse, "is selinux", story{target: "platform: {securityDriver: selinux}"}},
	{"security-driver", 0, "", story{guest: "securityDriver: none"}},
	{"firmware-size", hazard.Refuse, "/4M.fd has 2000 bytes and the guest's has 4000", story{
		target: "platform: {firmware: [{path: /4M.fd, size: 2000, variablesSize: 500}]}",
	}},
	{"firmware-size", hazard.Refuse, "no firmware like", story{
		target: "platform: {firmware: [{path: /secure.fd, size: 4000, variablesSize: 500, secureBoot: true}]}",
	}},
	{"firmware-size", 0, "", story{target: "platform: {firmware: [{path: /elsewhere.fd, size: 4000, variablesSize: 500}]}"}},
	{"firmware-size", hazard.Refuse, "fits the guest's variables of 500 bytes", story{
		target: "platform: {firmware: [{path: /4M.fd, size: 4000, variablesSize: 128}]}", change: boots,
	}},
	{"firmware-size", 0, "", story{target: "platform: {firmware: [{path: /4M.fd, size: 4100, variablesSize: 500}]}", change: boots}},
	{"rom-size", hazard.Refuse, "vga.bin takes 131072 bytes", story{target: "platform: {roms: {vga.bin: 131072}}"}},
	{"rom-size", hazard.Refuse, "lacks the firmware vga.bin", story{target: "platform: {roms: {vga.bin: 0}}"}},
	{"files", hazard.Refuse, "lacks the disc local/tools.iso", story{target: "files: [{pool: local, volume: tools.iso, absent: true}]"}},
	{"files", hazard.Refuse, "has 8 bytes and the guest's has 9", story{target: "files: [{pool: local, volume: tools.iso, size: 8}]"}},
	{"files", hazard.Refuse, "other content", story{target: "files: [{pool: local, volume: tools.iso, size: 9, sha256: bbbb}]"}},
	{"files", 0, "", story{target: "files: [{pool: local, volume: tools.iso, size: 8}]", change: boots}},
	{"files", hazard.Refuse, "nfs/a.iso, which was deleted", story{
		guest: "files: [{use: Disc, pool: nfs, volume: a.iso, poolId: shared, absent: true}]",
	}},
	{"files", hazard.Refuse, "nfs/a.iso, which was replaced", story{
		guest: "files: [{use: Disc, pool: nfs, volume: a.iso, poolId: shared, replaced: true}]",
	}},
	{"files", 0, "", story{guest: "files: [{use: Other, pool: nfs, volume: initrd, poolId: shared, replaced: true}]"}},
	{"tpm", hazard.Refuse, "cannot emulate a TPM", story{target: "platform: {tpm: false}"}},
	{"huge-pages", hazard.Refuse, "512 huge pages of 2Mi and the guest needs 513", story{guest: "hugePages: {2Mi: 513}"}},
	{"huge-pages", hazard.Refuse, "0 huge pages of 1Gi", story{guest: "hugePages: {1Gi: 1}", change: boots}},
	{"pinning", hazard.Refuse, "8 CPUs and the guest is pinned to CPU 8", story{guest: "hostCpus: 9"}},
	{"pinning", hazard.Refuse, "bound to node 2", story{guest: "numaNodes: 3"}},
	{"older-qemu", hazard.Warn, "10.0.3 is older than the source's 10.2.0", story{target: "qemuVersion: 10.0.3"}},
	{"older-qemu", 0, "", story{source: "qemuVersion: 10.2.4"}},
	{"passthrough-kernel", hazard.Warn, "6.1.0 and the source's is 6.12.0", story{
		target: "platform: {kernelVersion: 6.1.0}", change: passthrough,
	}},
	{"passthrough-kernel", 0, "", story{target: "platform: {kernelVersion: 6.1.0}"}},
	{"pku-leak", hazard.Warn, "5.15.0-91", story{source: "cpu: {features: [pku]}, platform: {kernelVersion: 5.15.0-91}"}},
	{"pku-leak", 0, "", story{source: "cpu: {features: [pku]}, platform: {kernelVersion: 5.17.0}"}},
	{"apicv-timer", hazard.Warn, "6.5.11", story{target: "platform: {kernelVersion: 6.5.11-8-pve}"}},
	{"apicv-timer", 0, "", story{target: "platform: {kernelVersion: 6.5.13}"}},
	{"address-width", hazard.Warn, "39 physical address bits", story{target: "cpu: {addressBits: 39}", change: func(m *hazard.Move) {
		m.MachineType = "pc-q35-rhel9.4.0"
	}}},
	{"address-width", 0, "", story{target: "cpu: {addressBits: 39}"}},
	{"libtpms", hazard.Warn, "libtpms 0.9.2", story{target: "platform: {libtpmsVersion: 0.9.2}"}},
	{"libtpms", 0, "", story{source: "platform: {libtpmsVersion: 0.9.2}"}},
	{"nested-vmx", hazard.Warn, "sub-features", story{target: "libvirtVersion: 10.0.0"}},
	{"nested-vmx", hazard.Warn, "sub-features", story{source: "libvirtVersion: 10.0.0", target: "libvirtVersion: 9.0.0"}},
	{"nested-vmx", 0, "", story{source: "libvirtVersion: 10.0.0"}},
	{"qemu-ht", hazard.Warn, "feature ht", story{source: "qemuVersion: 7.2.0", target: "libvirtVersion: 11.3.0"}},
	{"qemu-ht", 0, "", story{source: "qemuVersion: 7.2.0"}},
	{"qemu-pdcm", hazard.Warn, "pdcm", story{source: "qemuVersion: 10.1.0"}},
	{"qemu-pdcm", 0, "", story{source: "qemuVersion: 10.1.0", target: "qemuVersion: 10.1.0"}},
	{"disk-tls", hazard.Warn, "libvirt 8.0.0", story{source: "libvirtVersion: 8.0.0"}},
	{"disk-tls", 0, "", story{source: "libvirtVersion: 8.0.0", change: func(m *hazard.Move) { m.CopiesDisks = false }}},
	{"userfaultfd", hazard.Drop, "so post-copy is not used", story{settings: postCopy, target: "platform: {userfaultfd: false}"}},
	{"userfaultfd", 0, "", story{settings: postCopy, source: "platform: {userfaultfd: false}"}},
	{"post-copy-resume", hazard.Warn, "its libvirt 11.3.0", story{settings: postCopy, target: "libvirtVersion: 11.3.0"}},
	{"post-copy-resume", hazard.Warn, "the source's libvirt 8.0.0", story{settings: postCopy, source: "libvirtVersion: 8.0.0"}},
	{"post-copy-resume", 0, "", story{settings: postCopy, source: "libvirtVersion: 11.3.0"}},
	{"parallel-post-copy", hazard.Drop, "so one connection is used", story{
		settings: postCopy + ", parallelConnections: 4", source: "qemuVersion: 10.0.0",
	}},
	{"parallel-post-copy", 0, "", story{settings: postCopy + ", parallelConnections: 4"}},
	{"parallel-target", hazard.Drop, "so one connection is used", story{
		settings: "parallelConnections: 2", source: "qemuVersion: 8.2.0", target: "qemuVersion: 9.2.0",
	}},
	{"parallel-target", 0, "", story{settings: "parallelConnections: 2", source: "qemuVersion: 8.2.0", target: "qemuVersion: 9.2.1"}},
	{"tls-rekey", hazard.Warn, "a guest of 64Gi", story{settings: "parallelConnections: 1"}},
	{"tls-rekey", hazard.Warn, "GnuTLS", story{settings: postCopy, source: "qemuVersion: 10.0.0"}},
	{"tls-rekey", 0, "", story{settings: "parallelConnections: 1", change: func(m *hazard.Move) { m.Memory = 4 * quantity.GiB }}},
	{"zstd", 0, "", story{settings: "compression: zstd", source: "level: 3", target: "level: 3"}},
	{"zstd", hazard.Drop, "so memory is not compressed", story{settings: "compression: zstd", target: "libvirtVersion: 9.3.0"}},
	{"zstd", hazard.Drop, "the source's libvirt", story{settings: "compression: zstd", source: "libvirtVersion: 9.0.0"}},
	{"zstd", hazard.Drop, "too old for zstd", story{settings: "compression: zstd", target: "level: 3"}},
	{"zstd", hazard.Drop, "needs parallel connections", story{
		settings: "compression: zstd, " + postCopy, source: "level: 3, qemuVersion: 10.0.0", target: "level: 3",
	}},
}

func TestEachRule(t *testing.T) {
	if report := judge(story{}.move(t)); len(report.Findings)+len(report.Unjudged) > 0 {
		t.Fatalf("the good move has %+v", report)
	}
	shown := map[string]bool{}
	for i, c := range cases {
		t.Run(fmt.Sprint(c.rule, i), func(t *testing.T) {
			report := judge(c.move(t))
			if got := finding(report, c.rule); got.Effect != c.effect || !strings.Contains(got.Message, c.says) ||
				slices.Contains(report.Unjudged, c.rule) {
				t.Errorf("got %+v, want %s with %q", report, c.effect, c.says)
			}
			m, settings := c.move(t)
			m.Overrides = hazard.Overrides{string(c.rule): hazard.Ignore}
			if got := finding(judge(m, settings), c.rule); got.Effect != 0 {
				t.Errorf("it is found although it is ignored: %+v", got)
			}
		})
		shown[string(c.rule)] = shown[string(c.rule)] || c.effect != 0
	}
	for _, row := range hazard.List(nil) {
		if !shown[row.GetName()] || row.GetCondition() == "" || row.GetRemedy() == "" || row.GetSource() == "" {
			t.Errorf("the rule %s lacks a case, a condition, a remedy or a source", row.GetName())
		}
	}
}

func TestAHostThatReportsNothingIsNotRefusedAndNotCleared(t *testing.T) {
	m, settings := story{settings: postCopy}.move(t)
	m.Target = hazard.Host{Status: &droverv1.HostStatus{AgentVersion: "old", Pools: m.Target.Status.GetPools()}}
	m.Memory = quantity.GiB
	report := judge(m, settings)
	for _, rule := range []hazard.Name{
		"cpu-feature-names", "mtu", "offloads", "security-driver", "firmware-size", "rom-size", "files", "tpm", "huge-pages",
		"pinning", "userfaultfd",
	} {
		if !slices.Contains(report.Unjudged, rule) {
			t.Errorf("%s is not among the unjudged, %v", rule, report.Unjudged)
		}
	}
	if len(report.Findings) > 0 || !settings.GetAllowPostCopy() || settings.GetParallelConnections() != 1 {
		t.Errorf("got %+v, with the settings %v", report.Findings, settings)
	}
}

func TestWhatIsDroppedIsGone(t *testing.T) {
	for _, c := range []struct {
		story
		overrides   hazard.Overrides
		postCopy    bool
		connections int32
	}{
		{story{}, nil, false, 2},
		{story{settings: postCopy}, nil, true, 2},
		{story{settings: postCopy, source: "qemuVersion: 7.2.0"}, nil, true, 1},
		// Without post-copy, nothing keeps it from parallel connections.
		{story{settings: postCopy, source: "qemuVersion: 7.2.0", target: "platform: {userfaultfd: false}"}, nil, false, 2},
		{story{settings: postCopy, source: "qemuVersion: 7.2.0"}, hazard.Overrides{"tls-rekey": hazard.Drop}, false, 2},
		{story{settings: postCopy, target: "libvirtVersion: 11.3.0"}, hazard.Overrides{"post-copy-resume": hazard.Drop}, false, 2},
		{story{settings: postCopy, target: "platform: {userfaultfd: false}"}, hazard.Overrides{"userfaultfd": hazard.Warn}, true, 2},
	} {
		m, settings := c.move(t)
		m.Overrides = c.overrides
		m.Tune(settings)
		if settings.GetAllowPostCopy() != c.postCopy || settings.GetParallelConnections() != c.connections {
			t.Errorf("%+v with %v: got %v", c.story, c.overrides, settings)
		}
	}
}

func TestANewerLibvirtDoesNotMakeTwinsDiffer(t *testing.T) {
	twin := func(libvirt string, catalog *cpu.Catalog, features ...string) *hazard.Host {
		silicon := cpu.CPU{Signature: "6/85/7", Microcode: "1", Features: cpu.NewSet(features...)}
		return &hazard.Host{Status: &droverv1.HostStatus{LibvirtVersion: libvirt}, CPU: cpu.Host{CPU: silicon, Catalog: catalog}}
	}
	older := cpu.NewCatalog(nil, cpu.Builtin().Features().Minus(cpu.Recent()))
	for _, c := range []struct {
		booted, target *hazard.Host
		same           bool
	}{
		{twin("9.0.0", older, "aes"), twin("11.3.0", cpu.Builtin(), "aes", "gds-no"), true},
		{twin("11.3.0", cpu.Builtin(), "aes", "gds-no"), twin("9.0.0", older, "aes"), true},
		{twin("10.0.0", nil, "aes"), twin("11.3.0", nil, "aes", "gds-no"), true},
		{twin("9.0.0", older, "aes"), twin("11.3.0", cpu.Builtin(), "aes", "rtm"), false},
		{twin("11.3.0", cpu.Builtin(), "aes", "rtm"), twin("9.0.0", older, "aes"), false},
		{twin("11.3.0", cpu.Builtin(), "aes", "gds-no"), twin("11.3.0", cpu.Builtin(), "aes"), false},
	} {
		guest := c.booted.CPU.CPU
		guest.Mode = cpu.Passthrough
		guest = hazard.PassthroughCPU(guest, c.booted, c.target)
		if (cpu.Compare(&guest, &c.target.CPU.CPU) == 0) != c.same {
			t.Errorf("%s under %v and %s under %v: want the same to be %v",
				c.booted.CPU.Features, c.booted.Status, c.target.CPU.Features, c.target.Status, c.same)
		}
	}
}

func TestAGuessAtOffloadsRefusesNothingAndExcusesNothing(t *testing.T) {
	const guessed = "offloadsGuessed: true"
	report := judge(story{guest: guessed, target: "platform: {ringReset: false}"}.move(t))
	if len(report.Findings) > 0 || !slices.Equal(report.Unjudged, []hazard.Name{"offloads"}) {
		t.Errorf("for one that it may have, got %+v", report)
	}
	report = judge(story{guest: guessed, target: "platform: {udpSegmentation: false}"}.move(t))
	if finding(report, "offloads").Effect != hazard.Refuse {
		t.Errorf("for one that it certainly has, got %+v", report)
	}
	report = judge(story{guest: guessed, target: "platform: {ringReset: true, udpTunnels: false}"}.move(t))
	if len(report.Findings)+len(report.Unjudged) > 0 {
		t.Errorf("for one that its machine type lacks, got %+v", report)
	}
}

func TestOffloadsAreCertainOnlyIfTheHostAndTheMachineTypeAreKnown(t *testing.T) {
	for _, c := range []struct {
		host, machine string
		want          hazard.Offloads
	}{
		{"platform: {ringReset: true}", "pc-q35-7.2", hazard.Offloads{RingReset: hazard.Offered}},
		{"platform: {ringReset: false}", "pc-q35-7.2", hazard.Offloads{}},
		{"", "pc-q35-7.1", hazard.Offloads{}},
		{"", "pc-q35-7.2", hazard.Offloads{RingReset: hazard.PerhapsOffered}},
		{"platform: {ringReset: true, udpSegmentation: true}", "pc-q35-jammy", hazard.Offloads{
			RingReset: hazard.PerhapsOffered, UDPSegmentation: hazard.PerhapsOffered,
		}},
	} {
		if got := hazard.OffloadsOn(read(t, new(droverv1.HostStatus), "{qemuVersion: 8.2.2}", c.host), c.machine); got != c.want {
			t.Errorf("%s on {%s}: got %+v, want %+v", c.machine, c.host, got, c.want)
		}
	}
}

func TestTheManualHasEveryRule(t *testing.T) {
	page, err := os.ReadFile("../../docs/hazards.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range hazard.List(nil) {
		if !strings.Contains(string(page), "\n| `"+row.GetName()+"`") {
			t.Errorf("it has no row for %s", row.GetName())
		}
	}
}

func highlyAvailable(m *hazard.Move) { m.HighlyAvailable = true }
