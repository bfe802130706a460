package plan

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	"github.com/drover-kvm/drover/pkg/text"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// namedCPU is a CPU from a file or a cluster, and what to call it.
type namedCPU struct {
	name string
	// guest is set for a domain or a VM, and offer for what is certainly a host. A bare <cpu> may be either.
	guest, offer bool
	labels       map[string]string
	// machine is a guest's machine type, or a host's newest.
	machine     string
	accelerator droverv1.Accelerator
	// unknown is why there is no CPU, for a guest whose XML does not say what it has.
	unknown error
	cpu.Host
}

// readCPUs returns the CPUs in files of libvirt's XML or of Drover's objects.
func (a *app) readCPUs(paths []string, catalog *cpu.Catalog) ([]*namedCPU, error) {
	found, err := a.readMachines(paths, catalog)
	for _, c := range found {
		err = errors.Join(err, c.unknown)
	}
	return found, err
}

// readMachines is readCPUs for a caller that can do without some guests' CPUs.
func (a *app) readMachines(paths []string, catalog *cpu.Catalog) ([]*namedCPU, error) {
	var all []*namedCPU
	stems := map[string]int{}
	for _, path := range paths {
		stems[stem(path)]++
	}
	for _, path := range paths {
		file, data, err := a.ReadFile(path)
		if err != nil {
			return nil, err
		}
		data, err = text.Decode(data)
		if err != nil {
			return nil, env.WrongCallf("%s: %w", file, err)
		}
		name := stem(file)
		if stems[name] > 1 { // h1/cpu.xml and h2/cpu.xml
			name = file
		}
		var found []*namedCPU
		if isXML(data) {
			found, err = a.cpusInXML(file, name, data, catalog)
		} else {
			found, err = cpusInManifest(file, data)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func stem(path string) string { return strings.TrimSuffix(filepath.Base(path), ".xml") }

// isXML also takes whatever is no manifest, as the XML reader's error says best what was expected.
func isXML(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(data), []byte("<")) || !bytes.Contains(data, []byte("kind"))
}

func (a *app) cpusInXML(file, name string, data []byte, catalog *cpu.Catalog) ([]*namedCPU, error) {
	descriptions, err := cpuxml.Read(data)
	if err != nil {
		return nil, env.WrongCallf("%s: %w", file, err)
	}
	var found []*namedCPU
	for i, d := range descriptions {
		c := &namedCPU{
			name:  name,
			guest: d.Source == cpuxml.Domain,
			offer: d.Source == cpuxml.Capabilities || d.Source == cpuxml.DomainCapabilities,
		}
		if len(descriptions) > 1 {
			c.name = fmt.Sprintf("%s#%d", name, i+1)
		}
		c.name, c.Usable = cmp.Or(d.Name, c.name), d.Usable
		c.CPU, err = d.Resolve(catalog)
		if err != nil {
			return nil, env.WrongCallf("%s: %w; for a file from another libvirt, give its cpu_map directory with --cpu-map", file, err)
		}
		if c.Model == "" && c.Architecture.HasModels() {
			c.unknown = env.WrongCallf("%s: %s", file, whyNoModel(&d))
			if !c.guest {
				return nil, c.unknown
			}
		}
		c.machine, c.accelerator = d.Machine, accelerators[d.DomainType]
		if c.Architecture == "" {
			c.Architecture = cpu.X86 // the map that has its model is x86's
		}
		if d.Source == cpuxml.Capabilities && c.Architecture.HasModels() {
			a.Notef("warning: %s is the physical view of virsh capabilities, which lists features that no guest gets and lacks "+
				"some that the hypervisor emulates; virsh domcapabilities is exact", c.name)
		}
		found = append(found, c)
	}
	return found, nil
}

var accelerators = map[string]droverv1.Accelerator{
	"kvm": droverv1.Accelerator_ACCELERATOR_KVM, "qemu": droverv1.Accelerator_ACCELERATOR_EMULATION,
}

var machineVersion = regexp.MustCompile(`^(.*?[^\d.])(\d+)\.(\d+)(\.\d+)?$`)

// mayHave reports whether a host can have a machine type. Its XML names only its newest, and QEMU
// keeps the older ones for years.
func (c *namedCPU) mayHave(machine string) bool {
	version := func(name string) (family string, numbers []int) {
		if parts := machineVersion.FindStringSubmatch(name); parts != nil {
			major, _ := strconv.Atoi(parts[2])
			minor, _ := strconv.Atoi(parts[3])
			// Upstream's q35 and i440fx share their versions.
			return strings.Replace(parts[1], "i440fx", "q35", 1), []int{major, minor}
		}
		return "", nil
	}
	family, newest := version(c.machine)
	other, asked := version(machine)
	return family != other || slices.Compare(asked, newest) <= 0
}

func whyNoModel(d *cpuxml.Description) string {
	switch {
	case d.CPU.Mode == cpu.Passthrough:
		return "the XML of a host-passthrough guest does not list its features; give virsh domcapabilities of the host that it booted on"
	case d.CPU.Mode == cpu.HostModel:
		return "a host-model guest has no CPU until it boots; give virsh dumpxml of the running domain"
	case d.Source == cpuxml.DomainCapabilities:
		return "it describes no host-model CPU; run virsh domcapabilities --virttype kvm on the host"
	default:
		return "it names no CPU model"
	}
}

func cpusInManifest(file string, data []byte) ([]*namedCPU, error) {
	documents, err := env.ParseManifest(file, data)
	var found []*namedCPU
	for _, document := range documents {
		c := &namedCPU{name: document.Object.GetMetadata().GetName(), labels: document.Object.GetMetadata().GetLabels()}
		switch o := document.Object.(type) {
		case *droverv1.Host:
			c.offer, c.CPU = true, cpu.FromProto(o.GetStatus().GetCpu())
		case *droverv1.VirtualMachine:
			c.guest, c.CPU = true, cpu.FromProto(o.GetStatus().GetCpu())
		}
		if !c.Features.Empty() {
			found = append(found, c)
		}
	}
	if err == nil && len(found) == 0 {
		err = env.WrongCallf("%s holds no host or VM with status.cpu.features", file)
	}
	return found, err
}
