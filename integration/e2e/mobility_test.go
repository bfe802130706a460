package e2e

import (
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

// No guest has the feature that is dropped, so that changes nothing but where the work is done.
func TestTheLeaderSurveysMobilityAsTheCommandDoes(t *testing.T) {
	c := up(t, lab.Options{Simulated: 30, Coordinators: 3})
	c.bash(`modes=(baseline host-model host-passthrough)
		for i in $(seq 1100); do
			echo "--- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: v$i}," \
				"spec: {vcpus: 1, memory: 1Gi, cpu: {mode: ${modes[i%3]}}}}"
		done | drover apply -f -`)
	c.eventually("every VM runs", func() bool { return c.drover("get vms --field-selector status.phase!=Running -o name") == "" })
	if survey := c.drover("mobility"); strings.Contains(survey, "stranded") {
		c.Errorf("every host has twins, yet:\n%s", survey)
	}
	c.contains(c.drover("mobility --without h1,h2"), "v1 ", "v1100 ", "(now ")
	for _, flags := range []string{"", "-o json", "--without h1,h2", "--without h1,h2 -o json"} {
		if leaders, own := c.drover("mobility %s", flags), c.drover("mobility %s --drop-feature ia64", flags); leaders != own {
			c.Errorf("with %q the leader finds\n%s\nand the command\n%s", flags, leaders, own)
		}
	}
	c.failed(c.try("mobility --without h31"), 2, "h31")
}
