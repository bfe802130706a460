package validate_test

import (
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/validate"
)

func TestHardware(t *testing.T) {
	const disk, valid = "disks: [{pool: p, volume: v}], ", "[]"
	for _, c := range [][2]string{
		{"vcpus: 8, cpu: {topology: {sockets: 2, threads: 2}}, numa: {nodes: 2}, hugePages: 2Mi", valid},
		{"vcpus: 4, maxVcpus: 4, cpu: {topology: {sockets: 1, cores: 2}}", valid},
		{disk + `tpm: true, hyperv: [vpindex, synic], pciDevices: ["10DE:20b5"]`, valid},
		{"vcpus: 4, cpu: {topology: {sockets: 1, cores: 2}}", "make 2 vCPUs, and the VM has 4"},
		{"vcpus: 4, cpu: {topology: {sockets: 8}}", "make 8 vCPUs"},
		{"vcpus: 4, cpu: {topology: {cores: 3}}", "4 vCPUs do not fill sockets of 3 cores"},
		{"vcpus: 2, maxVcpus: 1", "spec.maxVcpus: 1 is less"},
		{"maxMemory: 512Mi", "spec.maxMemory: 512Mi is less"},
		{"maxMemory: lots", "spec.maxMemory"},
		{"vcpus: 3, numa: {nodes: 2}", "must be multiples of 2"},
		{"vcpus: 3, numa: {nodes: 3}", "cannot be divided evenly"},
		{"numa: {}", "spec.numa.nodes"},
		{"vcpus: 2, numa: {nodes: 2}, hugePages: 1Gi", "not a whole number of huge pages"},
		{"hugePages: 4Ki", "spec.hugePages"},
		{"hugePages: 2M", "not a size of page"},
		{"hugePages: 4611686018427387904, vcpus: 4, numa: {nodes: 4}", "spec."},
		{"tpm: true", "no disk to keep it beside"},
		{"tpmState: {pool: p, volume: t}", "the VM has no TPM"},
		{disk + "tpm: true, tpmState: {pool: p, volume: v}", "p/v is already"},
		{disk + "tpm: true, tpmState: {pool: p, volume: v.nvram}, boot: {firmware: UEFI}", "already holds the VM's UEFI variables"},
		{"boot: {secureBoot: true}", "needs firmware: UEFI"},
		{"hyperv: [turbo]", `"turbo" is not one of`},
		{"hyperv: [ipi]", "ipi needs vpindex"},
		{`pciDevices: ["0000:3b:00.1"]`, "name that in nodeSelector"},
		{"disks: [{pool: p, volume: v, limits: {bytes: 2Ti}}]", "leave it out for no limit"},
		{"disks: [{pool: p, volume: v, limits: {iops: 1, writeIOPS: 1}}]", "give iops, or"},
		{`interfaces: [{network: a, limits: {outbound: "5"}}]`, "limits.outbound"},
	} {
		if got := violations(t, "", c[0]); !strings.Contains(got, c[1]) {
			t.Errorf("%s: got %s, want %s", c[0], got, c[1])
		}
	}
}

func TestListsOfCPUs(t *testing.T) {
	for text, size := range map[string]int{"": 0, "3": 1, "0-3,8": 5, "3-1": -1, "1,": -1, "-1": -1, "0-99999": -1, "all": -1} {
		if cpus, err := validate.ParseCPUs(text); (err != nil) != (size < 0) || cpus.Size() != max(size, 0) {
			t.Errorf("%q gives %v and %v", text, cpus, err)
		}
	}
}
