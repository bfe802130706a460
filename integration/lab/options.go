package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/integration/fleet"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Options describe a lab. Only Dir is required.
type Options struct {
	// Dir must be empty or absent.
	Dir string
	// BinDir holds drover-lab, drover-lab-guest, drover-agent and drover-coordinator.
	// Default: this program's directory.
	BinDir string
	// Programs holds the drover-agent and drover-coordinator to start with, such as those of a release.
	// Upgrade replaces them one at a time. Default: those in BinDir.
	Programs string
	// KernelDir is where the guest's kernel is, or is fetched to. Default: lab-kernel in BinDir if
	// that holds one, and otherwise a directory of the lab's.
	KernelDir string
	// Hosts default to DefaultHosts.
	Hosts []Host
	// Simulated is a number of hosts that run no guests, in place of Hosts. Such a lab needs neither root nor libvirt.
	Simulated int
	// Machines makes each host a whole machine. Default: hosts are namespaces on this machine's kernel.
	Machines *Machines
	// Coordinators is 1, 3 or 5. Default: 3.
	Coordinators int
	// Accelerator, if it is set, is used without a probe. Default: KVM if the guest boots on it, else emulation.
	// With Machines it runs the machines, and guests always run on their machine's KVM.
	Accelerator droverv1.Accelerator
	// Lifetime is the time after which the lab removes itself. Default: no limit.
	Lifetime time.Duration
	// Detach lets the lab outlive this process. Without it, the lab removes itself when this process dies.
	Detach bool
	// CertificateLifetime applies to every certificate but the admin's. Default: a year.
	CertificateLifetime time.Duration
	// Hooks runs the agents that Hold can stop, from the directory hooks in BinDir.
	Hooks bool
	// Log gets messages about progress. Default: none are logged.
	Log hclog.Logger
}

// Host describes one host of a lab.
type Host struct {
	Name string
	// Lacks are the CPU features, in QEMU's names, that it cannot give to guests.
	Lacks []string
}

// ParseHost reads NAME[:FEATURE,...].
func ParseHost(text string) Host {
	name, features, _ := strings.Cut(text, ":")
	if features == "" {
		return Host{Name: name}
	}
	return Host{Name: name, Lacks: strings.Split(features, ",")}
}

// DefaultHosts returns old, mid and new, each with strictly more features than the one before.
// They are roughly an Ivy Bridge, a Haswell, and the best that the machine or the emulator can do.
func DefaultHosts() []Host {
	sinceHaswell := []string{
		"adx", "rdseed", "smap", "clflushopt", "clwb", "vaes", "vpclmulqdq",
		"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl",
	}
	sinceIvyBridge := slices.Concat([]string{"avx2", "bmi1", "bmi2", "fma", "movbe", "tsc-adjust"}, sinceHaswell)
	return []Host{{Name: "old", Lacks: sinceIvyBridge}, {Name: "mid", Lacks: sinceHaswell}, {Name: "new"}}
}

// UsageError is a request that cannot be met whatever the state of the machine and the cluster.
type UsageError string

func (e UsageError) Error() string { return string(e) }

func usagef(format string, args ...any) error { return UsageError(fmt.Sprintf(format, args...)) }

// maxHosts leaves room for the coordinators among the 1023 ports of a Linux bridge.
const maxHosts = 1000

// A host's name is part of its TLS server name.
var hostName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// complete returns o with its defaults filled in, if it is valid.
func (o Options) complete() (Options, error) {
	if o.Log == nil {
		o.Log = hclog.NewNullLogger()
	}
	if o.Coordinators == 0 {
		o.Coordinators = 3
	}
	if len(o.Hosts) == 0 && o.Simulated == 0 {
		o.Hosts = DefaultHosts()
	}
	if o.BinDir == "" {
		self, err := os.Executable()
		if err != nil {
			return o, err
		}
		o.BinDir = filepath.Dir(self)
	}
	var err error
	o.BinDir, err = filepath.Abs(o.BinDir)
	if err != nil {
		return o, err
	}
	if o.Machines != nil {
		o.Machines, err = o.Machines.complete(o.BinDir)
		if err != nil {
			return o, err
		}
	}
	return o, o.validate()
}

func (o Options) validate() error {
	switch {
	case !slices.Contains([]int{1, 3, 5}, o.Coordinators):
		return usagef("a lab has 1, 3 or 5 coordinators, not %d", o.Coordinators)
	case o.Lifetime < 0:
		return usagef("a lab's lifetime cannot be negative, and %s is", o.Lifetime)
	case o.Simulated != 0 && len(o.Hosts) > 0:
		return usagef("a lab's hosts are either named or simulated, not both")
	case o.Simulated != 0:
		if err := fleet.CheckSize(o.Simulated); err != nil {
			return UsageError(err.Error())
		}
	case len(o.Hosts) > maxHosts:
		return usagef("a lab's switch has ports for %d hosts, not %d", maxHosts, len(o.Hosts))
	}
	taken := map[string]string{Net: "the lab's switch"}
	for _, name := range coordinatorNames(o.Coordinators) {
		taken[name] = "a coordinator"
	}
	for _, host := range o.Hosts {
		if !hostName.MatchString(host.Name) {
			return usagef("cannot name a host %q: use 1 to 63 lower-case letters, digits or '-', with no '-' at either end", host.Name)
		}
		if strings.HasPrefix(host.Name, "localhost") {
			return usagef("cannot name a host %q: libvirt takes that for the loopback, and would not migrate to it", host.Name)
		}
		if holder, ok := taken[host.Name]; ok {
			return usagef("cannot name a host %q: that is the name of %s", host.Name, holder)
		}
		taken[host.Name] = "another host"
	}
	if o.Machines != nil {
		return o.Machines.validate(o)
	}
	return nil
}

func coordinatorNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("c%d", i+1)
	}
	return names
}
