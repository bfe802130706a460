package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

// replicas starts a group with one VM on each host, from r1 on h1.
func (c cluster) replicas(strategy string) {
	c.Helper()
	c.drover("create group service")
	for i, host := range c.lab.Hosts() {
		name := fmt.Sprint("r", i+1)
		others := strings.Replace(strings.Join(c.lab.Hosts(), " "), host, "", 1)
		c.drover("cordon %s", others)
		c.apply(fmt.Sprintf("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: %s}, spec: {vcpus: 1, memory: 1Gi, cpu: {mode: none}, group: service, evictionStrategy: %s}}", name, strategy))
		c.drover("wait vm %s --for Running", name)
		c.drover("uncordon %s", others)
	}
}

func (c cluster) maintain(script string, more ...string) result {
	c.Helper()
	return c.begin(nil, "drover", append([]string{"maintain", "--all", "--across-zones", "--yes", "--settle", "0s", "--exec", script}, more...)...)()
}

func TestMaintenanceStopsOneReplicaAtATime(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	c.replicas("Restart")
	log := filepath.Join(t.TempDir(), "running")
	count := fmt.Sprintf("%s get vms --field-selector status.phase=Running -o name | wc -l >>%s", c.program("drover"), log)
	stages := func(want string) {
		c.Helper()
		var got []string
		for _, stage := range []string{"down", "due"} {
			for _, host := range strings.Fields(c.drover("get hosts -l drover.io/maintenance=%s -o name", stage)) {
				got = append(got, filepath.Base(host)+"="+stage)
			}
		}
		if strings.Join(got, " ") != want {
			c.Errorf("the hosts are %v, want %s", got, want)
		}
	}

	c.failed(c.maintain(count+`; [ "$DROVER_HOST" != h2 ]`), 1, "the command for h2 failed")
	stages("h2=down h3=due")
	c.succeeded(c.maintain(count, "--resume"))
	stages("")
	if got, err := os.ReadFile(log); err != nil || string(got) != "2\n2\n2\n2\n" {
		t.Errorf("the commands saw %q replicas running, want 2 each time; error: %v", got, err)
	}
}

func TestFailedMigrationsDoNotStopTwoReplicas(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	c.replicas("LiveMigrate")
	// No target is ready in time, so each planned migration turns into a stop.
	c.configure("evictionPolicy: {maxMigrationAttemptsPerVM: 1, migrationTargetInitializationTimeout: 1ns}")
	c.failed(c.maintain("true"), 1, "needs a stop that was not planned", "r1 and r2 on h1 and h2 would be down together")
	if down := c.drover("get vms --field-selector status.phase!=Running -o name"); down != "" {
		t.Errorf("these were stopped:\n%s", down)
	}
	c.succeeded(c.maintain("true", "--resume", "--max-stops", "2"))
}
