package query

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Machine is a host or a guest, as far as its CPU goes. It comes from a cluster or from libvirt's XML.
type Machine struct {
	cpu.Host
	Name string
	// IsGuest and IsHost are both false for a bare <cpu> element, which may describe either.
	IsGuest, IsHost bool
	Labels          map[string]string
	// MachineType is a guest's machine type, or a host's newest one.
	MachineType string
	Accelerator droverv1.Accelerator
}

// MachineIn returns a host or a running VM of a cluster.
func MachineIn(s *state.State, owner *droverv1.CPUOwner) (*Machine, error) {
	kind, name := owner.GetKind(), owner.GetName()
	m := &Machine{Name: name}
	switch o := s.Get(kind, name).(type) {
	case nil:
		return nil, s.NotFound(kind, name)
	case *droverv1.Host:
		m.IsHost, m.Host = true, s.Host(name).CPU
	case *droverv1.VirtualMachine:
		m.IsGuest, m.CPU = true, scheduler.Of(s).FrozenCPU(o)
	}
	if !m.hasKnownCPU() {
		return nil, apierror.New(apierror.Invalid, "the CPU of %s/%s is not known; a VM has one only while it runs",
			strings.ToLower(object.Noun(kind)), name)
	}
	return m, nil
}

func (m *Machine) hasKnownCPU() bool { return !m.Features.Empty() || !m.Architecture.HasModels() }

var machineTypeSyntax = regexp.MustCompile(`^(.*?[^\d.])(\d+)\.(\d+)(\.\d+)?$`)

// mayHaveMachineType reports whether a host with the newest machine type can be assumed to have the wanted one.
// A host's XML names only its newest, and QEMU keeps the older ones for years.
func mayHaveMachineType(newest, wanted string) bool {
	family, newestVersion := parseMachineType(newest)
	wantedFamily, wantedVersion := parseMachineType(wanted)
	return family != wantedFamily || slices.Compare(wantedVersion, newestVersion) <= 0
}

func parseMachineType(name string) (family string, version []int) {
	parts := machineTypeSyntax.FindStringSubmatch(name)
	if parts == nil {
		return "", nil
	}
	major, _ := strconv.Atoi(parts[2])
	minor, _ := strconv.Atoi(parts[3])
	// Upstream's q35 and i440fx share their versions.
	return strings.Replace(parts[1], "i440fx", "q35", 1), []int{major, minor}
}
