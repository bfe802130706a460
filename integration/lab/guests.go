package lab

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// Pool is the storage pool that all hosts share.
	Pool = "lab"
	// LocalPool is the pool that each host has to itself.
	LocalPool = "local"
	// Network is the network that guests join.
	Network = "lab"
	// AddressAnnotation holds a guest's IP address in its manifest.
	AddressAnnotation = "lab.drover/address"
	// GuestMemory is the default size of a guest.
	GuestMemory = "192Mi"
)

const (
	kernelVolume = "vmlinuz"
	initrdVolume = "initrd"
	diskSize     = "64Mi"
	leastMemory  = 128 * quantity.MiB

	// A panic is printed and reboots the guest, which changes its boot ID. The timer check guards against
	// broken hardware, and misfires when the machine is busy. Testing the ciphers and relocating the kernel
	// would take a fifth of an emulated boot.
	kernelParameters = "console=ttyS0 quiet panic=1 oops=panic no_timer_check cryptomgr.notests nokaslr"
)

var vmName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$`)

// GuestOption changes a guest's spec.
type GuestOption func(*droverv1.VirtualMachineSpec)

// WithCPUMode sets the guest's CPU mode, in place of the cluster's default.
func WithCPUMode(mode droverv1.CPUMode) GuestOption {
	return func(spec *droverv1.VirtualMachineSpec) { spec.Cpu = &droverv1.CPUSpec{Mode: mode} }
}

// WithMemory sets the guest's memory to a quantity such as "512Mi".
func WithMemory(quantity string) GuestOption {
	return func(spec *droverv1.VirtualMachineSpec) { spec.Memory = quantity }
}

// WithLocalDisk puts the guest's disk into LocalPool.
func WithLocalDisk() GuestOption {
	return func(spec *droverv1.VirtualMachineSpec) { spec.Disks[0].Pool = LocalPool }
}

// Guest returns the manifest of a VM that boots the lab's guest, with a blank disk and an address of
// its own. It does not create the VM.
func (l *Lab) Guest(name string, options ...GuestOption) (*droverv1.VirtualMachine, error) {
	spec := &droverv1.VirtualMachineSpec{
		Vcpus:  1,
		Memory: GuestMemory,
		Boot: &droverv1.Boot{
			Kernel: &droverv1.Volume{Pool: Pool, Volume: kernelVolume},
			Initrd: &droverv1.Volume{Pool: Pool, Volume: initrdVolume},
		},
		Disks:      []*droverv1.Disk{{Pool: Pool, Volume: name + ".raw", Size: diskSize}},
		Interfaces: []*droverv1.Interface{{Network: Network}},
	}
	for _, option := range options {
		option(spec)
	}
	if memory, err := quantity.ParseBytes(spec.GetMemory()); err != nil || memory < leastMemory {
		return nil, usagef("the guest's memory must be a quantity of at least %s, not %q", leastMemory, spec.GetMemory())
	}
	address, err := l.guestAddress(name)
	if err != nil {
		return nil, err
	}
	if l.Simulated() {
		spec.Boot, spec.Interfaces = nil, nil
		return &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: name}, Spec: spec}, nil
	}
	spec.Boot.Cmdline = fmt.Sprintf("%s %s=%s", kernelParameters, guest.AddressParameter, netip.PrefixFrom(address, prefixLength))
	return &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: name, Annotations: map[string]string{AddressAnnotation: address.String()}},
		Spec:     spec,
	}, nil
}

// GuestClient returns a client of the guest that Guest describes under the same name.
func (l *Lab) GuestClient(name string) (*guest.Client, error) {
	address, err := l.guestAddress(name)
	if err != nil {
		return nil, err
	}
	return guest.NewClient(address, l.DialContext), nil
}

// guestAddress gives each name a lasting address, derived from the name's line number in an append-only file.
func (l *Lab) guestAddress(name string) (netip.Addr, error) {
	if !vmName.MatchString(name) {
		return netip.Addr{}, usagef(
			"cannot name a guest %q: use 1 to 63 lower-case letters, digits, '-' or '.', with a letter or digit at each end", name)
	}
	file, err := os.OpenFile(l.dir.path(guestsFile), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return netip.Addr{}, err
	}
	line, err := findOrAppend(file, name)
	if err := errors.Join(err, file.Close()); err != nil {
		return netip.Addr{}, fmt.Errorf("find an address for %s: %w", name, err)
	}
	return nth(firstGuest, line), nil
}

func findOrAppend(file *os.File, name string) (line int, err error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return 0, err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return 0, err
	}
	names := strings.Fields(string(text))
	if line := slices.Index(names, name); line >= 0 {
		return line, nil
	}
	if len(names) >= maxGuests {
		return 0, fmt.Errorf("all %d are taken; use one of the names in %s", maxGuests, file.Name())
	}
	_, err = fmt.Fprintln(file, name)
	return len(names), err
}
