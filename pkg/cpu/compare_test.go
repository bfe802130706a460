package cpu_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/pkg/cpu"
)

func TestEveryMismatchHasWordsAndFeaturesAreJudgedExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		home, target := anyHost.Draw(t, "home"), anyHost.Draw(t, "target")
		request := cpu.Request{Mode: rapid.SampledFrom([]cpu.Mode{cpu.HostModel, cpu.Passthrough, cpu.Baseline, cpu.None}).Draw(t, "mode")}
		guest := request.Plan(home, nil, cpu.Builtin(), 0)
		if m := cpu.Compare(&guest, &home.CPU); m != 0 {
			t.Fatalf("it cannot live where it booted: %v", m.Reasons(&guest, &home.CPU))
		}
		m := cpu.Compare(&guest, &target.CPU)
		lacks := slices.ContainsFunc(guest.Features.Names(), func(name string) bool {
			idle := strings.HasPrefix(name, "vmx-") && !guest.Features.Has("vmx") ||
				cpu.Needs(cpu.NewSet(name)).Empty() && cpu.Needs(cpu.NewSet(name, "svm")).Has(name) && !guest.Features.Has("svm")
			return !idle && !slices.Contains(target.Features.Names(), name)
		})
		if lacks != (m&cpu.MissingFeatures != 0) || (m == 0) != (len(m.Reasons(&guest, &target.CPU)) == 0) {
			t.Fatalf("mismatch %b, reasons %v", m, m.Reasons(&guest, &target.CPU))
		}
	})
}

func TestEverySpellingOfAFeatureIsOneFeature(t *testing.T) {
	for spelt, want := range map[string]string{
		"SSE4_1": "sse4.1", "sse4-2": "sse4.2", "sse3": "pni", "pclmulqdq": "pclmuldq", "tsc-adjust": "tsc_adjust", "sha_ni": "sha-ni",
		"avx512_vnni": "avx512vnni", "cr8_legacy": "cr8legacy", "tsc_deadline_timer": "tsc-deadline", "nonstop_tsc": "invtsc", "xd": "nx",
		"From-The-Future": "from-the-future",
	} {
		if got := cpu.FeatureName(spelt); got != want {
			t.Errorf("%s is read as %s, want %s", spelt, got, want)
		}
	}
	// Ignoring punctuation must not make two of libvirt's features one.
	rows := 0
	for line := range strings.Lines(string(must(os.ReadFile("builtin.txt")))) {
		if fields := strings.Fields(line); fields[0] == "feature" {
			rows++
			if cpu.FeatureName(fields[1]) != fields[1] {
				t.Errorf("%s is read as %s", fields[1], cpu.FeatureName(fields[1]))
			}
		}
	}
	if rows != cpu.Builtin().Features().Len() {
		t.Errorf("the table has %d features, and the catalog %d", rows, cpu.Builtin().Features().Len())
	}
}

func guestAndHost(mode cpu.Mode) (cpu.CPU, *cpu.Host) {
	host := hostOf("Icelake-Server", "invtsc", "vmx")
	host.AddressBits = 46
	host.TSCKHz = 2_100_000
	host.Signature = "6/106/6"
	host.Microcode = "218104761"
	request := cpu.Request{Mode: mode, Add: cpu.NewSet("invtsc")}
	return request.Plan(host, nil, cpu.Builtin(), 0), host
}

func TestAComparisonDoesNotAllocate(t *testing.T) {
	for _, mode := range []cpu.Mode{cpu.HostModel, cpu.Passthrough} {
		guest, host := guestAndHost(mode)
		if allocations := testing.AllocsPerRun(100, func() { cpu.Compare(&guest, &host.CPU) }); allocations != 0 {
			t.Errorf("%s: %v allocations", mode, allocations)
		}
	}
}

// A compatible pair is the slowest, as nothing cuts the comparison short.
func BenchmarkCompare(b *testing.B) {
	for name, mode := range map[string]cpu.Mode{"host-model": cpu.HostModel, "host-passthrough": cpu.Passthrough} {
		guest, host := guestAndHost(mode)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if cpu.Compare(&guest, &host.CPU) != 0 {
					b.Fatal("not compatible")
				}
			}
		})
	}
}
