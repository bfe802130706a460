package plan

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	"github.com/drover-kvm/drover/pkg/text"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// machineInFile is a host or a guest that a file describes.
type machineInFile struct {
	query.Machine
	// noCPU is set for a guest whose XML does not say which CPU it has. It says what to give instead.
	noCPU error
}

// readCPUs returns the machines in files of libvirt's XML or of Drover's objects. Each must have a CPU.
func (a *app) readCPUs(paths []string, catalog *cpu.Catalog) (machines []*query.Machine, err error) {
	found, err := a.readMachines(paths, catalog)
	for _, m := range found {
		machines = append(machines, &m.Machine)
		err = errors.Join(err, m.noCPU)
	}
	return machines, err
}

// readMachines is readCPUs for a caller that accepts guests without a known CPU.
func (a *app) readMachines(paths []string, catalog *cpu.Catalog) ([]*machineInFile, error) {
	var all []*machineInFile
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
		var found []*machineInFile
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

// isXML is also true for anything that is not a manifest, because the XML reader's error best says what was expected.
func isXML(data []byte) bool {
	return lineOfXML.Match(data) || !bytes.Contains(data, []byte("kind"))
}

// lineOfXML matches XML at the start of a file, or unindented after a prompt. In a manifest it would be indented, as part of a text.
var lineOfXML = regexp.MustCompile(`\A\s*<|\n<[?\w]`)

func (a *app) cpusInXML(file, name string, data []byte, catalog *cpu.Catalog) ([]*machineInFile, error) {
	descriptions, err := cpuxml.Read(data)
	if err != nil {
		return nil, env.WrongCallf("%s: %w", file, err)
	}
	var found []*machineInFile
	for i, d := range descriptions {
		m := &machineInFile{Machine: query.Machine{
			Name:    name,
			IsGuest: d.Source == cpuxml.Domain,
			IsHost:  d.Source == cpuxml.Capabilities || d.Source == cpuxml.DomainCapabilities,
		}}
		if len(descriptions) > 1 {
			m.Name = fmt.Sprintf("%s#%d", name, i+1)
		}
		m.Name, m.Usable = cmp.Or(d.Name, m.Name), d.Usable
		m.CPU, err = d.Resolve(catalog)
		if err != nil {
			return nil, env.WrongCallf("%s: %w; for a file from another libvirt, give its cpu_map directory with --cpu-map", file, err)
		}
		if m.Model == "" && m.Architecture.HasModels() {
			m.noCPU = env.WrongCallf("%s: %s", file, whyNoModel(&d))
			if !m.IsGuest {
				return nil, m.noCPU
			}
		}
		m.MachineType, m.Accelerator = d.Machine, accelerators[d.DomainType]
		if m.Architecture == "" {
			m.Architecture = cpu.X86 // its model was found in the x86 map
		}
		if d.Source == cpuxml.Capabilities && m.Architecture.HasModels() {
			a.Notef("warning: %s is the physical view of virsh capabilities, which lists features that no guest gets and lacks "+
				"some that the hypervisor emulates; virsh domcapabilities is exact", m.Name)
		}
		found = append(found, m)
	}
	return found, nil
}

var accelerators = map[string]droverv1.Accelerator{
	"kvm": droverv1.Accelerator_ACCELERATOR_KVM, "qemu": droverv1.Accelerator_ACCELERATOR_EMULATION,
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

func cpusInManifest(file string, data []byte) ([]*machineInFile, error) {
	documents, err := env.ParseManifest(file, data)
	var found []*machineInFile
	for _, document := range documents {
		m := &machineInFile{
			Machine: query.Machine{Name: document.Object.GetMetadata().GetName(), Labels: document.Object.GetMetadata().GetLabels()},
		}
		switch o := document.Object.(type) {
		case *droverv1.Host:
			m.IsHost, m.CPU = true, cpu.FromProto(o.GetStatus().GetCpu())
		case *droverv1.VirtualMachine:
			m.IsGuest, m.CPU = true, cpu.FromProto(o.GetStatus().GetCpu())
		}
		if !m.Features.Empty() {
			found = append(found, m)
		}
	}
	if err == nil && len(found) == 0 {
		err = env.WrongCallf("%s holds no host or VM with status.cpu.features", file)
	}
	return found, err
}
