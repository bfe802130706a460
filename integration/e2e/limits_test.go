package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
)

var controllers = []string{"cpu", "memory"}

// childCgroup makes a version 1 cgroup beneath this process's own, and removes it when the test ends.
// It returns its path within the hierarchy.
func childCgroup(t *testing.T, controller, name string) string {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	_, parent, mounted := strings.Cut(string(own), ":"+controller+":")
	if err != nil || !mounted {
		t.Skipf("the %s controller has no version 1 hierarchy of its own to lend to a lab host", controller)
	}
	parent, _, _ = strings.Cut(parent, "\n")
	path := filepath.Join(parent, fmt.Sprint("drover-test-", os.Getpid(), "-", name))
	dir := filepath.Join("/sys/fs/cgroup", controller, path)
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Skipf("cannot make a cgroup: %v", err)
	}
	t.Cleanup(func() {
		var dirs []string
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		})
		for _, dir := range slices.Backward(dirs) {
			err = errors.Join(err, os.Remove(dir))
		}
		if err != nil {
			t.Error(err)
		}
	})
	return path
}

// Lab hosts have no cgroups, so the test lends a and b some. The host without stays as it is.
func TestLimits(t *testing.T) {
	labtest.Require(t)
	lent := map[[2]string]string{}
	for _, host := range []string{"a", "b"} {
		for _, controller := range controllers {
			lent[[2]string{host, controller}] = childCgroup(t, controller, host)
		}
	}
	c := up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}, {Name: "b"}, {Name: "without"}}, Coordinators: 1})
	for _, host := range []string{"a", "b"} {
		run := func(script string, args ...string) {
			_, err := c.lab.Output(c.ctx(), host, "sh", append([]string{"-ec", script, "sh"}, args...)...)
			c.check(err)
		}
		run(`mount -t tmpfs none /sys/fs/cgroup; sed -i 's/^cgroup_controllers.*/cgroup_controllers = ["cpu", "memory"]/' /etc/libvirt/qemu.conf`)
		for _, controller := range controllers {
			run(`cd /sys/fs/cgroup; mkdir whole "$1"; mount -t cgroup -o "$1" none whole; mount --bind "whole/$2" "$1"; umount whole; rmdir whole`,
				controller, lent[[2]string{host, controller}])
		}
		c.kill(lab.Libvirtd(host))
		c.revive(lab.Libvirtd(host))
	}
	kernelHas := func(host, controller, file, want string) {
		c.Helper()
		paths, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", controller, lent[[2]string{host, controller}], "machine/*limited*", file))
		if len(paths) != 1 {
			c.Fatalf("on %s, the domain's %s is %v", host, file, paths)
		}
		if got, err := os.ReadFile(paths[0]); err != nil || strings.TrimSpace(string(got)) != want {
			c.Errorf("on %s, %s is %q, want %s; error: %v", host, file, got, want, err)
		}
	}

	c.place(c.guestWith("limited", "resources: {limits: {cpu: 900m, memory: 256Mi}}"), "a")
	guest := c.awaitGuest("limited")
	for _, host := range []string{"a", "b"} {
		if host != "a" {
			c.drover("migrate limited --to %s", host)
		}
		c.livesOn(guest, host)
		kernelHas(host, "cpu", "cpu.cfs_quota_us", "90000")
		kernelHas(host, "memory", "memory.limit_in_bytes", fmt.Sprint(393<<20))
	}
	c.failed(c.try("migrate limited --to without"), 1, "stays on b", "cgroup")
	c.livesOn(guest, "b")
}
