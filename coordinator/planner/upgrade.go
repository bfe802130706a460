package planner

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// upgrade is the software of a host, to be given to others.
type upgrade struct {
	like         *state.Host
	catalog      *cpu.Catalog
	lost, gained cpu.Set
}

func upgradeOf(s *state.State, like *state.Host) upgrade {
	change := like.Status().GetStackChange()
	return upgrade{
		like: like, catalog: cmp.Or(like.CPU.Catalog, s.Fallback()),
		lost: cpu.NewSet(change.GetLostFeatures()...), gained: cpu.NewSet(change.GetGainedFeatures()...),
	}
}

// apply returns the state in which some hosts have had the upgrade, and those of them that it changes.
func (u upgrade) apply(s *state.State, hosts []string) (after *state.State, changed []string, err error) {
	command := new(storev1.Command)
	for _, name := range hosts {
		h := s.Host(name)
		if h == nil || !alikeOrUnknown(h.Status().GetCpu().GetArchitecture(), u.like.Status().GetCpu().GetArchitecture()) {
			continue
		}
		status := u.statusOf(h)
		if object.Same(status, cmp.Or(h.Status(), new(droverv1.HostStatus))) {
			continue
		}
		meta := proto.CloneOf(h.Object.GetMetadata())
		command.Writes = append(command.Writes, &storev1.Write{
			Kind: state.KindHost, Name: name, Version: meta.GetResourceVersion(),
			Object: object.Wrap(&droverv1.Host{Metadata: meta, Spec: h.Object.GetSpec(), Status: status}),
		})
		changed = append(changed, name)
	}
	after = s.Clone()
	_, err = after.Apply(command, nil)
	return after, changed, err
}

func alikeOrUnknown(a, b string) bool { return a == b || a == "" || b == "" }

// statusOf returns what a host would report after the upgrade. It keeps its identity, its size, its pools and its networks.
func (u upgrade) statusOf(h *state.Host) *droverv1.HostStatus {
	status, like := new(droverv1.HostStatus), u.like.Status()
	proto.Merge(status, h.Status())
	status.LibvirtVersion = like.GetLibvirtVersion()
	status.QemuVersion = like.GetQemuVersion()
	status.MachineTypes = like.GetMachineTypes()
	status.OtherMachineTypes, status.DeprecatedMachineTypes = like.GetOtherMachineTypes(), like.GetDeprecatedMachineTypes()
	status.CpuCatalog = like.GetCpuCatalog()
	status.Uefi = like.GetUefi()
	sameVendor := alikeOrUnknown(status.GetCpu().GetVendor(), like.GetCpu().GetVendor())
	if like.GetPlatform() != nil {
		own := status.GetPlatform()
		status.Platform = proto.CloneOf(like.GetPlatform())
		status.Platform.Mtus = own.GetMtus()
		if !sameVendor || status.GetCpu().GetSignature() != like.GetCpu().GetSignature() {
			status.Platform.Apicv = own.GetApicv()
		}
	}
	if status.GetCpu() != nil {
		u.changeCPU(status, h.CPU.Features, sameVendor)
	}
	return status
}

func (u upgrade) changeCPU(status *droverv1.HostStatus, had cpu.Set, sameVendor bool) {
	like, features := u.like.Status(), had
	if sameVendor {
		features = had.Minus(u.lost).Plus(u.gained)
	}
	if !features.Equal(had) {
		status.Cpu.Features = features.Names()
	}
	sameSilicon := sameVendor && status.GetCpu().GetSignature() == like.GetCpu().GetSignature()
	if sameSilicon {
		status.Cpu.Microcode = like.GetCpu().GetMicrocode()
	}
	if sameSilicon && features.Equal(u.like.CPU.Features) {
		status.Cpu.Model, status.CpuModels = like.GetCpu().GetModel(), like.GetCpuModels()
		return
	}
	if status.GetCpuModels() == nil {
		return // they are unknown, and stay so
	}
	// On other hardware, a host keeps the models that need nothing which it has lost, and gains those for which it has every feature.
	models := slices.DeleteFunc(status.GetCpuModels(), func(name string) bool {
		model := u.catalog.Model(name)
		return model == nil && u.catalog.Complete() || model != nil && model.Features.Overlaps(had.Minus(features))
	})
	for _, name := range like.GetCpuModels() {
		if model := u.catalog.Model(name); sameVendor && model != nil && features.Contains(model.Features) {
			models = append(models, name)
		}
	}
	slices.Sort(models)
	status.CpuModels = slices.Compact(models)
}
