package control_test

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const baseline = "cpu: {mode: baseline}"

// refresh has a host report changed facts.
func (c *cluster) refresh(host string, change func(*droverv1.HostStatus)) {
	c.facts[host] = proto.CloneOf(c.facts[host])
	change(c.facts[host])
	c.report(host, new(nodev1.Report))
}

func without(features ...string) func(*droverv1.HostStatus) {
	return func(h *droverv1.HostStatus) {
		h.Cpu.Features = cpu.NewSet(h.GetCpu().GetFeatures()...).Minus(cpu.NewSet(features...)).Names()
	}
}

func (c *cluster) cannotMove(name, target, phrase string) {
	c.Helper()
	_, err := c.migrate(name, target)
	c.refused(err, apierror.NoFeasibleHost, phrase)
}

func (c *cluster) restartOn(name, host string) {
	c.Helper()
	c.stop(name)
	c.sees(name, domainStopped)
	c.run(name, "1Gi", "powerState: Running", host)
}

func TestAHostModelGuestMayGoBackUntilItRestartsOnTheNewerHost(t *testing.T) {
	c := newCluster(t)
	c.join("older", "Haswell", "8Gi")
	c.join("newer", "Broadwell", "8Gi")
	c.run("web", "1Gi", "", "older")
	c.move("web", "newer")
	c.move("web", "older")
	c.restartOn("web", "newer")
	c.cannotMove("web", "older", "it lacks 3dnowprefetch, adx, rdseed and smap")
}

func TestAMicrocodeUpdateIsReportedWithTheVMsThatItStrands(t *testing.T) {
	c := newCluster(t)
	c.join("a", "Haswell", "8Gi")
	c.join("b", "Haswell", "8Gi")
	c.run("uses", "1Gi", "", "a")
	c.run("shuns", "1Gi", "cpu: {features: [-hle, -rtm]}", "a")
	c.refresh("b", without("hle", "rtm"))
	c.told("b: it has lost the CPU features hle and rtm, and can no longer take uses; left with no target: uses")
	c.told("uses: its last migration target, b, has lost")
	c.cannotMove("uses", "b", "it lacks hle and rtm")
	c.move("shuns", "b")
}

func TestABaselineDropsWhatTheNewerHostLacks(t *testing.T) {
	c := newCluster(t)
	c.join("cascade", "Cascadelake-Server", "8Gi")
	c.join("ice", "Icelake-Server", "8Gi")
	c.refresh("cascade", func(h *droverv1.HostStatus) { h.Cpu.Features = append(h.Cpu.Features, "mpx") })
	c.run("common", "1Gi", baseline, "cascade")
	c.run("native", "1Gi", "", "cascade")
	if got := c.state.VM("common").GetStatus().GetCpu(); got.GetModel() != "Cascadelake-Server" || slices.Contains(got.GetFeatures(), "mpx") {
		t.Errorf("the baseline is %v", got)
	}
	c.move("common", "ice")
	c.move("common", "cascade")
	c.cannotMove("native", "ice", "it lacks mpx")
}

func TestWhichHostsCountInABaseline(t *testing.T) {
	c := newCluster(t)
	for name, model := range map[string]string{
		"home": "Skylake-Server", "down": "Broadwell", "amd": "Opteron_G3", "excluded": "Westmere", "full": "Haswell",
	} {
		c.join(name, model, "8Gi")
	}
	c.refresh("full", func(h *droverv1.HostStatus) { h.Allocatable.Memory, h.Cpu.AddressBits = "0", 46 })
	c.refresh("down", func(h *droverv1.HostStatus) {
		h.Cpu.AddressBits, h.MachineTypes = 39, []string{"pc-q35-7.2", "pc-q35-6.2"}
	})
	c.refresh("home", func(h *droverv1.HostStatus) {
		h.Cpu.AddressBits, h.MachineTypes = 46, []string{"pc-q35-8.2", "pc-q35-7.2"}
	})
	c.refresh("excluded", func(h *droverv1.HostStatus) { h.Networks = nil })
	c.silence("down")
	c.run("web", "1Gi", baseline+", interfaces: [{network: lan}]", "home")

	status := c.state.VM("web").GetStatus()
	if status.GetCpu().GetModel() != "Haswell" || status.GetCpu().GetAddressBits() != 39 || status.GetMachineType() != "pc-q35-7.2" {
		t.Errorf("got %v", status)
	}
}

func TestTheClustersDefaultModeAppliesFromTheNextBoot(t *testing.T) {
	c := threeHosts(t)
	c.ok(c.apply("{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {defaultCPUMode: baseline}}"))
	for _, want := range []cpu.Mode{cpu.HostModel, cpu.Baseline} {
		if got := c.state.VM("web").GetStatus().GetCpu().GetMode(); got != want {
			t.Errorf("the mode is %s, want %s", got, want)
		}
		c.restartOn("web", "a")
	}
}

func TestAVetoIsKeptUntilItIsLifted(t *testing.T) {
	const key = state.MigrationPrefix + "Haswell"
	label := func(c *cluster, request *droverv1.LabelRequest) error {
		request.Hosts = []string{"b"}
		_, err := call(c, hostctl.Label, request)
		return err
	}
	export := func(c *cluster) *droverv1.Host {
		host, _ := c.state.Present(c.state.Host("b").Object).(*droverv1.Host)
		return host
	}
	apply := func(c *cluster, host *droverv1.Host) error {
		_, err := call(c, control.Apply, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(host)}})
		return err
	}
	for name, veto := range map[string]func(*cluster) error{
		"removed": func(c *cluster) error { return label(c, &droverv1.LabelRequest{Remove: []string{key}}) },
		"false, as some guides spell it": func(c *cluster) error {
			return label(c, &droverv1.LabelRequest{Set: map[string]string{"cpu.model.migration.node.kubevirt.io/Haswell": "false"}})
		},
		"cut from an export": func(c *cluster) error {
			host := export(c)
			delete(host.GetMetadata().GetLabels(), key)
			return apply(c, host)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := threeHosts(t)
			c.ok(veto(c))
			c.refresh("b", func(h *droverv1.HostStatus) { h.QemuVersion = "9.0.0" })
			c.ok(apply(c, export(c)))
			c.ok(c.apply("{apiVersion: drover/v1, kind: Host, metadata: {name: b}}"))
			if stored := c.state.Host("b").Object.GetMetadata().GetLabels(); len(stored) != 1 || stored[key] != "false" {
				t.Errorf("the stored labels are %v", stored)
			}
			c.cannotMove("web", "b", "vetoed")
			c.ok(label(c, &droverv1.LabelRequest{Set: map[string]string{key: "true"}}))
			c.move("web", "b")
		})
	}

	c := threeHosts(t)
	c.refresh("b", without("avx2"))
	c.ok(label(c, &droverv1.LabelRequest{Set: map[string]string{key: "true"}}))
	c.refused(label(c, &droverv1.LabelRequest{Set: map[string]string{"cpu-feature.node.kubevirt.io/avx2": "true"}}), apierror.Invalid,
		"cannot be changed")
	c.cannotMove("web", "b", "it lacks avx2")
}

func TestHostsWithOneUUIDAreReportedBeforeAnyMove(t *testing.T) {
	c := threeHosts(t)
	c.refresh("b", func(h *droverv1.HostStatus) { h.Uuid = "a" })
	c.told("b: it has the same UUID as a")
	c.cannotMove("web", "b", "host_uuid")
}
