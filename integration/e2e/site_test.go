package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// rewrite changes a file in a host's directory, and restarts the daemon that reads it.
func (c cluster) rewrite(daemon lab.Target, file string, change func(string) string) {
	c.Helper()
	path := filepath.Join(c.lab.Dir(), "hosts", daemon.Name(), file)
	text, err := os.ReadFile(path)
	c.check(err)
	c.check(os.WriteFile(path, []byte(change(string(text))), 0o600))
	c.kill(daemon)
	c.revive(daemon)
}

// These are field cases S3 to S5.
func TestHostsThatDiffer(t *testing.T) {
	c := up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}, {Name: "b"}, {Name: "c"}}, Coordinators: 1})
	web := c.boot("web", cpu.HostModel, "a")
	rejects := func(c cluster, phrase string) {
		c.eventually("explain says "+phrase, func() bool { return strings.Contains(c.drover("explain vm web"), phrase) })
	}

	c.part("one that has the source's UUID is refused, with the remedy", func(c cluster) {
		own := c.hostStatus("b").GetUuid()
		claim := func(uuid string) {
			c.rewrite(lab.Libvirtd("b"), "libvirt-config/libvirtd.conf", func(text string) string {
				return regexp.MustCompile(`host_uuid = .*`).ReplaceAllString(text, `host_uuid = "`+uuid+`"`)
			})
		}
		claim(c.hostStatus("a").GetUuid())
		rejects(c, "it has the same UUID as a")
		c.failed(c.try("migrate web --to b"), 1, "host_uuid_source")
		claim(own)
	})

	c.part("one without the bridge, or with a VLAN that it would ignore, is passed over", func(c cluster) {
		c.rewrite(lab.Agent("b"), "agent.yaml", func(text string) string {
			return strings.Replace(text, "bridge: "+supervisor.Bridge, "bridge: "+supervisor.Bridge+"\n    vlan: 7", 1)
		})
		rejects(c, "it has no network lab")
		c.contains(c.drover("describe host b"), "vlan_filtering")
		c.rewrite(lab.Agent("b"), "agent.yaml", func(text string) string {
			return strings.Replace(text, "bridge: "+supervisor.Bridge, "bridge: absent", 1)
		})
		c.eventually("b says so", func() bool { return strings.Contains(c.drover("describe host b"), "there is no bridge absent") })
	})

	c.part("memory goes to the address for it, though no name resolves", func(c cluster) {
		const address = "10.77.2.3"
		c.on("c", "ip", "address", "add", address+"/16", "dev", c.deviceTo("c", "a"))
		c.rewrite(lab.Agent("c"), "agent.yaml", func(text string) string { return text + "migrationAddress: " + address + "\n" })
		for _, host := range c.lab.Hosts() {
			c.on(host, "mount", "--bind", "/dev/null", "/etc/hosts")
		}
		migration := c.begin(nil, "drover", "migrate", "web", "--bandwidth", "50Mi")
		c.eventually("the source sends there", func() bool { return strings.Contains(c.on("a", "ss", "--tcp", "--numeric"), address+":49") })
		if listening := c.on("c", "ss", "--tcp", "--numeric", "--listening"); !strings.Contains(listening, address+":49") {
			c.Errorf("its QEMU does not listen there alone:\n%s", listening)
		}
		c.succeeded(migration())
		c.livesOn(web, "c")
	})
}
