package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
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

func TestADebianCloudImage(t *testing.T) {
	image := os.Getenv("DROVER_DEBIAN")
	if image == "" {
		t.Skip("it takes minutes, so only make test-debian runs it")
	}
	c := up(t, pair())
	config := filepath.Join(c.TempDir(), "user-data")
	c.check(os.WriteFile(config, []byte(userData), 0o600))
	c.drover("image import debian %s", image)
	c.drover("create vm deb --image debian --disk-size 2Gi --memory 512Mi --pool local --network none --uefi --user-data %s", config)
	c.await("deb", "Running")
	c.eventually("cloud-init is done", func() bool { return strings.Contains(c.drover("console deb --log"), "cloud-init is done") })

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
