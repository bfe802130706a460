package state

import (
	"cmp"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WithoutHost returns the part of a VM's status that outlasts its guest. A real stop and a planned one both
// go through it, so that a plan judges the next boot as placement will.
func WithoutHost(status *droverv1.VirtualMachineStatus) *droverv1.VirtualMachineStatus {
	kept := &droverv1.VirtualMachineStatus{
		HostGeneration: status.GetHostGeneration(),
		LastHost:       cmp.Or(status.GetHost(), status.GetLastHost()),
		HardwareLevel:  status.GetHardwareLevel(),
		Pools:          status.GetPools(),
		Volumes:        status.GetVolumes(),
		DriveChanges:   status.GetDriveChanges(),
		DriveNames:     status.GetDriveNames(),
		EarlierResults: status.GetEarlierResults(),
		Storage:        status.GetStorage(),
		Adoption:       status.GetAdoption(),
		Disposal:       status.GetDisposal(),
	}
	if firmware := status.GetPlatform().GetFirmware(); firmware != nil {
		kept.Platform = &droverv1.GuestPlatform{Firmware: firmware}
	}
	return kept
}
