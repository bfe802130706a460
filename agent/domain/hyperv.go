package domain

import (
	"encoding/xml"
	"errors"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// spinlockRetries is how often a guest spins before it tells the hypervisor, as libvirt's manual suggests.
const spinlockRetries = 8191

// needKVM has the enlightenments with which QEMU's emulator does not start. It takes the others, and gives none of them.
var needKVM = []string{"vpindex", "synic", "stimer", "tlbflush", "ipi"}

// enlighten gives a domain the enlightenments of Hyper-V that a spec names, and Hyper-V's clock.
func enlighten(d *libvirtxml.Domain, names []string, site *Site) error {
	host := site.CPU
	if len(names) == 0 {
		return nil
	} else if host.Architecture != cpu.X86 {
		return errors.New("only an x86 guest can have Hyper-V's enlightenments")
	}
	emulated := site.Accelerator == droverv1.Accelerator_ACCELERATOR_EMULATION
	state := func(name string) *libvirtxml.DomainFeatureState {
		if slices.Contains(names, name) && (!emulated || !slices.Contains(needKVM, name)) {
			return &libvirtxml.DomainFeatureState{State: "on"}
		}
		return nil
	}
	h := &libvirtxml.DomainFeatureHyperV{
		Relaxed: state("relaxed"), VAPIC: state("vapic"), VPIndex: state("vpindex"), Runtime: state("runtime"), Synic: state("synic"),
		Reset: state("reset"), Frequencies: state("frequencies"), ReEnlightenment: state("reenlightenment"),
		IPI: state("ipi"), EVMCS: state("evmcs"),
	}
	if on := state("spinlocks"); on != nil {
		h.Spinlocks = &libvirtxml.DomainFeatureHyperVSpinlocks{DomainFeatureState: *on, Retries: spinlockRetries}
	}
	if on := state("stimer"); on != nil {
		h.STimer = &libvirtxml.DomainFeatureHyperVSTimer{DomainFeatureState: *on}
	}
	if on := state("tlbflush"); on != nil {
		h.TLBFlush = &libvirtxml.DomainFeatureHyperVTLBFlush{DomainFeatureState: *on}
	}
	d.Features.HyperV = h
	// Windows counts the RTC's ticks, so those that it has missed have to be made up.
	d.Clock.Timer = append(d.Clock.Timer,
		libvirtxml.DomainTimer{Name: "hypervclock", Present: "yes"}, libvirtxml.DomainTimer{Name: "rtc", TickPolicy: "catchup"})
	if hazard.FollowsTSC(names) && host.TSCKHz != 0 {
		fixTSC(d, host.TSCKHz)
	}
	return nil
}

// enlightenmentsOf returns the names of those that a domain has turned on.
func enlightenmentsOf(d *libvirtxml.Domain) (names []string) {
	if d.Features == nil || d.Features.HyperV == nil {
		return nil
	}
	var hyperV struct {
		Features []struct {
			XMLName xml.Name
			State   string `xml:"state,attr"`
		} `xml:",any"`
	}
	element, _ := xml.Marshal(d.Features.HyperV) // it was decoded, so it encodes and decodes again
	_ = xml.Unmarshal(element, &hyperV)
	for _, feature := range hyperV.Features {
		if feature.State == "on" && feature.XMLName.Local != "vendor_id" { // which needs nothing of a host
			names = append(names, feature.XMLName.Local)
		}
	}
	return names
}
