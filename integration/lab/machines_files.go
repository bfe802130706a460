package lab

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/integration/lab/debian"
	"github.com/drover-kvm/drover/integration/lab/machine"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// NFS is the machine that serves Pool, in a lab of machines.
	NFS = "nfs"
	// MachinePoolDir is where that machine has Pool, and where each host mounts it.
	MachinePoolDir = "/srv/lab"
	// MachineLocalPoolDir is where a host that is a machine has its LocalPool.
	MachineLocalPoolDir = "/var/lib/libvirt/images/drover"
)

const (
	sshKeyFile = "ssh-key"
	// qemuUser is the number that Debian reserves for libvirt-qemu, as a user and as a group.
	qemuUser = 64055

	hostMemoryMiB = 3072
	nfsMemoryMiB  = 512
)

// hostPackages are what a host has beside those that Drover's packages ask for. Debian's installer
// would bring AppArmor, and an operator the rest.
var hostPackages = []string{"apparmor", "libvirt-clients", "nfs-common", "open-iscsi", "curl"}

var nfsRecipe = debian.Recipe{Name: "nfs", Release: debian.Latest, Packages: []string{"nfs-kernel-server", "tgt", "curl"}}

func (m machines) prepareHosts(ctx context.Context, _ *pki.Authority, o Options) error {
	cache := debian.Cache(o.Machines.CacheDir)
	roots, err := hostRoots(ctx, cache, o)
	if err != nil {
		return err
	}
	nfsRoot, err := cache.Root(ctx, nfsRecipe, o.Log)
	if err != nil {
		return err
	}
	m.plan.Accelerator = droverv1.Accelerator_ACCELERATOR_KVM
	m.plan.Machines.KVM = m.chooseNesting(ctx, o, roots[0])
	if err := runTool(ctx, "ssh-keygen", m.sshKey().KeygenArguments()...); err != nil {
		return err
	}
	if err := m.assembleNFS(ctx, nfsRoot); err != nil {
		return err
	}
	for i, host := range o.Hosts {
		if err := m.assembleHost(ctx, host, roots[i]); err != nil {
			return err
		}
	}
	return m.prepareBMCs()
}

// hostRoots returns the root of each of o.Hosts.
func hostRoots(ctx context.Context, cache debian.Cache, o Options) ([]debian.Root, error) {
	packages, err := debian.Packages(o.Machines.Packages)
	if err != nil {
		return nil, err
	}
	needs, err := debian.Needs(ctx, packages)
	if err != nil {
		return nil, err
	}
	roots := make([]debian.Root, len(o.Hosts))
	for i, host := range o.Hosts {
		recipe := debian.Recipe{Name: "host", Release: o.Machines.releaseOf(host.Name), Packages: slices.Concat(needs, hostPackages)}
		roots[i], err = cache.Root(ctx, recipe, o.Log)
		if err != nil {
			return nil, err
		}
	}
	return roots, nil
}

func (m machines) sshKey() machine.Key { return machine.Key(m.dir.path(adminDir, sshKeyFile)) }

func (m machines) assembleNFS(ctx context.Context, root debian.Root) error {
	var seed machine.Seed
	seed.Mkdir(MachinePoolDir, qemuUser)
	for _, volume := range []string{kernelVolume, initrdVolume} {
		seed.Copy(MachinePoolDir+"/"+volume, m.dir.path(poolDir, volume), qemuUser)
	}
	network := netip.PrefixFrom(netAddress, prefixLength).Masked()
	seed.Write("/etc/exports", fmt.Sprintf("%s %s(rw,no_subtree_check)\n", MachinePoolDir, network), 0o644)
	return m.assemble(ctx, NFS, machine.Machine{Root: root, MemoryMiB: nfsMemoryMiB}, &seed)
}

func (m machines) assembleHost(ctx context.Context, host Host, root debian.Root) error {
	var seed machine.Seed
	seed.Mkdir(MachineLocalPoolDir, 0)
	// The server boots at the same time as the hosts, and may be the slower.
	seed.Write("/etc/fstab", fmt.Sprintf("%s:%s %[2]s nfs4 retry=10,x-systemd.mount-timeout=10min 0 0\n", NFS, MachinePoolDir), 0o644)
	hardware := machine.Machine{Root: root, MemoryMiB: hostMemoryMiB, Server: true, Lacks: host.Lacks, Journals: map[string]string{}}
	for k, unit := range units {
		seed.ExportJournal(string(k), unit)
		hardware.Journals[string(k)] = inside.log(Target{k, host.Name}.logName())
	}
	return m.assemble(ctx, host.Name, hardware, &seed)
}

// assemble adds what every machine has, and writes the machine's directory.
func (m machines) assemble(ctx context.Context, name string, hardware machine.Machine, seed *machine.Seed) error {
	seed.Write("/etc/hostname", name+"\n", 0o644)
	seed.Write("/etc/hosts", m.etcHosts(), 0o644)
	seed.Connect(supervisor.Bridge, netip.PrefixFrom(m.Address(name), prefixLength))
	seed.Admit(m.sshKey())
	hardware.UUID, hardware.KVM = uuid.NewString(), m.plan.Machines.KVM
	hardware.Tap, hardware.Address = supervisor.Tap, m.Address(name)
	hardware.Disk, hardware.Seed = inside.host(name, diskFile), inside.host(name, seedFile)

	if err := os.MkdirAll(m.dir.host(name), 0o700); err != nil {
		return err
	}
	if err := seed.Save(m.dir.host(name, seedFile)); err != nil {
		return err
	}
	if err := runTool(ctx, "qemu-img", "create", "-q", "-f", "qcow2",
		"-F", "raw", "-b", hardware.Root.Disk(), m.dir.host(name, diskFile)); err != nil {
		return err
	}
	return m.saveHardware(name, hardware)
}

// runTool runs an installed program on the real machine.
func runTool(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, systemProgram(program), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(output))
	}
	return nil
}
