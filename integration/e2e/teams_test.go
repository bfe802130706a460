package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// tenant runs drover as a user who is limited to a group.
type tenant struct {
	cluster
	config string
}

func (c cluster) tenant(name, group string) tenant {
	c.Helper()
	u := tenant{c, filepath.Join(c.TempDir(), "config.yaml")}
	c.bash(fmt.Sprintf(`DROVER_CONFIG=%s drover login %s --token "$(drover user add %s --group %s | grep -o 'drover1.*')"`,
		u.config, c.lab.Servers()[0], name, group))
	return u
}

func (u tenant) command(line string) *exec.Cmd {
	args := append([]string{"--context", "default", "--servers", u.lab.Servers()[0]}, strings.Fields(line)...)
	command := exec.CommandContext(u.ctx(), u.program("drover"), args...)
	command.Env = append(command.Environ(), "DROVER_CONFIG="+u.config)
	return command
}

func (u tenant) tries(line string) result { return u.start(u.command(line), nil)() }

func (u tenant) runs(line string) string {
	u.Helper()
	return u.succeeded(u.tries(line))
}

func (u tenant) applies(vm *droverv1.VirtualMachine) result {
	text, err := manifest.YAML(vm)
	u.check(err)
	return u.start(u.command("apply -f -"), text)()
}

func TestTwoTeamsShareACluster(t *testing.T) {
	c := up(t, pair())
	page, err := os.ReadFile("../../docs/teams.md")
	c.check(err)
	example := string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1])
	shop := strings.NewReplacer(
		"shared/installer.iso", "lab/vmlinuz, lab/initrd", "shared", "lab", "shop-lan", "lab", "2Ti", "64Mi",
	).Replace(example)
	c.succeeded(c.begin([]byte(shop), "drover", "apply", "-f", "-")())
	c.drover("create group bank --quota vcpus=2")
	ada, bo := c.tenant("ada", "shop"), c.tenant("bo", "bank")
	c.contains(ada.runs("whoami"), "ada", "tenant", "shop")

	vm := c.guestWith("web", "")
	vm.Spec.Disks[0].Size = "8Mi"
	c.succeeded(ada.applies(vm))
	ada.runs("wait vm web --for Running")
	web := c.awaitGuest("web")
	bo.runs("create vm ledger --memory 32Mi --disk-size 8Mi")
	bo.runs("wait vm ledger --for Running")

	c.part("a tenant does a day's work, and is shown nothing of the other team", func(c cluster) {
		ada, bo := tenant{c, ada.config}, tenant{c, bo.config}
		for _, line := range []string{
			"migrate web", "snapshot create web one", "backup create web --pool lab --name nightly", "backup verify nightly",
			"backup restore nightly --as restored", "clone web copy", "disk grow web vda 16Mi", "label vm web tier=front",
			"status",
		} {
			ada.runs(line)
		}
		c.livesOn(web, c.vm("web").GetStatus().GetHost())
		adas := regexp.MustCompile(`\b(web|nightly|shop)\b`)
		for line, own := range map[string]string{
			"get vms": "web", "get all -o yaml": "restored", "get volumes": "web.raw", "get events": "web", "get migrations": "web",
			"backup list": "nightly", "snapshot list": "one", "top vms": "web", "describe vm web": "Migrat", "explain vm web": "HOST",
			"get groups": "32Mi/64Mi", "logs web": "", "get images": "",
		} {
			r := ada.tries(line)
			c.contains(c.succeeded(r), own)
			if strings.Contains(r.stdout, "ledger") || strings.Contains(r.stderr, "warning") {
				c.Errorf("%s shows ada:\n%s%s", line, r.stdout, r.stderr)
			}
			if r := bo.tries(line); !strings.Contains(line, "web") && adas.MatchString(r.stdout+r.stderr) {
				c.Errorf("%s shows bo:\n%s%s", line, r.stdout, r.stderr)
			}
		}
		migration := strings.TrimSpace(ada.runs("get migrations -o name"))
		for _, line := range []string{
			"backup verify nightly", "backup restore nightly --as loot", "delete backup nightly", "cancel " + migration, "get " + migration,
			"snapshot revert web one --yes", "console web", "delete volume lab/web.raw",
		} {
			c.failed(bo.tries(line), 1, "not found")
		}
		c.contains(ada.runs("restart -l tier=front --dry-run"), "web")
		c.failed(bo.tries("restart --all --no-wait"), 1, "down together")
		booted := c.vm("ledger").GetStatus().GetStartTime().AsTime()
		bo.runs(`patch vm ledger -p {"spec":{"terminationGracePeriodSeconds":0}}`)
		c.contains(bo.runs("restart --all -o json"), `"Running"`)
		if !c.vm("ledger").GetStatus().GetStartTime().AsTime().After(booted) {
			c.Error("ledger has not booted again")
		}
		c.failed(ada.tries("cordon a"), 1, "tenant")
		c.failed(ada.tries("disk grow web vda 64Mi"), 1, "storage would go from 32Mi to 80Mi, and it may have 64Mi")
		c.failed(ada.tries("disk move web vda local"), 1, "may not use the pool local")
	})

	c.part("a deleted VM's disk stays its team's", func(c cluster) {
		ada, bo := tenant{c, ada.config}, tenant{c, bo.config}
		ada.runs("delete vm copy")
		c.contains(ada.runs("get volumes --orphans"), "copy.raw", "shop")
		c.failed(bo.applies(c.guestWith("copy", "")), 1, "lab/copy.raw does not belong to your groups")
		c.failed(bo.tries("disk attach ledger lab/copy.raw"), 1, "does not belong")
		c.failed(bo.tries("delete volume lab/copy.raw"), 1, "not found")
		// The lab's kernel is a file in the pool that no VM has had.
		c.failed(bo.tries("disk attach ledger lab/vmlinuz"), 1, "does not belong")
		c.failed(bo.applies(c.guestWith("teller", "")), 1, "may not read the volume lab/vmlinuz")

		ada.runs("disk attach restored lab/copy.raw")
		ada.runs("disk detach restored vdb")
		c.contains(ada.runs("get groups"), "32Mi/64Mi")
		ada.runs("delete volume lab/copy.raw")
		c.contains(ada.runs("get groups"), "24Mi/64Mi")
		bo.runs("disk attach ledger lab/copy.raw --size 1Mi")
	})

	c.part("a console ends when its VM leaves the tenant's groups", func(c cluster) {
		ada := tenant{c, ada.config}
		console := ada.command("console web")
		keyboard, errIn := console.StdinPipe()
		screen, errOut := console.StdoutPipe()
		c.check(errors.Join(errIn, errOut, console.Start()))
		_, err := io.WriteString(keyboard, "hello\n")
		c.check(err)
		_, err = bufio.NewReader(screen).ReadString('\n')
		c.check(err)
		c.drover("user groups ada bank")
		if err := console.Wait(); console.ProcessState.ExitCode() != 1 {
			c.Errorf("the console has ended with %v", err)
		}
		c.contains(ada.runs("get vms -o name"), "ledger")
	})
}
