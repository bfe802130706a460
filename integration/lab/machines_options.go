package lab

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/bmc"
	"github.com/drover-kvm/drover/integration/lab/debian"
)

// Machines describes hosts that are whole machines. No field is required.
type Machines struct {
	// Release is the Debian release of the hosts that Releases does not name. Default: the latest.
	Release  debian.Release
	Releases map[string]debian.Release
	// Packages holds Drover's .deb files. Default: dist, beside BinDir.
	Packages string
	// CacheDir is where root file systems are kept. Default: lab-machines in BinDir.
	CacheDir string
}

// ChooseRelease reads RELEASE or HOST=RELEASE into m.
func (m *Machines) ChooseRelease(text string) error {
	host, name, forOne := strings.Cut(text, "=")
	if !forOne {
		name = text
	}
	release, err := debian.ParseRelease(name)
	switch {
	case err != nil:
		return UsageError(err.Error())
	case !forOne:
		m.Release = release
	case m.Releases == nil:
		m.Releases = map[string]debian.Release{host: release}
	default:
		m.Releases[host] = release
	}
	return nil
}

func (m Machines) releaseOf(host string) debian.Release {
	return cmp.Or(m.Releases[host], m.Release, debian.Latest)
}

// complete returns a copy of m with its directories filled in.
func (m Machines) complete(binDir string) (*Machines, error) {
	var errPackages, errCache error
	m.Packages, errPackages = filepath.Abs(cmp.Or(m.Packages, filepath.Join(filepath.Dir(binDir), "dist")))
	m.CacheDir, errCache = filepath.Abs(cmp.Or(m.CacheDir, filepath.Join(binDir, "lab-machines")))
	return &m, errors.Join(errPackages, errCache)
}

// validate checks m against the other options.
func (m Machines) validate(o Options) error {
	switch {
	case o.Simulated != 0:
		return usagef("a lab's hosts are either machines or simulated, not both")
	case o.Hooks:
		return usagef("machines run the agent of a package, which has no hooks")
	}
	var names []string
	for _, host := range o.Hosts {
		if host.Name == NFS {
			return usagef("cannot name a host %q: that is the name of the NFS server", host.Name)
		}
		if release := m.releaseOf(host.Name); release.Codename() == "" {
			return usagef("the lab has no Debian %d for host %s", release, host.Name)
		}
		names = append(names, host.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(m.Releases)) {
		if !slices.Contains(names, name) {
			return usagef("cannot choose a release for %q: the lab's hosts are %s", name, strings.Join(names, ", "))
		}
	}
	return nil
}

// machinesPlan is the part of a plan that only a lab of machines has.
type machinesPlan struct {
	// KVM is whether the machines run on hardware KVM.
	KVM      bool
	Packages string
}

// machineTools maps the programs that only a lab of machines needs to their packages.
var machineTools = map[string]string{
	"mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs", "qemu-img": "qemu-utils", "ssh": "openssh-client",
	bmc.Program: "openipmi", bmc.FenceAgent: "fence-agents", "ipmitool": "ipmitool",
}

func (l *Lab) planMachines(ctx context.Context, o Options) error {
	l.plan.Machines = &machinesPlan{Packages: o.Machines.Packages}
	if err := l.planHosts(ctx, o); err != nil {
		return err
	}
	_, errPackages := debian.Packages(o.Machines.Packages)
	return errors.Join(checkInstalled(missingPackages(machineTools)), errPackages)
}

func (p machinesPlan) engine() string {
	if p.KVM {
		return "nested kvm"
	}
	return "kvm in emulated machines"
}
