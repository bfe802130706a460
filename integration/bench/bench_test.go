package bench

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A suite fails if its work is done wrong, so this tests the cluster too. No time is looked at.
func TestTheSuitesDoTheirWork(t *testing.T) {
	for _, test := range []struct {
		suite   string
		options Options
		figure  string
	}{
		{"placement", Options{Hosts: 20, VMs: 250, Shape: Spread}, "perSecond"},
		{"placement", Options{Hosts: 100, VMs: 250, Shape: Apart}, "perSecond"},
		{"scale", Options{Hosts: 40, VMs: 200}, "restartSeconds"},
		{"idle", Options{Hosts: 20, VMs: 40, Duration: time.Second}, "cores"},
		{"busy", Options{Hosts: 4, VMs: 40, Duration: 300 * time.Millisecond}, "hostChangesMilliseconds"},
		{"soak", Options{Hosts: 10, VMs: 20, Duration: 10 * time.Second}, "heapGrowth"},
	} {
		t.Run(test.suite+"-"+string(test.options.Shape), func(t *testing.T) {
			t.Parallel()
			suites := Suites()
			test.options.BinDir = labtest.BinDir(t)
			report, err := suites[slices.IndexFunc(suites, func(s Suite) bool { return s.Name == test.suite })].Run(t.Context(), test.options)
			if err != nil {
				t.Fatal(err)
			}
			text, err := json.Marshal(report)
			var figures map[string]json.RawMessage
			if err != nil || json.Unmarshal(text, &figures) != nil || figures[test.figure] == nil {
				t.Errorf("got %s and %v, want a figure %s", text, err, test.figure)
			}
		})
	}
}

func TestAWrongPlacementIsFound(t *testing.T) {
	for _, test := range []struct {
		shape Shape
		host  func(vm int) string
		want  string
	}{
		{Apart, fleet.Name, ""},
		{Spread, fleet.Name, ""},
		{Plain, func(int) string { return "" }, "has no host"},
		{Plain, func(int) string { return fleet.Name(0) }, "is full"},
		{Apart, func(vm int) string { return fleet.Name(vm / 2) }, "shares h1"},
		{Spread, func(vm int) string { return fleet.Name(vm * 2) }, "is spread over the zones as [8 0 8"},
	} {
		var vms []*droverv1.VirtualMachine
		for i := range 40 {
			vms = append(vms, test.shape.vm(i))
			vms[i].Status = &droverv1.VirtualMachineStatus{Host: test.host(i)}
		}
		err := test.shape.verify(vms, 100, len(vms))
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.shape, err, test.want)
		}
	}
}
