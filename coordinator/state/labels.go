package state

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The labels that follow from a host's status. They are worked out when asked for, as there are
// hundreds for each host. The keys are Kubernetes' and KubeVirt's, so that selectors carry over.
const (
	// HostnameLabel has the host's name.
	HostnameLabel     = "kubernetes.io/hostname"
	osLabel           = "kubernetes.io/os"
	architectureLabel = "kubernetes.io/arch"

	featurePrefix   = "cpu-feature.node.kubevirt.io/"
	modelPrefix     = "cpu-model.node.kubevirt.io/"
	vendorPrefix    = "cpu-vendor.node.kubevirt.io/"
	hostModelPrefix = "host-model-cpu.node.kubevirt.io/"
	machinePrefix   = "machine-type.node.kubevirt.io/"
	hardwarePrefix  = "hardware.drover/"

	// MigrationPrefix and a CPU model make the one such label that an operator can change: "false"
	// vetoes the host as a target for guests of that model.
	MigrationPrefix = "cpu-model-migration.node.kubevirt.io/"
	// dottedMigrationPrefix is how some guides spell it.
	dottedMigrationPrefix = "cpu.model.migration.node.kubevirt.io/"
)

// LabelKey returns the one spelling of a label's key.
func LabelKey(key string) string {
	if model, ok := strings.CutPrefix(key, dottedMigrationPrefix); ok {
		return MigrationPrefix + model
	}
	return key
}

// Discovered reports whether a key is one that follows from a host's status.
func Discovered(key string) bool {
	switch prefix, _ := splitKey(key); prefix {
	case featurePrefix, modelPrefix, MigrationPrefix, vendorPrefix, hostModelPrefix, machinePrefix, hardwarePrefix:
		return true
	default:
		return key == HostnameLabel || key == osLabel || key == architectureLabel
	}
}

func splitKey(key string) (prefix, name string) {
	slash := strings.IndexByte(key, '/')
	return key[:slash+1], key[slash+1:]
}

// Label returns the value of one of the host's labels, stored or discovered.
func (h *Host) Label(key string) (string, bool) {
	key = LabelKey(key)
	if value, ok := h.Object.GetMetadata().GetLabels()[key]; ok {
		return value, true
	}
	return h.DiscoveredLabel(key)
}

// DiscoveredLabel is Label without the operator's labels.
func (h *Host) DiscoveredLabel(key string) (string, bool) {
	has := false
	switch prefix, name := splitKey(key); {
	case key == HostnameLabel:
		return h.Name, true
	case key == osLabel:
		return "linux", true
	case key == architectureLabel:
		return kubernetesArchitecture(h.CPU.Architecture), h.CPU.Architecture != ""
	case prefix == hardwarePrefix:
		value, ok := h.Status().GetHardware()[key]
		return value, ok
	case prefix == featurePrefix:
		has = h.CPU.Features.Has(name)
	case prefix == modelPrefix:
		has = h.offers(name)
	case prefix == MigrationPrefix:
		has = h.offers(name) || name == h.CPU.Model
	case prefix == vendorPrefix:
		has = name == h.CPU.Vendor
	case prefix == hostModelPrefix:
		has = name == h.CPU.Model
	case prefix == machinePrefix:
		has = slices.Contains(h.Status().GetMachineTypes(), name)
	}
	if !has || strings.HasSuffix(key, "/") {
		return "", false
	}
	return "true", true
}

func kubernetesArchitecture(a cpu.Architecture) string {
	switch a {
	case cpu.X86:
		return "amd64"
	case cpu.ARM:
		return "arm64"
	default:
		return string(a)
	}
}

func (h *Host) offers(name string) bool {
	model := h.models.Model(name)
	return slices.Contains(h.CPU.Usable, name) || model != nil && model.Name == name && h.CPU.Features.Contains(model.Features)
}

// Labels returns all of the host's labels.
func (h *Host) Labels() map[string]string {
	keys := []string{
		HostnameLabel, osLabel, architectureLabel, vendorPrefix + h.CPU.Vendor, hostModelPrefix + h.CPU.Model, MigrationPrefix + h.CPU.Model,
	}
	keys = slices.AppendSeq(keys, maps.Keys(h.Status().GetHardware()))
	for _, feature := range h.CPU.Features.Names() {
		keys = append(keys, featurePrefix+feature)
	}
	for _, model := range append(h.models.ModelNames(), h.CPU.Usable...) {
		keys = append(keys, modelPrefix+model, MigrationPrefix+model)
	}
	for _, machine := range h.Status().GetMachineTypes() {
		keys = append(keys, machinePrefix+machine)
	}
	labels := map[string]string{}
	for _, key := range keys {
		if value, ok := h.DiscoveredLabel(key); ok {
			labels[key] = value
		}
	}
	maps.Copy(labels, h.Object.GetMetadata().GetLabels())
	return labels
}

// Vetoes reports whether an operator has closed the host to migrating guests of a CPU model.
func (h *Host) Vetoes(model string) bool {
	for key, value := range h.Object.GetMetadata().GetLabels() {
		if name, ok := strings.CutPrefix(key, MigrationPrefix); ok && strings.EqualFold(value, "false") && strings.EqualFold(name, model) {
			return true
		}
	}
	return false
}

// Present returns an object as the API shows it: a host with all of its labels, and a VM with what waits for its restart.
func (s *State) Present(typed object.Typed) object.Typed {
	if vm, ok := typed.(*droverv1.VirtualMachine); ok && vm.GetStatus().GetRunningSpec() != nil {
		if due := hardware.RestartDue(vm, s.NextHardware(vm)); len(due) > 0 {
			vm = proto.CloneOf(vm)
			vm.Status.RestartDue = due
		}
		return vm
	}
	o, ok := typed.(*droverv1.Host)
	if !ok {
		return typed
	}
	meta := proto.CloneOf(o.GetMetadata())
	meta.Labels = s.NewHost(o).Labels()
	return &droverv1.Host{Metadata: meta, Spec: o.GetSpec(), Status: o.GetStatus()}
}

// MaintenanceLabel is on a host from when drover maintain takes it on until that has finished with it.
const MaintenanceLabel = "drover.io/maintenance"
