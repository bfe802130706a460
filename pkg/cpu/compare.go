package cpu

import (
	"fmt"

	"github.com/drover-kvm/drover/pkg/spelling"
)

// Mismatch is the set of reasons why a running guest would not survive on a host. Zero means none.
type Mismatch uint8

// The reasons.
const (
	OtherArchitecture Mismatch = 1 << iota
	OtherVendor
	MissingFeatures
	NarrowerAddresses
	OtherClock
	// NotIdentical is for a passthrough guest, which can see more of its host than features.
	NotIdentical
	// NeedsPassthrough is for an architecture on which Drover cannot judge any other mode.
	NeedsPassthrough
)

// tscTolerance is the difference in frequency, in parts per million, that KVM accepts unscaled.
const tscTolerance = 250

// Compare judges a running guest against a host. It does not allocate.
func Compare(guest, host *CPU) Mismatch {
	if differ(guest.Architecture, host.Architecture) {
		return OtherArchitecture
	}
	var m Mismatch
	if differ(guest.Vendor, host.Vendor) {
		m |= OtherVendor
	}
	if !host.Features.Contains(guest.Features) && !host.Features.Empty() && lacksNeeded(guest.Features, host.Features) {
		m |= MissingFeatures
	}
	if guest.AddressBits > host.AddressBits && host.AddressBits != 0 {
		m |= NarrowerAddresses
	}
	if guest.Features.Overlaps(invariantTSC) && !host.CanRunTSCAt(guest.TSCKHz) {
		m |= OtherClock
	}
	switch {
	case guest.Mode == Passthrough:
		if otherSilicon(guest, host) || differ(guest.Microcode, host.Microcode) || hasSurplus(guest, host) {
			m |= NotIdentical
		}
	case guest.Mode != 0 && (!guest.Architecture.HasModels() || !host.Architecture.HasModels()):
		m |= NeedsPassthrough
	}
	return m
}

// Lacking returns the features that a running guest needs and a host does not have.
func Lacking(guest, host *CPU) Set { return withoutOrphans(guest.Features).Minus(host.Features) }

// lacksNeeded is whether Lacking has any, without the allocation.
func lacksNeeded(guest, host Set) bool {
	lacking := guest.excess(host)
	for n := range guest.orphans {
		if !host.bits.Test(n) {
			lacking--
		}
	}
	return lacking > 0
}

// differ reports whether two facts are both known and not the same.
func differ[T comparable](a, b T) bool {
	var unknown T
	return a != b && a != unknown && b != unknown
}

// otherSilicon goes by the model's name only for want of a signature, as the name also depends on
// the version of libvirt.
func otherSilicon(guest, host *CPU) bool {
	if guest.Signature != "" && host.Signature != "" {
		return guest.Signature != host.Signature
	}
	return differ(guest.Model, host.Model)
}

// hasSurplus reports whether a passthrough guest would gain features on the host.
func hasSurplus(guest, host *CPU) bool {
	if guest.Features.Empty() {
		return false
	}
	hosts := host.Features.bits.Words()
	guests := guest.Features.bits.Words()
	masked := guest.Masked.bits.Words()
	tsc := invariantTSC.bits.Words()
	for i, word := range hosts {
		for _, allowed := range [...][]uint64{guests, masked, tsc} {
			if i < len(allowed) {
				word &^= allowed[i]
			}
		}
		if word != 0 {
			return true
		}
	}
	return false
}

// Reasons puts a mismatch into words, each a clause about the host: "it lacks avx2".
func (m Mismatch) Reasons(guest, host *CPU) []string {
	var reasons []string
	add := func(reason Mismatch, format string, args ...any) {
		if m&reason != 0 {
			reasons = append(reasons, fmt.Sprintf(format, args...))
		}
	}
	add(OtherArchitecture, "its architecture is %s and the guest's is %s", host.Architecture, guest.Architecture)
	add(OtherVendor, "its CPU vendor is %s and the guest booted on %s, and no running guest can change vendor", host.Vendor, guest.Vendor)
	add(MissingFeatures, "it lacks %s, which the guest has had since it booted", Lacking(guest, host))
	add(NarrowerAddresses, "it has %d physical address bits and the guest has %d", host.AddressBits, guest.AddressBits)
	add(OtherClock, "its TSC runs at %d kHz and cannot be scaled, and the guest has invtsc at %d kHz", host.TSCKHz, guest.TSCKHz)
	add(NotIdentical, "a host-passthrough guest needs an identical CPU, and %s", spelling.List(differences(guest, host), "and"))
	add(NeedsPassthrough, "on its architecture only host-passthrough guests can move, and the guest's mode is %s", spelling.Of(guest.Mode))
	return reasons
}

func differences(guest, host *CPU) []string {
	var found []string
	switch {
	case differ(guest.Signature, host.Signature):
		found = append(found, fmt.Sprintf("its signature is %s rather than %s", host.Signature, guest.Signature))
	case otherSilicon(guest, host):
		found = append(found, fmt.Sprintf("its model is %s rather than %s", host.Model, guest.Model))
	}
	if differ(guest.Microcode, host.Microcode) {
		found = append(found, fmt.Sprintf("its microcode is %s rather than %s", host.Microcode, guest.Microcode))
	}
	if hasSurplus(guest, host) {
		found = append(found, fmt.Sprintf("it also has %s", host.Features.Minus(guest.Features).Minus(guest.Masked).Minus(invariantTSC)))
	}
	return found
}

// CanRunTSCAt reports whether a host can give a guest's TSC some frequency. It does if either frequency is unknown.
func (c *CPU) CanRunTSCAt(kHz uint32) bool {
	apart := max(kHz, c.TSCKHz) - min(kHz, c.TSCKHz)
	return !differ(kHz, c.TSCKHz) || c.TSCScaling || uint64(apart)*1e6 <= uint64(c.TSCKHz)*tscTolerance
}
