package cpu_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
)

// conformance holds the libvirt project's records of real machines, which are not part of Drover.
const conformance = "../../../shared/conformance/cpu"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func realMachines(t *testing.T) (*cpu.Catalog, map[string]*cpu.Host) {
	t.Helper()
	if _, err := os.Stat(conformance); err != nil {
		t.Skipf("the records of real machines are not at %s", conformance)
	}
	catalog := must(cpuxml.ReadMap(os.DirFS(conformance + "/cpu_map"))).Catalog()
	hosts := map[string]*cpu.Host{}
	for _, path := range must(filepath.Glob(conformance + "/hosts/*.xml")) {
		description := must(cpuxml.Read(must(os.ReadFile(path))))[0]
		hosts[strings.TrimSuffix(filepath.Base(path), ".xml")] = &cpu.Host{CPU: must(description.Resolve(catalog))}
	}
	return catalog, hosts
}

func TestPublishedBaselines(t *testing.T) {
	catalog, machines := realMachines(t)
	cases, withModel := 0, 0
	for line := range bytes.Lines(must(os.ReadFile(conformance + "/baselines.jsonl"))) {
		var want struct {
			Hosts, Features []string
			LibvirtModel    string
		}
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatal(err)
		}
		var hosts []*cpu.Host
		for _, name := range want.Hosts {
			hosts = append(hosts, machines[name])
		}
		got := must(cpu.Common(hosts, catalog))
		if diff := cmp.Diff(want.Features, got.Features.Names()); diff != "" {
			t.Errorf("%v: features (-want +got):\n%s", want.Hosts, diff)
		}
		cases++
		if want.LibvirtModel != "" {
			withModel++
			if got.Model != want.LibvirtModel {
				t.Errorf("%v: model %s, and libvirt's is %s", want.Hosts, got.Model, want.LibvirtModel)
			}
		}
	}
	if cases != 71 || withModel != 13 {
		t.Errorf("read %d cases, %d with a model; want 71 and 13", cases, withModel)
	}
}

// generations orders each vendor's models by age, independently of their features.
var generations = []string{
	"qemu64", "kvm64", "core2duo", "Conroe", "Penryn", "Nehalem", "Westmere", "SandyBridge", "IvyBridge", "Haswell", "Broadwell",
	"Skylake-Client", "Skylake-Server", "Cascadelake-Server", "Cooperlake", "Icelake-Server",
	"Opteron_G1", "Opteron_G2", "Opteron_G3", "Opteron_G4", "Opteron_G5", "EPYC", "EPYC-Rome", "Dhyana",
}

func generation(t *testing.T, model string) int {
	t.Helper()
	i := slices.Index(generations, strings.NewReplacer("-IBRS", "", "-IBPB", "", "-noTSX", "").Replace(model))
	if i < 0 {
		t.Fatalf("the model %s is of no known generation", model)
	}
	return i
}

func TestNoPairOfRealMachinesGetsANewerModelThanItsOldest(t *testing.T) {
	catalog, machines := realMachines(t)
	for nameA, a := range machines {
		for nameB, b := range machines {
			got, err := cpu.Common([]*cpu.Host{a, b}, catalog)
			if (err != nil) != (a.Vendor != b.Vendor) {
				t.Fatalf("%s and %s: %v", nameA, nameB, err)
			}
			if err == nil && generation(t, got.Model) > min(generation(t, a.Model), generation(t, b.Model)) {
				t.Errorf("%s (%s) and %s (%s) got %s", nameA, a.Model, nameB, b.Model, got.Model)
			}
		}
	}
}

func TestRealDomainCapabilitiesAreRead(t *testing.T) {
	catalog, _ := realMachines(t)
	paths := must(filepath.Glob(conformance + "/domcapabilities/*.xml"))
	if len(paths) == 0 {
		t.Fatal("no documents")
	}
	for _, path := range paths {
		description := must(cpuxml.Read(must(os.ReadFile(path))))[0]
		got := must(description.Resolve(catalog))
		if strings.Contains(path, "aarch64") {
			if got.Architecture != cpu.ARM {
				t.Errorf("%s: architecture %q", path, got.Architecture)
			}
		} else if got.Architecture != cpu.X86 || !got.Features.Has("sse2") || got.Vendor == "" || len(description.Usable) == 0 {
			t.Errorf("%s: got %+v with usable models %v", path, got.Proto(), description.Usable)
		}
	}
}
