package libvirt

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// machineTypes returns the versions of q35, or on Arm of virt, with the default first.
func (l *Libvirt) machineTypes(capabilities *libvirtxml.Caps, architecture cpu.Architecture) ([]string, error) {
	alias, prefix := "q35", "pc-q35-"
	if architecture == cpu.ARM {
		alias, prefix = "virt", "virt-"
	}
	domainType := hypervisor.DomainType(l.accelerator)
	for _, guest := range capabilities.Guests {
		i := slices.IndexFunc(guest.Arch.Domains, func(d libvirtxml.CapsGuestDomain) bool { return d.Type == domainType })
		if cpu.Architecture(guest.Arch.Name) != architecture || i < 0 {
			continue
		}
		var types []string
		preferred := ""
		for _, machine := range slices.Concat(guest.Arch.Machines, guest.Arch.Domains[i].Machines) {
			if machine.Name == alias {
				preferred = machine.Canonical
			} else if strings.HasPrefix(machine.Name, prefix) {
				types = append(types, machine.Name)
			}
		}
		if len(types) == 0 {
			return nil, fmt.Errorf("QEMU has no %s machine type", alias)
		}
		return newestFirst(types, preferred), nil
	}
	if domainType == "kvm" {
		return nil, fmt.Errorf("libvirt cannot run %s guests under KVM; "+
			"check that QEMU is installed and /dev/kvm is usable, or set accelerator: emulation", architecture)
	}
	return nil, fmt.Errorf("libvirt has no QEMU for %s; install one, and restart libvirt", architecture)
}

// versionedTypes returns the machine types of any family that pass a test, without their aliases.
func versionedTypes(
	capabilities *libvirtxml.Caps, architecture cpu.Architecture, wanted func(libvirtxml.CapsGuestMachine) bool,
) (types []string) {
	for _, guest := range capabilities.Guests {
		for _, machine := range guest.Arch.Machines {
			if cpu.Architecture(guest.Arch.Name) == architecture && machine.Canonical == "" && wanted(machine) {
				types = append(types, machine.Name)
			}
		}
	}
	slices.Sort(types)
	return slices.Compact(types)
}

var digits = regexp.MustCompile(`\d+`)

func newestFirst(types []string, preferred string) []string {
	rank := func(machine string) (numbers []int) {
		if machine == preferred {
			return []int{1}
		}
		numbers = append(numbers, 0)
		for _, run := range digits.FindAllString(machine, -1) {
			n, _ := strconv.Atoi(run)
			numbers = append(numbers, n)
		}
		return numbers
	}
	slices.SortFunc(types, func(a, b string) int { return cmp.Or(slices.Compare(rank(b), rank(a)), cmp.Compare(a, b)) })
	return slices.Compact(types)
}
