package cpu

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DefaultModel is what libvirt and QEMU give an x86-64 guest that asks for no CPU.
const DefaultModel = "qemu64"

// DefaultAddressBits is what QEMU gives a guest of a named model, whatever its host has.
const DefaultAddressBits = 40

// Request is the CPU that a VM asks for, before it has a host.
type Request struct {
	Mode        Mode
	Model       string
	Add, Remove Set
}

var featureSyntax = regexp.MustCompile(`^[a-z0-9][-a-z0-9_.]{0,63}$`)

// ParseFeature reads "+f", "-f" or "f" in any spelling, and returns libvirt's name for f.
func ParseFeature(text string) (name string, add bool, err error) {
	name, remove := strings.CutPrefix(strings.TrimSpace(text), "-")
	if !remove {
		name = strings.TrimPrefix(name, "+")
	}
	name = FeatureName(name)
	if !featureSyntax.MatchString(name) {
		return "", false, fmt.Errorf("%q is not one feature, written as +pcid, -hle or pcid", text)
	}
	return name, !remove, nil
}

// NewRequest reads a valid spec. defaultMode is the cluster's, and may be unspecified too.
func NewRequest(spec *droverv1.CPUSpec, defaultMode Mode) Request {
	var add, remove []string
	for _, text := range spec.GetFeatures() {
		switch name, wanted, err := ParseFeature(text); {
		case err != nil:
		case wanted:
			add = append(add, name)
		default:
			remove = append(remove, name)
		}
	}
	return Request{
		Mode: cmp.Or(spec.GetMode(), defaultMode, HostModel), Model: spec.GetModel(), Add: NewSet(add...), Remove: NewSet(remove...),
	}
}

// Fits reports whether a guest can boot on a host. Models come from fallback if the host has no catalog.
func (r *Request) Fits(host *Host, fallback *Catalog) bool {
	if r.Mode != Passthrough && !host.Architecture.HasModels() {
		return false
	}
	missing, modelKnown := r.Missing(host, fallback)
	return modelKnown && missing.Empty()
}

// Misfit puts into words why a guest cannot boot on a host.
func (r *Request) Misfit(host *Host, fallback *Catalog) string {
	missing, modelKnown := r.Missing(host, fallback)
	switch {
	case r.Mode != Passthrough && !host.Architecture.HasModels():
		return fmt.Sprintf("on %s only cpu.mode host-passthrough is supported, and the VM's is %s", host.Architecture, spelling.Of(r.Mode))
	case !modelKnown:
		return fmt.Sprintf("its libvirt and QEMU do not know the CPU model %s", r.Model)
	case r.Add.Contains(missing):
		return fmt.Sprintf("it lacks %s, which cpu.features asks for", missing)
	default:
		return fmt.Sprintf("it lacks %s, which the CPU model %s needs", missing, r.Model)
	}
}

// Missing returns the features that keep a guest from booting on a host, and whether that knows its model.
func (r *Request) Missing(host *Host, fallback *Catalog) (missing Set, modelKnown bool) {
	needed := r.Add
	if r.Mode == Custom {
		model := cmp.Or(host.Catalog, fallback).Model(r.Model)
		if model == nil {
			return Set{}, host.Catalog == nil
		}
		// Where QEMU vouches for a model, its word beats libvirt's definition.
		if _, usable := slices.BinarySearch(host.Usable, model.Name); !usable {
			needed = needed.Plus(withoutOrphans(model.Features.Plus(r.Add).Minus(r.Remove)))
		}
	}
	if host.Features.Empty() || host.Features.Contains(needed) {
		return Set{}, true
	}
	return needed.Minus(host.Features), true
}

// Plan returns the CPU for a guest that fits host and boots there. admitted is every host that the
// VM's hard rules allow, which only a baseline needs. memoryBits is the address width that the
// guest's memory calls for.
func (r *Request) Plan(host *Host, admitted []*Host, fallback *Catalog, memoryBits uint32) CPU {
	guest := CPU{Mode: r.Mode, Architecture: host.Architecture, Vendor: host.Vendor, Model: host.Model, Features: host.Features}
	guest.AddressBits = min(host.AddressBits, max(DefaultAddressBits, memoryBits))
	switch r.Mode {
	case Passthrough:
		guest.AddressBits = host.AddressBits
		guest.Signature = host.Signature
		guest.Microcode = host.Microcode
	case Baseline:
		peers := []*Host{host}
		for _, h := range admitted {
			if h.SameMake(&host.CPU) {
				peers = append(peers, h)
			}
		}
		common, err := Common(peers, fallback)
		if err != nil { // the host's own make is unknown, and the others' differ
			common, _ = Common(peers[:1], fallback)
		}
		guest.Model = common.Model
		guest.AddressBits = common.AddressBits
		guest.Features = withoutNesting(common.Features, r.Add)
	case Custom, None:
		guest.Model, guest.Features = cmp.Or(r.Model, DefaultModel), Set{}
		if model := cmp.Or(host.Catalog, fallback).Model(guest.Model); model != nil {
			guest.Model, guest.Features = model.Name, model.Features.Common(host.Features)
		}
	default:
	}
	guest.Features = guest.Features.Minus(invariantTSC).Minus(r.Hidden(guest.Features)).Plus(r.Add)
	if guest.Features.Overlaps(invariantTSC) {
		guest.TSCKHz = host.TSCKHz
	}
	return guest
}

// Hidden returns what the request takes away from features: those that it names, and with vmx or
// svm their sub-features.
func (r *Request) Hidden(features Set) Set {
	if !r.Remove.Has("vmx") && !r.Remove.Has("svm") {
		return r.Remove
	}
	return r.Remove.Plus(features.Minus(withoutNesting(features, features.Minus(r.Remove))))
}

// Freeze returns the CPU to record for a guest that was planned one way and got these features on
// host, or an error if it must not run with them.
func (r *Request) Freeze(planned *CPU, got Set, host *CPU) (CPU, error) {
	frozen := *planned
	frozen.Features = got.Minus(derived.Minus(host.Features))
	if missing := r.Add.Minus(got); !missing.Empty() {
		return frozen, fmt.Errorf("the hypervisor left out %s, which cpu.features asks for", missing)
	}
	if kept := r.Remove.Common(got); !kept.Empty() {
		return frozen, fmt.Errorf("the hypervisor kept %s, which cpu.features takes away", kept)
	}
	if extra := frozen.Features.Minus(planned.Features); planned.Mode == Baseline && !extra.Empty() {
		return frozen, fmt.Errorf("the hypervisor added %s to the baseline, so the guest could not reach every host", extra)
	}
	return frozen, nil
}
