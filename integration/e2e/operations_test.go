package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var metricsPorts = map[string]string{"c1": "7423", "a": "7424", "b": "7424"}

func (c cluster) scrape(place string) string {
	return c.on("net", "curl", "--silent", "--fail",
		"--noproxy", "*", fmt.Sprintf("http://%s:%s/metrics", c.lab.Address(place), metricsPorts[place]))
}

func (c cluster) metric(place, series string) float64 {
	c.Helper()
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (.*)$`).FindStringSubmatch(c.scrape(place))
	if found == nil {
		c.Fatalf("%s has no %s", place, series)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	c.check(err)
	return value
}

func (c cluster) checkHost(host string) result {
	return c.begin(nil, "drover-lab", "exec", host, "--", c.program("drover-agent"), "check",
		"--config", filepath.Join(c.lab.Dir(), "hosts", host, "agent.yaml"))()
}

// bash runs a script with the lab's environment and programs.
func (c cluster) bash(script string) string {
	c.Helper()
	command := exec.CommandContext(c.ctx(), "bash", "-euo", "pipefail", "-c", script)
	command.Dir = c.TempDir()
	command.Env = append(append(command.Environ(), c.lab.Env()...), "PATH="+c.program("")+":"+c.program("tools")+":"+os.Getenv("PATH"))
	output, err := command.CombinedOutput()
	if err != nil {
		c.Fatalf("%v:\n%s", err, output)
	}
	return string(output)
}

func TestCertificatesRenewThemselves(t *testing.T) {
	options := pair()
	options.CertificateLifetime = 45 * time.Second
	c := up(t, options)
	c.place(firmwareOnly("idle", false), "a")
	c.drover("migrate idle")
	ends := func(place, certificate string) float64 {
		return c.metric(place, `drover_certificate_expiry_timestamp_seconds{certificate="`+certificate+`"}`)
	}
	started := c.metric("a", "process_start_time_seconds") + c.metric("c1", "process_start_time_seconds")
	last := max(ends("c1", "coordinator"), ends("a", "host"), ends("b", "host"), ends("a", "qemu"), ends("b", "qemu"))
	c.eventually("every first certificate has ended", func() bool { return time.Now().Unix() > int64(last) })

	c.drover("migrate idle")
	c.runsOn("idle", "a")
	if c.metric("a", "process_start_time_seconds")+c.metric("c1", "process_start_time_seconds") != started {
		c.Error("a daemon has been restarted")
	}
}

func TestOperatingACluster(t *testing.T) {
	c := up(t, pair())
	vm := c.guestManifest("web", cpu.HostModel)
	vm.Spec.HighlyAvailable = new(true)
	c.place(vm, "a")
	web := c.awaitGuest("web")

	c.part("the manual's grpcurl examples", func(c cluster) {
		page, err := os.ReadFile("../../docs/api.md")
		c.check(err)
		script := regexp.MustCompile("(?s)```sh\n(call.*?)```").FindSubmatch(page)[1]
		output := c.bash(string(script))
		c.contains(output, "drover.v1.ObjectService", `"SERVING"`, `"feasible"`, "MIGRATION_PHASE_SUCCEEDED", "EFFECT_CREATED")
		c.contains(output, `"percent"`, `"losses"`, `"xml"`, `"remedy"`)
		c.livesOn(web, "b")
	})

	c.part("the metrics count what happened, and have what the alerts ask for", func(c cluster) {
		for _, series := range []string{
			"drover_placements_total", `drover_migrations_total{result="Succeeded"}`, "drover_migration_downtime_seconds_count",
			`drover_vms{phase="Running"}`,
		} {
			if got := c.metric("c1", series); got != 1 {
				c.Errorf("%s is %v", series, got)
			}
		}
		alerts, err := os.ReadFile("../../deploy/prometheus/alerts.yaml")
		c.check(err)
		c.contains(c.scrape("c1")+c.scrape("a"), regexp.MustCompile(`drover_\w+`).FindAllString(string(alerts), -1)...)
		for _, reasons := range regexp.MustCompile(`reason=~?"(.*?)"`).FindAllStringSubmatch(string(alerts), -1) {
			c.contains(c.scrape("c1"), strings.Split(reasons[1], "|")...)
		}
	})

	c.part("the manual's curl and Python examples", func(c cluster) {
		page, err := os.ReadFile("../../docs/https.md")
		c.check(err)
		example := func(language string) []byte {
			return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)[1]
		}
		sameAsCLI := `diff <(api /v1/flavors/medium) <(drover get flavor medium -o json); diff <(api /v1/vms/web) <(drover get vm web -o json)`
		c.contains(c.bash(fmt.Sprintf("export no_proxy='*'\n%s%s", example("sh"), sameAsCLI)),
			`"kind": "List"`, `"phase": "Running"`, `"name": "medium"`, `"feasible"`, `"openapi"`)
		c.contains(c.bash(fmt.Sprintf("python3 - <<'END'\n%sEND", example("python"))), "web runs on b", "Succeeded", "cannot migrate web to a")
		c.livesOn(web, "a")
		c.drover("migrate web --to b")
	})

	c.part("a user logs in, works like one of kubectl, and is revoked", func(c cluster) {
		c.contains(c.bash(`
			export DROVER_CONFIG=$PWD/config.yaml
			drover login "$DROVER_SERVERS" --context bot --token "$(drover user add bot --role operator | grep -o 'drover1.*')"
			# The context also has the advertised address, which is valid only within the lab.
			bot() { drover --context bot --servers "$DROVER_SERVERS" "$@"; }
			mkdir -p manifests/more
			flavor() { echo "{apiVersion: drover/v1, kind: Flavor, metadata: {name: $1, labels: {set: x}}, spec: {vcpus: $2, memory: 1Gi}}"; }
			flavor one 1 >manifests/one.yaml; flavor two 1 >manifests/more/two.yml
			bot apply -R -f manifests
			drover diff -R -f manifests
			drover apply -f manifests -o json
			flavor two 2 >manifests/more/two.yml
			drover diff -R -f manifests || echo "diff exits with $?"
			drover __complete migrate web --to ''
			drover get hosts -o wide
			bot delete flavors -l set=x
			drover audit flavor two
			drover user revoke bot
			bot get vms || true`),
			"flavor/two created", `"kind": "Flavor"`, "-  vcpus: 1\n+  vcpus: 2", "diff exits with 1", "a\nb\n:4", "LIBVIRT", "flavor/one deleted",
			"bot   Delete  flavor/two", "has been revoked")
	})

	c.part("a file too large for one call still applies whole or not at all", func(c cluster) {
		c.contains(c.bash(`
			for i in $(seq 120); do
				echo "--- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: v$i, labels: {set: y}},
					spec: {vcpus: 1, memory: 64Mi, powerState: Stopped,
					interfaces: [{network: lab}], disks: [{pool: shared, volume: v$i.raw, size: 1Mi}]}}" | tr -d '\t\n'; echo
			done >vms.yaml
			sed s/v120.raw/v1.raw/ vms.yaml | drover apply -f - || true
			drover get vms -l set=y
			drover apply -f vms.yaml`), "standard input:120:", "v1.raw is also given to v1", "Nothing found", "vm/v120 created")
	})

	c.part("a disk that a guest has made look like qcow2 leads to no host file", func(c cluster) {
		c.on("a", "qemu-img", "create", "-q", "-f", "qcow2", "-b", "/etc/passwd", "-F", "raw", filepath.Join(c.lab.PoolDir(), "trap.raw"), "1M")
		trap := firmwareOnly("trap", false)
		trap.Spec.Disks = []*droverv1.Disk{{Pool: lab.Pool, Volume: "trap.raw", Format: droverv1.DiskFormat_DISK_FORMAT_QCOW2}}
		c.succeeded(c.tryApply(trap))
		c.await("trap", "Failed")
		c.contains(c.drover("describe vm trap"), "backing")
		c.shows("trap", "")
		c.failed(c.try("status --check"), 1)
		c.contains(c.drover("status"), "VMFailed trap", "2 Ready")
	})

	c.part("check passes a good host, and says how to mend a bad one", func(c cluster) {
		c.contains(c.succeeded(c.checkHost("a")), "ok    libvirt", "ok    pool lab", "ok    network", "ok    port", "ok    clock", "ok    UUID")
		c.kill(lab.Libvirtd("a"))
		c.check(os.Rename(c.lab.LocalPoolDir("a"), c.lab.LocalPoolDir("a")+".away"))
		found := c.checkHost("a")
		c.failed(found, 1, "2 checks failed")
		c.contains(found.stdout, "FAIL  libvirt", "virtqemud.socket", "FAIL  pool local", "make or mount")
	})
}
