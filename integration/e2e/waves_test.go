package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/pkg/pki"
)

// replicas starts a group with one VM on each host, from r1 on h1.
func (c cluster) replicas(strategy string) {
	c.Helper()
	c.drover("create group service")
	for i, host := range c.lab.Hosts() {
		name := fmt.Sprint("r", i+1)
		others := strings.Replace(strings.Join(c.lab.Hosts(), " "), host, "", 1)
		c.drover("cordon %s", others)
		c.apply(fmt.Sprintf("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: %s}, "+
			"spec: {vcpus: 1, memory: 1Gi, cpu: {mode: none}, group: service, evictionStrategy: %s}}", name, strategy))
		c.drover("wait vm %s --for Running", name)
		c.drover("uncordon %s", others)
	}
}

func (c cluster) maintain(script string, more ...string) result {
	c.Helper()
	return c.begin(nil, "drover", append([]string{
		"maintain", "--all", "--across-zones", "--yes", "--settle", "0s", "--exec", script,
	}, more...)...)()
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

func TestMaintenanceAsksWithoutACommand(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	c.replicas("Restart")
	maintain := func(answers string, more ...string) result {
		return c.begin([]byte(answers), "drover", append([]string{"maintain", "--all", "--across-zones", "--settle", "0s"}, more...)...)()
	}
	c.failed(maintain("n\n"), 1, "nothing was done, because it would stop r1, r2 and r3")
	c.failed(maintain("y\ny\nn\n"), 1, "the maintenance of h2 was not confirmed", "stopped with 2 hosts left")
	c.contains(c.drover("get maintenances"), "Cancelled", "1/3")
	c.contains(c.succeeded(maintain("y\ny\ny\n", "--resume")), "2 hosts maintained")
}

func TestMaintenanceWorksBeforeAndAfterAnUpgrade(t *testing.T) {
	labtest.Require(t)
	release := labtest.ReleaseDir(t, labtest.Releases(t)[0])
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1, Programs: release})
	oldCLI := func(args string) string {
		t.Helper()
		return c.succeeded(c.begin(nil, filepath.Join(release, "drover"), strings.Fields(args)...)())
	}
	c.replicas("Restart")
	log := filepath.Join(t.TempDir(), "running")
	count := fmt.Sprintf("%s get vms --field-selector status.phase=Running -o name | wc -l >>%s", c.program("drover"), log)

	// The released leader has no such job, so the CLI runs the waves.
	c.failed(c.maintain(count+`; [ "$DROVER_HOST" != h2 ]`), 1, "runs the waves itself", "the command for h2 failed", "2 hosts left")
	c.failed(c.try("get maintenances"), 1, "until the upgrade of every coordinator")
	c.failed(c.maintain(count+`; [ "$DROVER_HOST" != h3 ]`, "--resume"), 1, "h2 is healthy, and uncordoned", "1 host left")

	// The upgraded leader takes over what is left, and the released CLI copes with its job.
	c.succeeded(c.begin(nil, "drover-lab", "upgrade", lab.Coordinator("c1").String())())
	c.drover("wait host h1 h2 h3 --for Ready")
	if r := c.maintain("kill -9 $PPID", "--resume"); r.status != -1 {
		t.Fatalf("the CLI was not killed: %+v", r)
	}
	c.contains(c.drover("get all"), "READY-FOR-WORK")
	c.contains(oldCLI("get events"), "wave 1: draining h3")
	for _, args := range []string{
		"get all", "get all -o yaml", "get drains", "get events -o json", "get events -o yaml", "audit", "audit -o json", "status",
		"capacity", "maintain --all --dry-run", "snapshot save " + filepath.Join(t.TempDir(), "drover.snap"),
	} {
		oldCLI(args)
	}
	c.contains(c.succeeded(c.maintain(count)), "1 host maintained")
	if got, err := os.ReadFile(log); err != nil || string(got) != strings.Repeat("2\n", 5) {
		t.Errorf("the commands saw %q replicas running, want 2 each time; error: %v", got, err)
	}
	c.contains(oldCLI("maintain --all --yes --settle 0s --exec true"), "3 hosts maintained")
}

func TestMaintenanceAsTheManualDrivesItWithGrpcurl(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	c.replicas("Restart")
	page, err := os.ReadFile("../../docs/api.md")
	c.check(err)
	preamble := regexp.MustCompile("(?s)```sh\n(call.*?)\n\n").FindSubmatch(page)[1]
	script := regexp.MustCompile("(?s)```bash\n(.*?)```").FindSubmatch(page)[1]
	output := c.bash(fmt.Sprintf("%s\nservice_host() { echo serviced $1; }\n%s", preamble, script))
	c.contains(output, "serviced h1", "serviced h2", "serviced h3", "JOB_PHASE_SUCCEEDED")
}

func TestMaintenanceOnTheDashboard(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	if r := c.maintain("kill -9 $PPID", "--max-hosts", "1"); r.status != -1 {
		t.Fatalf("the CLI was not killed: %+v", r)
	}
	name := filepath.Base(strings.TrimSpace(c.drover("get maintenances -o name")))
	c.contains(c.drover("describe maintenance %s", name), "phase: Working", "worker: process", "WaveStarted")
	operator, _ := c.dashboard(pki.Operator)
	_, page := c.ask(operator, http.MethodGet, "/drains", nil)
	c.contains(page, "Maintenance "+name, "2 hosts in later waves", "h1 is Working", "Cancel the maintenance")
	c.ask(operator, http.MethodPost, "/maintenances/"+name+"/cancel", nil)
	c.drover("wait maintenance %s --for Cancelled", name)
	c.contains(c.drover("cancel maintenance %s", name), "cancelled")
	c.drover("delete maintenance %s", name)
}

func TestMaintenanceRunsACommandOnceThoughTwoAreAttachedAndTheCoordinatorRestarts(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	dir := t.TempDir()
	script := fmt.Sprintf(`cd %q; echo $DROVER_HOST >>begun; until [ -e go-on ]; do sleep 0.1; done`, dir)
	args := []string{"maintain", "--all", "--max-hosts", "1", "--settle", "0s", "--exec", script}
	begun := func() string {
		hosts, _ := os.ReadFile(filepath.Join(dir, "begun"))
		return string(hosts)
	}
	first := c.begin(nil, "drover", args...)
	c.eventually("the first command runs", func() bool { return begun() != "" })
	second := c.begin(nil, "drover", args...)
	c.eventually("the second CLI has attached", func() bool { return strings.Count(c.drover("audit"), " Maintain ") == 2 })

	// The outage lasts until an ordinary client has given up. The commands have to keep trying for longer.
	c.kill(lab.Coordinator("c1"))
	c.check(os.WriteFile(filepath.Join(dir, "go-on"), nil, 0o600))
	c.failed(c.try("get hosts"), 1, "cannot reach a coordinator")
	c.revive(lab.Coordinator("c1"))
	c.contains(c.succeeded(first()), "3 hosts maintained")
	c.contains(c.succeeded(second()), "3 hosts maintained")
	if got := begun(); got != "h1\nh2\nh3\n" {
		t.Errorf("the command ran for %q", got)
	}
}

func TestMaintenanceGoesOnAfterAnInterrupt(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	c.failed(c.maintain("kill -INT $PPID; exec sleep 60", "--max-hosts", "1"), 1, "no longer waiting", "drover cancel maintenance m-")
	c.contains(c.drover("get maintenances"), "Running")
	c.failed(c.try("maintain -l kubernetes.io/hostname=h3 --exec true"), 1, "is under way as maintenance m-")
	c.contains(c.succeeded(c.maintain("true", "--restart")), "3 hosts maintained")
}
