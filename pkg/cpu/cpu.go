// Package cpu decides which CPU a guest gets, and whether a running guest can live on a host.
//
// A host's CPU is the most that its hypervisor can give a guest. A guest's CPU is what it got when
// it booted. Both are full sets of features: a model's name is only a way to ask libvirt for one,
// and never decides a move. A fact that is not known rules nothing out.
//
// The package does no I/O, and the same arguments always give the same result.
package cpu

import (
	"encoding/binary"
	"strconv"
	"strings"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Mode says how a guest's CPU is chosen.
type Mode = droverv1.CPUMode

// The modes, by shorter names. cpu.proto says what each means.
const (
	HostModel   = droverv1.CPUMode_CPU_MODE_HOST_MODEL
	Passthrough = droverv1.CPUMode_CPU_MODE_HOST_PASSTHROUGH
	Custom      = droverv1.CPUMode_CPU_MODE_CUSTOM
	Baseline    = droverv1.CPUMode_CPU_MODE_BASELINE
	None        = droverv1.CPUMode_CPU_MODE_NONE
)

// Architecture is an instruction set, in libvirt's spelling.
type Architecture string

// The architectures that Drover knows.
const (
	X86 Architecture = "x86_64"
	ARM Architecture = "aarch64"
)

// ParseArchitecture also understands the spellings of Go and Kubernetes. It takes 32-bit x86 for X86,
// as one host runs both, and the feature lm tells them apart.
func ParseArchitecture(name string) Architecture {
	name = strings.ToLower(name)
	switch name {
	case "amd64", "x86-64", "i686", "i386", "386":
		return X86
	case "arm64":
		return ARM
	default:
		return Architecture(name)
	}
}

// HasModels reports whether Drover can describe a CPU as a model and features, which every mode
// but host-passthrough needs. An unknown architecture is taken for x86-64.
func (a Architecture) HasModels() bool { return a == X86 || a == "" }

// CPU is a host's or a guest's CPU, ready for comparing. droverv1.CPU describes the fields.
type CPU struct {
	Mode         Mode
	Architecture Architecture
	Vendor       string
	Model        string
	Features     Set
	AddressBits  uint32
	TSCKHz       uint32
	TSCScaling   bool
	Signature    string
	Microcode    string

	// Masked is what a passthrough guest's spec hid from it, which a host may have or lack.
	Masked Set
}

// FromProto reads a CPU, whose features may be in any spelling or unknown to Drover.
func FromProto(p *droverv1.CPU) CPU {
	return CPU{
		Mode:         p.GetMode(),
		Architecture: ParseArchitecture(p.GetArchitecture()),
		Vendor:       VendorName(p.GetVendor()),
		Model:        p.GetModel(),
		Features:     NewSet(p.GetFeatures()...),
		AddressBits:  p.GetAddressBits(),
		TSCKHz:       p.GetTscKhz(),
		TSCScaling:   p.GetTscScaling(),
		Signature:    p.GetSignature(),
		Microcode:    p.GetMicrocode(),
	}
}

// Proto returns c as the API has it.
func (c *CPU) Proto() *droverv1.CPU {
	return &droverv1.CPU{
		Mode:         c.Mode,
		Architecture: string(c.Architecture),
		Vendor:       c.Vendor,
		Model:        c.Model,
		Features:     c.Features.Names(),
		AddressBits:  c.AddressBits,
		TscKhz:       c.TSCKHz,
		TscScaling:   c.TSCScaling,
		Signature:    c.Signature,
		Microcode:    c.Microcode,
	}
}

// Described reports whether anything is known that could tell the CPU from another of its architecture.
func (c *CPU) Described() bool {
	return !c.Features.Empty() || !c.Architecture.HasModels() && (c.Model != "" || c.Signature != "")
}

// SameMake reports whether two CPUs may have the same architecture and vendor.
func (c *CPU) SameMake(other *CPU) bool {
	return !differ(c.Architecture, other.Architecture) && !differ(c.Vendor, other.Vendor)
}

// Identical reports whether two hosts' CPUs are the same in all but their clocks.
func (c *CPU) Identical(other *CPU) bool {
	return c.Model == other.Model && c.Vendor == other.Vendor && c.Architecture == other.Architecture && c.AddressBits == other.AddressBits &&
		c.Signature == other.Signature && c.Microcode == other.Microcode && c.Features.Equal(other.Features)
}

// AppendKey adds bytes that are equal only for CPUs that are alike in every field.
func (c *CPU) AppendKey(key []byte) []byte {
	for _, text := range [...]string{string(c.Architecture), c.Vendor, c.Model, c.Signature, c.Microcode} {
		key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
	}
	for _, n := range [...]uint32{uint32(c.Mode), c.AddressBits, c.TSCKHz} {
		key = binary.AppendUvarint(key, uint64(n))
	}
	return c.Masked.AppendKey(c.Features.AppendKey(strconv.AppendBool(key, c.TSCScaling)))
}

// VendorName returns libvirt's name for a vendor, given that or the string in CPUID.
func VendorName(name string) string {
	switch strings.ToLower(name) {
	case "intel", "genuineintel":
		return "Intel"
	case "amd", "authenticamd":
		return "AMD"
	case "hygon", "hygongenuine":
		return "Hygon"
	default:
		return name
	}
}

// Host is a host's CPU and the models that its hypervisor can name.
type Host struct {
	CPU
	// Catalog holds the models that its libvirt and QEMU both know. Nil if that is not known.
	Catalog *Catalog
	// Usable names, in order, the models that its QEMU says it can give whole.
	Usable []string
}

// Names returns the features that the host's libvirt is sure to have names for.
func (h *Host) Names() Set {
	if h.Catalog == nil {
		return h.Features.Plus(Builtin().Features().Minus(Recent()))
	}
	return h.Features.Plus(h.Catalog.Features())
}
