package lab_test

import (
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
)

// The probe runs under emulation here, where the CPU's flag decides whether KVM can nest.
func TestMachinesProbeForNestedKVM(t *testing.T) {
	o := labtest.Options(t, lab.Options{Machines: &lab.Machines{Packages: labtest.MachinePackages(t)}})
	l := labtest.Up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}}, Coordinators: 1})

	o.Hosts = []lab.Host{{Name: "nests"}}
	must(t, l.BootNestedGuest(t.Context(), 5*time.Minute, o))

	o.Hosts = []lab.Host{{Name: "cannot", Lacks: []string{"svm"}}}
	err := l.BootNestedGuest(t.Context(), 5*time.Minute, o)
	if err == nil || !strings.Contains(err.Error(), "ended before the guest had booted") {
		t.Errorf("a CPU without virtualisation: got %v", err)
	}
}
