package state

import (
	"iter"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Sighting is a domain with a VM's UUID on a host that does not own the VM.
type Sighting struct {
	Host   *Host
	Domain *droverv1.StrayDomain
}

// unowned returns a host's stray domains, and those without Drover's mark that run.
func unowned(status *droverv1.HostStatus) []*droverv1.StrayDomain {
	domains := slices.Clip(status.GetStrayDomains())
	for _, foreign := range status.GetForeignDomains() {
		if foreign.GetRunning() && foreign.GetUuid() != "" {
			domains = append(domains, &droverv1.StrayDomain{
				Name: foreign.GetName(), Uuid: foreign.GetUuid(), State: droverv1.StrayState_STRAY_STATE_ACTIVE, Obstacle: "it lacks Drover's mark",
			})
		}
	}
	return domains
}

// Unowned returns the domains of a host that could be a second copy of a VM.
func (h *Host) Unowned() []*droverv1.StrayDomain { return unowned(h.Status()) }

// Sightings returns where else a VM's domain has been seen. What a silent host last said stands until it is fenced.
func (s *State) Sightings(vm *droverv1.VirtualMachine) (sightings []Sighting) {
	uid := vm.GetMetadata().GetUid()
	for h := range lookUp(&s.index.sightings, uid+separator, s.Host) {
		if h.Fenced() || s.Expects(h.Name, vm) {
			continue
		}
		domains := h.Unowned()
		sightings = append(sightings, Sighting{
			h, domains[slices.IndexFunc(domains, func(d *droverv1.StrayDomain) bool { return d.GetUuid() == uid })],
		})
	}
	return sightings
}

// Expects reports whether the cluster expects a host to have a domain of a VM.
func (s *State) Expects(host string, vm *droverv1.VirtualMachine) bool {
	status := vm.GetStatus()
	owns := status.GetHost() == host && status.GetDisposal() != droverv1.Disposal_DISPOSAL_DELETING_DISKS
	return vm != nil && (owns || s.Unsettled(vm.GetMetadata().GetName(), host) != nil)
}

// HostsWithStrays yields the hosts that have stray domains.
func (s *State) HostsWithStrays() iter.Seq[*Host] { return lookUp(&s.index.strayHosts, "", s.Host) }

// StrayGuests returns the names of the host's stray domains that have a QEMU.
func (h *Host) StrayGuests() (names []string) {
	for _, domain := range h.Status().GetStrayDomains() {
		if domain.GetState() != droverv1.StrayState_STRAY_STATE_DEFINED && !h.Fenced() {
			names = append(names, domain.GetName())
		}
	}
	return names
}
