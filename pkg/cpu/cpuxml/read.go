// Package cpuxml reads and writes the XML in which libvirt describes CPUs.
package cpuxml

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/text"
)

// Source is a kind of document that describes a CPU.
type Source int

// The kinds of document.
const (
	// Element is a bare <cpu>.
	Element Source = iota
	// DomainCapabilities is what a hypervisor can give a guest.
	DomainCapabilities
	// Capabilities is what the silicon has, which is both more and less than a guest can get.
	Capabilities
	// Domain is a guest.
	Domain
)

// Description is a CPU as a document states it: a model, and changes to it.
type Description struct {
	Source Source
	// Name is the domain's, if the document is one.
	Name string
	// Running is set for the live definition of a domain.
	Running bool
	// DomainType is "kvm" or "qemu", and Machine a domain's machine type or a hypervisor's default
	// one. Either may be unknown.
	DomainType, Machine string
	// CPU holds all but the features.
	CPU              cpu.CPU
	Require, Disable []string
	// Models and Usable, sorted, are those that the hypervisor knows and that it can give whole.
	Models, Usable []string
	// Vendors has the vendor of each of those models that is known to have one.
	Vendors map[string]string
}

// Resolve returns the CPU with its full set of features.
func (d *Description) Resolve(catalog *cpu.Catalog) (cpu.CPU, error) {
	resolved := d.CPU
	if resolved.Model != "" && resolved.Architecture.HasModels() {
		model := catalog.Model(resolved.Model)
		if model == nil {
			return resolved, fmt.Errorf("the CPU map has no model %s%s", resolved.Model, spelling.Suggest(resolved.Model, catalog.ModelNames()))
		}
		resolved.Model, resolved.Features = model.Name, model.Features
		if d.predatesVMXNames() {
			resolved.Features = resolved.Features.Minus(model.Added).Plus(model.Dropped)
		}
	}
	resolved.Features = resolved.Features.Plus(cpu.NewSet(d.Require...)).Minus(cpu.NewSet(d.Disable...))
	if d.Running {
		resolved.Features = cpu.Needs(resolved.Features)
	}
	return resolved, nil
}

// predatesVMXNames guesses whether the document is from a libvirt before 9.10, whose Intel models have mpx and no vmx-*
// features. A later libvirt lists some for any Intel CPU, as none has exactly those of a model.
func (d *Description) predatesVMXNames() bool {
	return !slices.ContainsFunc(slices.Concat(d.Require, d.Disable), func(name string) bool { return strings.HasPrefix(name, "vmx-") })
}

const expected = "expected the output of virsh domcapabilities, capabilities or dumpxml, or a <cpu> element"

// Read returns the CPUs in data, which may hold several documents one after another. It skips the shell prompts and
// code fences around them, and refuses a document that is cut short or abridged.
func Read(data []byte) ([]Description, error) {
	data, err := text.Decode(data)
	if err != nil {
		return nil, err
	}
	decoder := xml.NewDecoder(bytes.NewReader(data))
	// The text is UTF-8 by now, whatever its declaration says.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	var found []Description
	declared := false
	for {
		// The decoder reads no further than the last token, so it has yet to see what this blanks out.
		blankWrapping(data[decoder.InputOffset():])
		token, err := decoder.Token()
		line, _ := decoder.InputPos()
		if errors.Is(err, io.EOF) && !declared {
			break
		} else if err != nil {
			return nil, explainEnd(err)
		}
		switch token := token.(type) {
		case xml.CharData:
			// Text between documents may be the error of a host that is missing from them.
			if stray := bytes.TrimSpace(token); len(stray) > 0 {
				return nil, fmt.Errorf("%.60q, before line %d, is not XML; %s", stray, line, expected)
			}
		case xml.ProcInst:
			declared = true
		case xml.StartElement:
			d, err := readDocument(decoder, &token)
			if err != nil {
				return nil, fmt.Errorf("<%s> at line %d: %w", token.Name.Local, line, explainEnd(err))
			}
			found, declared = append(found, d), false
		}
	}
	if len(found) == 0 {
		return nil, errors.New("it holds no XML; " + expected)
	}
	return found, nil
}

// ReadOne is Read for one document.
func ReadOne(document string) (Description, error) {
	found, err := Read([]byte(document))
	if err != nil {
		return Description{}, err
	}
	return found[0], nil
}

// element is a <cpu>, or a <mode> of domain capabilities. libvirtxml has a different type for each
// of the three places where a CPU appears; this one reads them all.
type element struct {
	filler
	Mode      string `xml:"mode,attr"`
	Name      string `xml:"name,attr"`
	Supported string `xml:"supported,attr"`
	Arch      string `xml:"arch"`
	Vendor    string `xml:"vendor"`
	Models    []struct {
		Name   string `xml:",chardata"`
		Usable string `xml:"usable,attr"`
		Vendor string `xml:"vendor,attr"`
	} `xml:"model"`
	Features []struct {
		named
		Policy string `xml:"policy,attr"`
	} `xml:"feature"`
	Microcode struct {
		Version string `xml:"version,attr"`
	} `xml:"microcode"`
	Signature *struct {
		Family   string `xml:"family,attr"`
		Model    string `xml:"model,attr"`
		Stepping string `xml:"stepping,attr"`
	} `xml:"signature"`
	Counter timer `xml:"counter"`
	Address struct {
		Bits  uint32 `xml:"bits,attr"`
		Limit uint32 `xml:"limit,attr"`
	} `xml:"maxphysaddr"`
}

type timer struct {
	named
	Hertz   string `xml:"frequency,attr"`
	Scaling string `xml:"scaling,attr"`
}

func (t timer) kilohertz() uint32 {
	hertz, _ := strconv.ParseUint(t.Hertz, 10, 64) // absent means unknown
	return uint32(hertz / 1000)
}

// document has the parts of each kind of root element.
type document struct {
	filler
	Name       string `xml:"name"`
	Arch       string `xml:"arch"`
	ID         string `xml:"id,attr"`
	Hypervisor string `xml:"type,attr"`
	Domain     string `xml:"domain"`
	Machine    string `xml:"machine"`
	Type       struct {
		Arch    string `xml:"arch,attr"`
		Machine string `xml:"machine,attr"`
	} `xml:"os>type"`
	Timers  []timer  `xml:"clock>timer"`
	HostCPU *element `xml:"host>cpu"`
	CPU     struct {
		element
		Modes []element `xml:"mode"`
	} `xml:"cpu"`
}

func readDocument(decoder *xml.Decoder, start *xml.StartElement) (Description, error) {
	var doc document
	if start.Name.Local == "cpu" {
		if err := decoder.DecodeElement(&doc.CPU, start); err != nil {
			return Description{}, err
		}
		if len(doc.CPU.Modes) > 0 { // cut out of domain capabilities
			return doc.domainCapabilities()
		}
		return doc.CPU.describe(Element)
	}
	if err := decoder.DecodeElement(&doc, start); err != nil {
		return Description{}, err
	}
	switch start.Name.Local {
	case "domainCapabilities":
		return doc.domainCapabilities()
	case "domain":
		return doc.domain()
	case "capabilities":
		if doc.HostCPU == nil {
			return Description{}, errors.New("it describes no host CPU")
		}
		return doc.HostCPU.describe(Capabilities)
	default:
		return Description{}, errors.New(expected)
	}
}

func (doc *document) domainCapabilities() (Description, error) {
	d := Description{Source: DomainCapabilities}
	if err := doc.CPU.checkWhole(); err != nil {
		return d, err
	}
	var models, usable []string
	vendors := map[string]string{}
	for i := range doc.CPU.Modes {
		switch mode := &doc.CPU.Modes[i]; {
		case mode.Name == "host-model" && mode.Supported != "no":
			var err error
			d, err = mode.describe(DomainCapabilities)
			if err != nil {
				return d, err
			}
		case mode.Name == "custom":
			for _, m := range mode.Models {
				models = append(models, m.Name)
				if m.Usable == "yes" {
					usable = append(usable, m.Name)
				}
				if m.Vendor != "unknown" {
					vendors[m.Name] = m.Vendor
				}
			}
		}
	}
	slices.Sort(models)
	slices.Sort(usable)
	d.Models = models
	d.Usable = usable
	d.Vendors = vendors
	d.DomainType, d.Machine = doc.Domain, doc.Machine
	d.CPU.Architecture = cpu.ParseArchitecture(strings.TrimSpace(doc.Arch))
	return d, nil
}

func (doc *document) domain() (Description, error) {
	d, err := doc.CPU.describe(Domain)
	if err == nil && doc.CPU.Mode == "" && len(doc.CPU.Models) == 0 { // the <cpu> may be what was left out
		err = doc.checkWhole()
	}
	d.Name, d.CPU.Architecture = doc.Name, cpu.ParseArchitecture(doc.Type.Arch)
	d.Running = doc.ID != ""
	d.DomainType = doc.Hypervisor
	d.Machine = doc.Type.Machine
	if d.CPU.Mode == 0 && d.CPU.Model == "" && d.CPU.Architecture.HasModels() {
		d.CPU.Mode, d.CPU.Model = cpu.None, cpu.DefaultModel
		if doc.Type.Arch == "i686" {
			d.CPU.Model = "qemu32"
		}
	}
	for _, t := range doc.Timers {
		if t.Name == "tsc" {
			d.CPU.TSCKHz = t.kilohertz()
		}
	}
	return d, err
}

func (e *element) describe(source Source) (Description, error) {
	d := Description{Source: source, CPU: cpu.CPU{
		Architecture: cpu.ParseArchitecture(strings.TrimSpace(e.Arch)),
		Vendor:       cpu.VendorName(strings.TrimSpace(e.Vendor)),
		AddressBits:  cmp.Or(e.Address.Bits, e.Address.Limit),
		TSCKHz:       e.Counter.kilohertz(),
		TSCScaling:   e.Counter.Scaling == "yes",
		Microcode:    e.Microcode.Version,
	}}
	switch e.Mode {
	case "host-passthrough", "maximum":
		d.CPU.Mode = cpu.Passthrough
	case "host-model":
		d.CPU.Mode = cpu.HostModel
	}
	if len(e.Models) > 0 {
		d.CPU.Model = strings.TrimSpace(e.Models[0].Name)
	}
	if s := e.Signature; s != nil {
		d.CPU.Signature = s.Family + "/" + s.Model + "/" + s.Stepping
	}
	for _, f := range e.Features {
		switch {
		case f.Name == "":
			return d, errors.New("a feature has no name")
		case f.Policy == "" || f.Policy == "require" || f.Policy == "force":
			d.Require = append(d.Require, f.Name)
		case f.Policy == "disable" || f.Policy == "forbid":
			d.Disable = append(d.Disable, f.Name)
		case f.Policy != "optional":
			return d, fmt.Errorf("feature %s has the unknown policy %q", f.Name, f.Policy)
		}
	}
	return d, e.checkWhole()
}
