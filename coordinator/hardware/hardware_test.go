package hardware_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func specOf(t *testing.T, text string) *droverv1.VirtualMachineSpec {
	t.Helper()
	spec := new(droverv1.VirtualMachineSpec)
	if err := manifest.Unmarshal("spec", []byte("{<<: {vcpus: 8, memory: 1Gi, disks: [{}]}, "+text+"}"), spec); err != nil {
		t.Fatal(err)
	}
	return spec
}

// flavorOf reads KEY=VALUE words.
func flavorOf(words string) *droverv1.FlavorSpec {
	flavor := &droverv1.FlavorSpec{Vcpus: 8, Memory: "1Gi", ExtraSpecs: map[string]string{}}
	for word := range strings.FieldsSeq(words) {
		key, value, _ := strings.Cut(word, "=")
		flavor.ExtraSpecs[key] = value
	}
	return flavor
}

func TestExtraSpecs(t *testing.T) {
	for _, c := range []struct{ extra, gives, warning string }{
		{"hw:cpu_policy=dedicated", "cpu: {dedicated: true}", ""},
		{"hw:cpu_policy=shared aggregate_instance_extra_specs:ssd=true", "", ""},
		{"hw:cpu_policy=mixed", "", "neither dedicated nor shared"},
		{"hw:mem_page_size=large", "hugePages: 2Mi", ""},
		{"hw:mem_page_size=2048", "hugePages: 2Mi", ""},
		{"hw:mem_page_size=1GB", "hugePages: 1Gi", ""},
		{"hw:mem_page_size=2MiB", "hugePages: 2Mi", ""},
		{"hw:mem_page_size=any", "", ""},
		{"hw:mem_page_size=3MB", "", "is not small, large, any or a size"},
		{"hw:mem_page_size=", "", "is not small, large, any or a size"},
		{"hw:mem_page_size=2GB", "", "not a whole number of huge pages"},
		{"hw:numa_nodes=2", "numa: {nodes: 2}", ""},
		{"hw:numa_nodes=2 hw:mem_page_size=2GB", "numa: {nodes: 2}", "hw:mem_page_size has no effect"},
		{"hw:numa_nodes=3", "", "hw:numa_nodes has no effect"},
		{"hw:numa_nodes=0", "", "not a number from 1"},
		{"hw:cpu_sockets=2", "cpu: {topology: {sockets: 2, cores: 4, threads: 1}}", ""},
		{"hw:cpu_cores=2 hw:cpu_threads=2", "cpu: {topology: {sockets: 2, cores: 2, threads: 2}}", ""},
		{"hw:cpu_max_sockets=1 hw:cpu_max_cores=4 hw:cpu_max_threads=2", "cpu: {topology: {sockets: 1, cores: 4, threads: 2}}", ""},
		{"hw:cpu_cores=3", "", "none that they allow has 8 vCPUs"},
		{"quota:disk_total_bytes_sec=1048576 quota:disk_read_iops_sec=5", "disks: [{limits: {bytes: 1Mi, readIOPS: 5}}]", ""},
		{"quota:disk_write_bytes_sec=1 quota:disk_total_iops_sec=0", "disks: [{limits: {writeBytes: 1Ki}}]", ""},
		{"quota:disk_read_iops_sec=5 quota:disk_total_iops_sec=9", "disks: [{limits: {readIOPS: 5}}]", "cannot limit a total beside"},
		{"quota:disk_total_iops_sec=-1", "", "not a whole number"},
		{"quota:disk_burst=1", "", "a disk's quota is one of"},
		{"trait:HW_CPU_X86_AVX2=preferred", "", "neither required nor forbidden"},
		{"hw:watchdog_action=reset", "", "the keys that have one are"},
	} {
		flavor, spec := &droverv1.Flavor{Spec: flavorOf(c.extra)}, &droverv1.VirtualMachineSpec{Disks: []*droverv1.Disk{{}}}
		vm := &droverv1.VirtualMachine{Status: &droverv1.VirtualMachineStatus{HardwareLevel: 3}}
		got, warnings := hardware.Sized(vm, spec, flavor), hardware.ShapeOf(flavor.GetSpec()).Warnings
		if !proto.Equal(got, specOf(t, c.gives)) || !strings.Contains(fmt.Sprint(warnings), c.warning) ||
			len(warnings) != min(len(c.warning), 1) {
			t.Errorf("%s gives %v and %q, want %s and %q", c.extra, got, warnings, c.gives, c.warning)
		}
		vm.Status.HardwareLevel = 2
		if got := hardware.Sized(vm, spec, flavor); !proto.Equal(got, specOf(t, "")) {
			t.Errorf("%s gives an older VM %v", c.extra, got)
		}
	}
}

func TestNovasTraitsNameFeaturesThatExist(t *testing.T) {
	for name := range strings.FieldsSeq(`AVX AVX2 CLMUL FMA3 FMA4 F16C MMX SSE SSE2 SSE3 SSSE3 SSE41 SSE42 SSE4A XOP 3DNOW AVX512F AVX512CD
		AVX512PF AVX512ER AVX512VL AVX512BW AVX512DQ AVX512VNNI AVX512VBMI AVX512IFMA AVX512VBMI2 AVX512BITALG AVX512VAES AVX512GFNI
		AVX512VPCLMULQDQ AVX512VPOPCNTDQ ABM BMI BMI2 TBM AESNI SHA MPX SGX TSX VMX SVM PDPE1GB STIBP INTEL_MD_CLEAR INTEL_PCID
		INTEL_SPEC_CTRL INTEL_SSBD INTEL_VMX AMD_IBPB AMD_NO_SSB AMD_SSBD AMD_VIRT_SSBD AMD_SVM`) {
		required := hardware.ShapeOf(flavorOf("trait:HW_CPU_X86_" + name + "=required")).Traits[0]
		forbidden := hardware.ShapeOf(flavorOf("trait:HW_CPU_X86_" + name + "=forbidden")).Traits[0]
		all, few := cpu.Builtin().Features(), cpu.NewSet("fpu")
		if required.Objection(all)+forbidden.Objection(few) != "" || required.Objection(few) == "" || forbidden.Objection(all) == "" {
			t.Errorf("%s is taken for %s", name, required.Feature)
		}
	}
}

func TestWhatARunningGuestCanTake(t *testing.T) {
	const roomy, limited = "maxVcpus: 16, maxMemory: 4Gi, ", "resources: {limits: {memory: 2Gi}}"
	for _, c := range []struct{ running, wanted, want string }{
		{roomy, "vcpus: 9, memory: 1152Mi", "9 vCPUs; 1152Mi of memory"},
		{roomy, "vcpus: 4, memory: 1024Mi", ""},
		{"", "vcpus: 9", "it booted with room for 8 vCPUs, which maxVcpus sets"},
		{roomy + "numa: {nodes: 2}", "memory: 1152Mi", "its memory grows in steps of 256Mi while it runs"},
		{roomy + "hugePages: 1Gi", "memory: 1536Mi", "its memory grows in steps of 1Gi while it runs"},
		{roomy + limited, "memory: 2Gi", "it cannot lose its memory limit while it runs"},
		{"interfaces: [{network: a, mac: m}]", "interfaces: [{network: b, mac: m}, {network: a, mac: o}]", "the interface o on a"},
	} {
		running := specOf(t, c.running)
		changes, got := hardware.Changes(running, running, specOf(t, c.wanted), nil)
		for _, change := range changes {
			got = append(got, hardware.Describe(change))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s to %s: got %q, want %q", c.running, c.wanted, got, c.want)
		}
		if once := hardware.Plugged(running, changes...); !proto.Equal(hardware.Plugged(once, changes...), once) {
			t.Errorf("%v do more when they are repeated", changes)
		}
	}
}
