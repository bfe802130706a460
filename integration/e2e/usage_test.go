package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c cluster) top(vm string) *droverv1.VMUsage {
	c.Helper()
	list := new(droverv1.TopVMsResponse)
	c.check(manifest.Unmarshal("top", []byte(c.drover("top vms %s -o json", vm)), list))
	return list.GetItems()[0]
}

func TestMeasuredLoad(t *testing.T) {
	c := up(t, pair())
	busy := c.boot("busy", cpu.Baseline, "a")
	c.boot("idle", cpu.Baseline, "a")
	wanted := func(vm string) quantity.MilliCPU {
		used, _ := quantity.ParseCPU(c.top(vm).GetCpu()) // a VM without figures counts as 0
		waited, _ := quantity.ParseCPU(c.top(vm).GetCpuWait())
		return used + waited
	}

	c.part("top shows what a guest does, and virsh agrees", func(c cluster) {
		c.check(busy.Spin(c.ctx(), true))
		const written = 1 << 20
		var disk, network bool
		// A spinning vCPU either runs or waits, however busy this machine is.
		c.eventually("the guests have been measured", func() bool {
			c.check(busy.WriteDisk(c.ctx(), 0, bytes.Repeat([]byte{1}, written/16)))
			traffic := c.top("busy").GetTraffic()
			disk, network = disk || traffic.GetDiskWrite() > 0, network || traffic.GetNetworkIn() > 10*traffic.GetNetworkOut()
			return disk && network && wanted("busy") > 800 && c.top("idle").GetTime() != nil && wanted("idle") < wanted("busy")/2
		})
		c.check(busy.Spin(c.ctx(), false))
		c.contains(c.drover("top hosts"), "PRESSURE", "\na ", "\nb ")
		c.contains(c.drover("top vms --host b -o json"), `"items": []`)
		c.failed(c.try("top vms bussy"), 1, "did you mean busy")

		c.eventually("the metrics have the bytes that virsh counts", func() bool {
			return c.metric("a", `drover_vm_disk_written_bytes_total{vm="busy"}`) == float64(c.virshNumber("a", "wr_bytes", "domblkstat", "busy"))
		})
		memory, resident := c.metric("a", `drover_vm_memory_bytes{vm="busy"}`), 1024*float64(c.virshNumber("a", "rss", "dommemstat", "busy"))
		if memory < resident/2 || memory > 1.1*resident { // virsh also counts QEMU's program and libraries
			c.Errorf("the guest uses %.0f bytes, and virsh says %.0f", memory, resident)
		}
	})

	c.part("every query of the Grafana dashboard finds something", func(c cluster) { c.checkDashboard("c1", "a") })

	c.part("the figures follow a guest to a host that exports none of its VMs", func(c cluster) {
		path := filepath.Join(c.lab.Dir(), "hosts/b/agent.yaml")
		config := new(configv1.Agent)
		text, err := os.ReadFile(path)
		c.check(err)
		c.check(manifest.Unmarshal(path, text, config))
		config.VmMetrics = new(false)
		text, err = manifest.ConfigYAML(config)
		c.check(err)
		c.check(os.WriteFile(path, text, 0o600))
		c.kill(lab.Agent("b"))
		c.revive(lab.Agent("b"))

		c.drover("migrate busy --to b")
		c.eventually("a has let go of it", func() bool { return !strings.Contains(c.scrape("a"), `vm="busy"`) })
		arrived := c.top("busy").GetTime().AsTime()
		c.eventually("b has measured it", func() bool { return c.top("busy").GetTime().AsTime().After(arrived) })
		if c.virshNumber("b", "rss", "dommemstat", "busy") == 0 {
			c.Error("virsh does not have it on b")
		}
		if metrics := c.scrape("b"); strings.Contains(metrics, "drover_vm_") || !strings.Contains(metrics, "drover_host_cpu_seconds_total") {
			c.Errorf("want the host's metrics and none of VMs, got:\n%s", metrics)
		}
	})
}

// checkDashboard has promtool evaluate each query on the series that some places export now.
func (c cluster) checkDashboard(places ...string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("../../deploy/grafana/drover.json")
	c.check(err)
	c.check(json.Unmarshal(text, &dashboard))

	var test strings.Builder
	test.WriteString("tests:\n- interval: 1m\n  input_series:\n")
	for _, place := range places {
		for _, series := range regexp.MustCompile(`(?m)^(drover_\w+)\{?(.*?)\}? (\S+)$`).FindAllStringSubmatch(c.scrape(place), -1) {
			fmt.Fprintf(&test, "  - {series: %q, values: '%s+0x5'}\n", fmt.Sprintf(`%s{instance=%q,%s}`, series[1], place, series[2]),
				strings.ReplaceAll(series[3], "e+", "e"))
		}
	}
	test.WriteString("  promql_expr_test:\n")
	variables, queries := strings.NewReplacer("$host", ".*", "$__rate_interval", "5m"), 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			// A kernel need not measure pressure.
			if _, err := os.ReadFile("/proc/pressure/cpu"); err == nil || !strings.Contains(target.Expr, "pressure") {
				queries++
				fmt.Fprintf(&test, "  - {expr: %q, eval_time: 5m, exp_samples: [{value: 1}]}\n", "count("+variables.Replace(target.Expr)+") > bool 0")
			}
		}
	}
	if queries < 10 {
		c.Fatalf("only %d queries were found", queries)
	}
	file := filepath.Join(c.TempDir(), "dashboard.yaml")
	c.check(os.WriteFile(file, []byte(test.String()), 0o600))
	c.succeeded(c.begin(nil, "tools/promtool", "test", "rules", file)())
}
