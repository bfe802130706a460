package scheduler_test

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/validate"
)

// verdicts were given by kube-scheduler 1.34.3, and are not part of Drover.
const verdicts = "../../../shared/conformance/placement.jsonl"

func describe(t testing.TB, text []byte) *state.State {
	t.Helper()
	documents, err := manifest.Read("cluster", text)
	if err != nil {
		t.Fatal(err)
	}
	var cluster state.Description
	for _, document := range documents {
		if violations := validate.Object(document.Object); len(violations) > 0 {
			t.Fatal(violations)
		}
		cluster.Objects = append(cluster.Objects, document.Object)
	}
	s, err := cluster.State()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestKubernetesVerdicts(t *testing.T) {
	data, err := os.ReadFile(verdicts)
	if err != nil {
		t.Skipf("kube-scheduler's verdicts are not at %s", verdicts)
	}
	clusters, judged := 0, 0
	for line := range bytes.Lines(data) {
		var cluster struct {
			Objects  json.RawMessage
			Feasible map[string][]string
		}
		if err := json.Unmarshal(line, &cluster); err != nil {
			t.Fatal(err)
		}
		s := describe(t, cluster.Objects)
		fleet := scheduler.Of(s)
		clusters++
		for name, want := range cluster.Feasible {
			explanation := fleet.Explain(s.VM(name))
			judged++
			if !slices.Equal(slices.Sorted(slices.Values(explanation.GetFeasible())), slices.Sorted(slices.Values(want))) {
				t.Errorf("cluster %d, %s: got %v, want %v", clusters, name, explanation.GetFeasible(), want)
			}
		}
	}
	if judged != 1200 {
		t.Errorf("%d verdicts were read", judged)
	}
}
