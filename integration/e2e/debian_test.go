package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// userData has the console log root in.
const userData = `#cloud-config
write_files:
  - path: /etc/systemd/system/serial-getty@ttyS0.service.d/root.conf
    content: |
      [Service]
      ExecStart=
      ExecStart=/sbin/agetty --autologin root --noclear ttyS0 dumb
runcmd:
  - [systemctl, daemon-reload]
  - [systemctl, restart, serial-getty@ttyS0]
final_message: cloud-init is done
`

// shell has the guest run a line on its console, and returns what that printed between two marks.
func (c cluster) shell(line string) (output string) {
	c.Helper()
	c.eventually("the guest has run "+line, func() bool {
		screen := c.succeeded(c.begin(fmt.Appendf(nil, "\necho \"@$(%s)@\"\n", line), "drover", "console", "deb")())
		found := regexp.MustCompile(`(?m)^@(.*)@\r?$`).FindStringSubmatch(screen)
		if found != nil {
			output = found[1]
		}
		return found != nil
	})
	return output
}

// bootDebian starts a lab, and in it the VM deb from the Debian image. It returns once cloud-init has done what config says.
func bootDebian(t *testing.T, config, flags string) cluster {
	image := os.Getenv("DROVER_DEBIAN")
	if image == "" {
		t.Skip("it takes minutes, so only make test-debian runs it")
	}
	c := up(t, pair())
	path := filepath.Join(c.TempDir(), "user-data")
	c.check(os.WriteFile(path, []byte(config), 0o600))
	c.drover("image import debian %s", image)
	c.drover("create vm deb --image debian --disk-size 2Gi --memory 512Mi --pool local %s --user-data %s", flags, path)
	c.await("deb", "Running")
	c.eventually("cloud-init is done", func() bool { return strings.Contains(c.drover("console deb --log"), "cloud-init is done") })
	return c
}

func TestADebianCloudImage(t *testing.T) {
	c := bootDebian(t, userData, "--network none --uefi")
	const facts = "hostname; cat /proc/sys/kernel/random/boot_id; sha256sum </data; ls /sys/firmware/efi/efivars | grep -c ^Mine-"
	c.shell(`head -c 8M /dev/urandom >/data; sync; ` +
		`printf '\7\0\0\0hello' >/sys/firmware/efi/efivars/Mine-12345678-1234-1234-1234-123456789abc`)
	before, source := c.shell("("+facts+") | xargs"), c.vm("deb").GetStatus().GetHost()
	if !strings.HasPrefix(before, "deb ") || !strings.HasSuffix(before, " 1") {
		c.Fatalf("the guest says %q", before)
	}
	c.Log(c.drover("migrate deb"))
	target := map[string]string{"a": "b", "b": "a"}[source]
	c.runsOn("deb", target)
	if after := c.shell("echo 3 >/proc/sys/vm/drop_caches; (" + facts + ") | xargs"); after != before {
		c.Fatalf("the guest said %q, and after the migration %q", before, after)
	}

	c.drover("stop deb --wait")
	c.contains(c.drover("describe vm deb"), "the guest shut down")
	c.Log(c.drover("migrate deb"))
	c.drover("start deb --wait")
	c.runsOn("deb", source)
	was, is := strings.Fields(before), strings.Fields(c.shell("("+facts+") | xargs"))
	was[1], is[1] = "", ""
	if fmt.Sprint(was) != fmt.Sprint(is) {
		c.Fatalf("the guest said %q, and after a cold move %q", was, is)
	}
}

func TestDebiansGuestAgentUnderTheBIOS(t *testing.T) {
	const address = "10.77.200.1" // the lab has no DHCP server
	const setAddress = "bootcmd:\n  - cd /sys/class/net; ip link set e* up; ip address add " + address + "/16 dev e*\n"
	noDHCP := filepath.Join(t.TempDir(), "network-config")
	if err := os.WriteFile(noDHCP, []byte("config: disabled\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := bootDebian(t, userData+setAddress, "--network lab --network-config "+noDHCP)
	if firmware := c.shell("test -d /sys/firmware/efi && echo UEFI || echo BIOS"); firmware != "BIOS" {
		c.Fatalf("the guest has booted with %s", firmware)
	}

	c.part("it reports its address", func(c cluster) {
		c.eventually("the status has it", func() bool { return slices.Equal(c.vm("deb").GetStatus().GetAddresses(), []string{address}) })
		c.contains(c.drover("get vms"), address)
	})
	c.part("a snapshot freezes it, and it writes afterwards", func(c cluster) {
		c.drover("snapshot create deb one")
		if !c.vm("deb").GetStatus().GetStorage().GetSnapshots()[0].GetFrozen() {
			c.Error("the snapshot does not say that the guest was frozen")
		}
		c.contains(c.shell("echo thawed >/after && sync /after && cat /after"), "thawed")
		c.contains(c.shell("journalctl --unit qemu-guest-agent --output cat | xargs -d '\\n'"), "guest-fsfreeze called")
	})
	c.part("its clock is right after a pause", func(c cluster) {
		const pause = 30 * time.Second
		c.drover("pause deb")
		time.Sleep(pause)
		c.drover("resume deb")
		c.eventually("the guest's clock is right", func() bool {
			asked := time.Now()
			seconds, err := strconv.ParseInt(c.shell("date +%s"), 10, 64)
			c.check(err)
			return seconds >= asked.Unix()-2 && seconds <= time.Now().Unix()+2
		})
	})
}
