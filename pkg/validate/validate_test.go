package validate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func violations(t *testing.T, metadata, spec string) string {
	t.Helper()
	text := fmt.Sprintf(
		"{apiVersion: drover/v1, kind: VirtualMachine, metadata: {<<: {name: a}, %s}, spec: {<<: {vcpus: 1, memory: 1Gi}, %s}}", metadata, spec)
	documents, err := manifest.Read("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	vm, _ := documents[0].Object.(*droverv1.VirtualMachine)
	return fmt.Sprint(append(validate.Object(vm), validate.CPUNames(vm.GetSpec().GetCpu(), []*cpu.Catalog{cpu.Builtin()}, cpu.Set{})...))
}

func TestValidVMs(t *testing.T) {
	for _, spec := range []string{
		"",
		"resources: {requests: {cpu: 0.5, memory: 1e9}}",
		"cpu: {mode: custom, model: haswell-notsx, features: [+PCID, -hle, sse4_1, tsc_deadline_timer, pcid]}",
		"interfaces: [{network: a, mac: 52-54-00-AB-CD-EF}, {network: a}, {network: a}]",
	} {
		if got := violations(t, "", spec); got != "[]" {
			t.Errorf("%s: %s", spec, got)
		}
	}
}

const (
	required  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferred = "preferredDuringSchedulingIgnoredDuringExecution"
)

func nodeTerm(term string) string {
	return "affinity: {nodeAffinity: {" + required + ": {nodeSelectorTerms: [{" + term + "}]}}}"
}

func TestInvalidVMs(t *testing.T) {
	for _, c := range []struct{ metadata, spec, want string }{
		{"name: Web_1", "", "metadata.name: must be 1 to 63 lower-case"},
		{"name: ''", "", "metadata.name"},
		{"labels: {'a b': c}", "", "metadata.labels[a b]"},
		{"labels: {a: <b>}", "", `"<b>" is not a label's value`},
		{"annotations: {a: " + strings.Repeat("x", 70000) + "}", "", "the limit is 64Ki"},
		{"", "vcpus: 0", "spec.vcpus"},
		{"", "memory: 512", "a number without a suffix such as Mi or Gi counts bytes"},
		{"", "memory: 4GB", `"4GB" is not a size such as 512Mi or 4Gi`},
		{"", "memory: 1e999999999", "is not a quantity"},
		{"", "memory: 8Ei", "too large"},
		{"", "resources: {requests: {cpu: -1}}", "spec.resources.requests.cpu: -1 is negative"},
		{"", "cpu: {model: Haswell}", "spec.cpu: model is valid only with mode custom"},
		{"", "cpu: {mode: custom}", "needs a model"},
		{"", "cpu: {mode: custom, model: Hasswell}", "did you mean Haswell?"},
		{"", "cpu: {features: [avx3]}", `spec.cpu.features[0]: unknown CPU feature "avx3"; did you mean avx`},
		{"", "cpu: {features: [sse4.1, -sse4_1]}", "sse4.1 is both added and taken away"},
		{"", "cpu: {features: ['aes,avx']}", "is not one feature"},
		{"", "disks: [{pool: p, volume: ../etc/shadow}]", "spec.disks[0].volume"},
		{"", "disks: [{pool: p, volume: a}, {pool: p, volume: a}]", "already a disk of this VM"},
		{"", "disks: [{volume: a}]", "spec.disks[0].pool: value is required"},
		{"", "boot: {kernel: {pool: p, volume: /boot/vmlinuz}}", "a name and not a path"},
		{"", `boot: {kernel: {pool: p, volume: k}, cmdline: "a\nb"}`, "one line"},
		{"", "flavor: small", "spec.vcpus: comes from the flavor"},
		{"", "resources: {requests: {cpu: 2}, limits: {cpu: 1}}", "spec.resources.limits.cpu: must be at least the request"},
		{"", "resources: {limits: {memory: 512Mi}}", "spec.resources.limits.memory"},
		{
			"", "affinity: {nodeAffinity: {" + preferred + ": [{weight: 0, preference: {}}]}}",
			"spec.affinity.nodeAffinity." + preferred + "[0].weight",
		},
		{"", "affinity: {podAntiAffinity: {" + preferred + ": [{weight: 101, podAffinityTerm: {topologyKey: a}}]}}", "[0].weight"},
		{
			"", nodeTerm("matchExpressions: [{key: a, operator: Gt, values: [many]}]"),
			"nodeSelectorTerms[0].matchExpressions[0].values: Gt needs one whole number",
		},
		{"", nodeTerm("matchExpressions: [{key: a, operator: Lt, values: [1, 2]}]"), "Lt needs one whole number"},
		{"", nodeTerm("matchExpressions: [{key: a, operator: In}]"), "In needs at least one value"},
		{"", nodeTerm("matchExpressions: [{key: a, operator: Exists, values: [b]}]"), "Exists takes no values"},
		{"", nodeTerm("matchExpressions: [{key: a}]"), "matchExpressions[0].operator: value is required"},
		{"", nodeTerm("matchFields: [{key: metadata.uid, operator: In, values: [a]}]"), "the only field is metadata.name"},
		{"", "affinity: {nodeAffinity: {" + required + ": {nodeSelectorTerms: []}}}", "nodeSelectorTerms"},
		{"", "affinity: {podAffinity: {" + required + ": [{labelSelector: {}}]}}", "[0].topologyKey: value is required"},
		{"", "affinity: {podAffinity: {" + required + ": [{topologyKey: a, matchLabelKeys: [b]}]}}", "there is none"},
		{"", "topologySpreadConstraints: [{maxSkew: 0, topologyKey: a}]", "spec.topologySpreadConstraints[0].maxSkew"},
		{"", "topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, minDomains: 2, whenUnsatisfiable: ScheduleAnyway}]", "[0].minDomains"},
		{"", "topologySpreadConstraints: [{maxSkew: 1, topologyKey: a}, {maxSkew: 2, topologyKey: a}]", "an earlier constraint"},
		{"", "tolerations: [{value: a}]", "spec.tolerations[0].operator: must be Exists"},
		{"", "tolerations: [{key: a, effect: NoSchedule, tolerationSeconds: 5}]", "must be NoExecute"},
		{"", "interfaces: [{network: a, mac: '01:00:5e:00:00:01'}]", "not a unicast MAC address"},
	} {
		if got := violations(t, c.metadata, c.spec); !strings.Contains(got, c.want) {
			t.Errorf("%.60s %s:\n got %.300s\nwant %s", c.metadata, c.spec, got, c.want)
		}
	}
}
