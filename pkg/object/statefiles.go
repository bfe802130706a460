package object

import (
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// StateFile is a kind of small volume that holds the state of a guest's machine, and is none of its drives. It lies beside the
// first disk unless the spec names another place. Its value is the ending of its name there.
type StateFile string

// The kinds of state file.
const (
	UEFIVariables StateFile = ".nvram"
	TPMState      StateFile = ".tpm"
)

// StateFiles returns every kind, in the order that Written has them in.
func StateFiles() []StateFile { return []StateFile{UEFIVariables, TPMState} }

// StateFileIn returns the kind of state file that a volume is to a VM, or "".
func StateFileIn(spec *droverv1.VirtualMachineSpec, volume *droverv1.Disk) StateFile {
	for _, file := range StateFiles() {
		if own := file.Of(spec); own != nil && own.GetPool() == volume.GetPool() && own.GetVolume() == volume.GetVolume() {
			return file
		}
	}
	return ""
}

// Noun says what the file holds.
func (f StateFile) Noun() string {
	if f == TPMState {
		return "TPM state"
	}
	return "UEFI variables"
}

// NeededBy reports whether a VM has the device that the file belongs to.
func (f StateFile) NeededBy(spec *droverv1.VirtualMachineSpec) bool {
	if f == TPMState {
		return spec.GetTpm()
	}
	return spec.GetBoot().GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI
}

// Of returns the volume in which a VM has the file, or nil if it has none.
func (f StateFile) Of(spec *droverv1.VirtualMachineSpec) *droverv1.Volume {
	if named := f.Named(spec); named != nil || !f.NeededBy(spec) || len(spec.GetDisks()) == 0 {
		return named
	}
	first := spec.GetDisks()[0]
	return &droverv1.Volume{Pool: first.GetPool(), Volume: first.GetVolume() + string(f)}
}

// Named returns the volume that a spec names for the file, or nil.
func (f StateFile) Named(spec *droverv1.VirtualMachineSpec) *droverv1.Volume {
	if f == TPMState {
		return spec.GetTpmState()
	}
	return spec.GetBoot().GetVariables()
}

// Name changes what Named returns, for a spec that needs the file.
func (f StateFile) Name(spec *droverv1.VirtualMachineSpec, volume *droverv1.Volume) {
	switch {
	case !f.NeededBy(spec):
	case f == TPMState:
		spec.TpmState = volume
	default:
		spec.Boot.Variables = volume
	}
}
