package state

import (
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxWantedFiles keeps a host's status small. The rest are not judged until a target is asked to take the guest.
const maxWantedFiles = 200

// Facts returns the host as the rules of package hazard take it. A nil host has none.
func (h *Host) Facts() hazard.Host {
	if h == nil {
		return hazard.Host{}
	}
	return hazard.Host{Status: h.Status(), CPU: h.CPU}
}

// Hazards returns the admin's overrides.
func (s *State) Hazards() hazard.Overrides { return s.Config().GetSpec().GetHazards() }

// CPUOn returns a running guest's CPU in the names of a target's libvirt.
func (s *State) CPUOn(target *Host, vm *droverv1.VirtualMachine, guest cpu.CPU) cpu.CPU {
	if guest.Mode != cpu.Passthrough {
		return guest
	}
	booted, there := s.Host(vm.GetStatus().GetHost()).Facts(), target.Facts()
	if p := vm.GetStatus().GetPlatform(); p.GetLibvirtVersion() != "" {
		booted.Status = &droverv1.HostStatus{LibvirtVersion: p.GetLibvirtVersion()}
		booted.CPU = cpu.Host{Catalog: s.Catalog(p.GetCpuCatalog())}
	}
	return hazard.PassthroughCPU(guest, &booted, &there)
}

// LacksCatalog reports whether the cluster has yet to get all of the CPU catalog with an ID. A coordinator
// of an earlier feature level stores one without the names of its features.
func (s *State) LacksCatalog(id string) bool {
	catalog := s.Catalog(id)
	return id != "" && (catalog == nil || !catalog.Complete() && catalog.ID() != id)
}

// putCatalog stores a catalog. If it replaces an incomplete copy, the hosts that use it are parsed again.
func (s *State) putCatalog(id string, catalog *cpu.Catalog) {
	s.lastCatalog = catalog
	if _, replaced := s.catalogs.Set(id, catalog); !replaced {
		return
	}
	for _, h := range slices.Collect(s.Hosts()) {
		if h.Status().GetCpuCatalog() == id {
			s.put(h.Object)
		}
	}
}

// BootFiles returns the volumes that a guest of that spec reads when it boots.
func BootFiles(spec *droverv1.VirtualMachineSpec) (files []*droverv1.File) {
	for _, volume := range []*droverv1.Volume{spec.GetBoot().GetKernel(), spec.GetBoot().GetInitrd()} {
		if volume != nil {
			files = append(files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_OTHER, Pool: volume.GetPool(), Volume: volume.GetVolume()})
		}
	}
	for _, cdrom := range spec.GetCdroms() {
		if cdrom.GetPool() != "" {
			files = append(files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_DISC, Pool: cdrom.GetPool(), Volume: cdrom.GetVolume()})
		}
	}
	return files
}

// listFiles indexes the files that a VM reads, or would at its next boot.
func (x *index) listFiles(vm *droverv1.VirtualMachine, operation listing) {
	status := vm.GetStatus()
	for _, f := range slices.Concat(BootFiles(object.RunningSpec(vm)), status.GetAdoption().GetNeeds().GetFiles(),
		status.GetPlatform().GetFiles()) {
		storage := f.GetPoolId()
		if f.GetLocal() {
			storage = "" // every host reports on its local pools, so the file is listed once and not for each host
		}
		file := strings.Join([]string{strconv.Itoa(int(f.GetUse())), f.GetPool(), f.GetVolume(), storage, f.GetPath()}, separator)
		operation(&x.files, file+separator+vm.GetMetadata().GetName(), file)
	}
}

// WantedFiles returns, each once, the files that hosts should report their copies of.
func (s *State) WantedFiles() (files []*droverv1.File) {
	const fields = 5
	for from, more := "", true; more && len(files) < maxWantedFiles; {
		more = false
		s.index.files.Ascend(from, func(_, file string) bool {
			if parts := strings.Split(file, separator); len(parts) == fields {
				use, _ := strconv.Atoi(parts[0]) // listFiles wrote it
				files = append(files, &droverv1.File{Use: droverv1.FileUse(use), Pool: parts[1], Volume: parts[2], PoolId: parts[3], Path: parts[4]})
			}
			from, more = file+"\x01", true // past the other VMs that read it
			return false
		})
	}
	return files
}

// SameCatalogs is true only if no catalog has been stored since an earlier state.
func (s *State) SameCatalogs(earlier *State) bool { return s.lastCatalog == earlier.lastCatalog }
