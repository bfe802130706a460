package cpu_test

import (
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/pkg/cpu"
)

// -rapid.seed tries other cases.
func init() { _ = flag.Set("rapid.seed", "1") }

var intel = []string{
	"Nehalem", "Westmere-IBRS", "SandyBridge", "IvyBridge", "Haswell-noTSX", "Haswell", "Broadwell-IBRS", "Skylake-Server",
	"Cascadelake-Server", "Icelake-Server",
}

func hostOf(model string, extra ...string) *cpu.Host {
	m := cpu.Builtin().Model(model)
	return &cpu.Host{CPU: cpu.CPU{Architecture: cpu.X86, Vendor: m.Vendor, Model: m.Name, Features: m.Features.Plus(cpu.NewSet(extra...))}}
}

var anyHost = rapid.Custom(func(t *rapid.T) *cpu.Host {
	optional := rapid.SliceOf(rapid.SampledFrom([]string{
		"invtsc", "vmx", "vmx-ept", "ssbd", "pdpe1gb", "from-the-future", "aes", "hle", "rtm", "pcid",
	}))
	h := hostOf(rapid.SampledFrom(intel).Draw(t, "model"), optional.Draw(t, "added")...)
	h.Features = h.Features.Minus(cpu.NewSet(optional.Draw(t, "hidden")...))
	h.AddressBits = rapid.SampledFrom([]uint32{0, 39, 46, 52}).Draw(t, "bits")
	return h
})

var anyFleet = rapid.SliceOfN(anyHost, 1, 6)

func TestABaselineRunsOnAllItsHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := anyFleet.Draw(t, "hosts")
		request := cpu.Request{Mode: cpu.Baseline}
		for _, guest := range []cpu.CPU{must(cpu.Common(hosts, cpu.Builtin())), request.Plan(hosts[0], hosts, cpu.Builtin(), 0)} {
			for _, h := range hosts {
				if m := cpu.Compare(&guest, &h.CPU); m != 0 {
					t.Fatal(m.Reasons(&guest, &h.CPU))
				}
			}
		}
	})
}

func TestABaselineIsMaximal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := anyFleet.Draw(t, "hosts")
		got := must(cpu.Common(hosts, cpu.Builtin())).Features.Names()
		for _, name := range hosts[0].Features.Names() {
			lacked := slices.ContainsFunc(hosts, func(h *cpu.Host) bool { return !slices.Contains(h.Features.Names(), name) })
			if want := !lacked && name != "invtsc"; slices.Contains(got, name) != want {
				t.Fatalf("%s should be in the baseline: %t", name, want)
			}
		}
	})
}

func TestABaselineIgnoresOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := anyFleet.Draw(t, "hosts")
		a := must(cpu.Common(hosts, cpu.Builtin()))
		b := must(cpu.Common(rapid.Permutation(hosts).Draw(t, "shuffled"), cpu.Builtin()))
		if a.Model != b.Model || a.AddressBits != b.AddressBits || !a.Features.Equal(b.Features) {
			t.Fatalf("%v, and in another order %v", a.Proto(), b.Proto())
		}
	})
}

func TestABaselineIsExpressedExactlyByAModelNoNewerThanItsHosts(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		hosts := anyFleet.Draw(r, "hosts")
		common := must(cpu.Common(hosts, cpu.Builtin()))
		model := cpu.Builtin().Model(common.Model)
		require, disable := cpu.Express(model, common.Features, cpu.Offered(hosts))
		// QEMU may add to the model anything that a host has.
		if got := model.Features.Plus(cpu.Offered(hosts)).Plus(require).Minus(disable); !got.Equal(common.Features) {
			r.Fatalf("%s with +%s and -%s is %s", model.Name, require, disable, got)
		}
		for _, h := range hosts {
			if generation(t, common.Model) > generation(t, h.Model) {
				r.Fatalf("%s is newer than %s", common.Model, h.Model)
			}
		}
	})
}

func TestATradeoffIsWhatTheBaselineWouldGain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := anyFleet.Draw(t, "hosts")
		baseline := must(cpu.Common(hosts, cpu.Builtin())).Features
		for _, tradeoff := range cpu.Tradeoffs(hosts, baseline) {
			var rest []*cpu.Host
			for i, h := range hosts {
				if !slices.Contains(tradeoff.Without, i) {
					rest = append(rest, h)
				}
			}
			if want := must(cpu.Common(rest, cpu.Builtin())).Features.Minus(baseline); !tradeoff.Gain.Equal(want) || want.Empty() {
				t.Fatalf("without %v: got %s, want %s", tradeoff.Without, tradeoff.Gain, want)
			}
		}
	})
}

func TestNestingAndInvtscAreOffUnlessAskedFor(t *testing.T) {
	host := hostOf("Haswell", "vmx", "vmx-ept", "invtsc")
	host.TSCKHz = 2_100_000
	optional := cpu.NewSet("vmx", "vmx-ept", "invtsc")
	plain := cpu.Request{Mode: cpu.Baseline}
	asked := cpu.Request{Mode: cpu.Baseline, Add: cpu.NewSet("vmx", "invtsc")}
	if guest := plain.Plan(host, nil, cpu.Builtin(), 0); guest.Features.Overlaps(optional) || guest.TSCKHz != 0 {
		t.Errorf("unasked: %v", guest.Proto())
	}
	if guest := asked.Plan(host, nil, cpu.Builtin(), 0); !guest.Features.Contains(optional) || guest.TSCKHz != host.TSCKHz {
		t.Errorf("asked: %v", guest.Proto())
	}
}

func TestABaselineNamesAModelThatEveryHostKnows(t *testing.T) {
	newer, older := hostOf("Broadwell"), hostOf("Broadwell")
	newer.Catalog = cpu.Builtin()
	older.Catalog = cpu.NewCatalog([]cpu.Model{*cpu.Builtin().Model("Haswell"), *cpu.Builtin().Model("Westmere")}, cpu.Set{})
	if got := must(cpu.Common([]*cpu.Host{newer, older}, nil)).Model; got != "Haswell" {
		t.Errorf("got %s", got)
	}
}

// The fleet has 40 kinds of CPU, and every host its own copy of its features.
func BenchmarkBaselineOf5000Hosts(b *testing.B) {
	extras := []string{"ssbd", "pdpe1gb", "md-clear", "vmx"}
	hosts := make([]*cpu.Host, 5000)
	for i := range hosts {
		hosts[i] = hostOf(intel[i%len(intel)], extras[:1+i/len(intel)%len(extras)]...)
	}
	for b.Loop() {
		must(cpu.Common(hosts, cpu.Builtin()))
	}
}
