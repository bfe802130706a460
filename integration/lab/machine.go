package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// systemPath is where the lab looks for programs, and the PATH of its daemons. The caller's own
// often lacks the sbin directories, and may lead to a QEMU that libvirt was not built for.
const systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

// The programs that a lab runs from its BinDir.
const (
	labProgram         = "drover-lab"
	guestProgram       = "drover-lab-guest"
	agentProgram       = "drover-agent"
	coordinatorProgram = "drover-coordinator"
)

// CheckMachine says why this process cannot start a lab on this machine, or returns nil if it can.
func CheckMachine() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("the lab needs an x86-64 machine, and this one is %s", runtime.GOARCH)
	}
	if os.Geteuid() != 0 {
		return errors.New("the lab needs root to make its namespaces; use sudo")
	}
	missing := missingPackages(map[string]string{"libvirtd": "libvirt-daemon", "virsh": "libvirt-clients", qemuProgram: "qemu-system-x86"})
	if !hasQEMUDriver() {
		missing = append(missing, "libvirt-daemon-driver-qemu")
	}
	if err := checkInstalled(missing); err != nil {
		return err
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return fmt.Errorf("the lab's guests need tap devices: %w; run: modprobe tun", err)
	}
	return nil
}

// missingPackages takes a map from programs to their packages, and returns those of the programs that are not installed.
func missingPackages(packages map[string]string) []string {
	var missing []string
	for program, pkg := range packages {
		if systemProgram(program) == "" {
			missing = append(missing, pkg)
		}
	}
	return missing
}

func checkInstalled(missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return fmt.Errorf("the lab needs packages that are missing; run: apt-get install --no-install-recommends %s", strings.Join(missing, " "))
}

// systemProgram returns the path of an installed program, or "".
func systemProgram(name string) string {
	for _, dir := range filepath.SplitList(systemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

func hasQEMUDriver() bool {
	return slices.ContainsFunc([]string{"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"}, func(dir string) bool {
		_, err := os.Stat(dir + "/libvirt/connection-driver/libvirt_driver_qemu.so")
		return err == nil
	})
}

func checkPrograms(binDir string, names ...string) error {
	for _, name := range names {
		if _, err := exec.LookPath(filepath.Join(binDir, name)); err != nil {
			return fmt.Errorf("the lab needs the program %s in %s; run: make build", name, binDir)
		}
	}
	return nil
}

// daemonEnv keeps the caller's proxies, locale and libvirt settings from the lab's daemons. Go's own
// variables pass, so that the race detector and coverage can be set up from outside.
func daemonEnv() []string {
	env := []string{"PATH=" + systemPath}
	for _, name := range []string{"GORACE", "GOCOVERDIR", "GOTRACEBACK"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
