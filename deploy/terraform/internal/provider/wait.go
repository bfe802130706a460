package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	defaultTimeout = 10 * time.Minute
	pollInterval   = 500 * time.Millisecond
)

// await reads an object, which is nil while there is none, until lacks finds nothing to wait for or returns an error.
func (c *cluster) await(ctx context.Context, kind droverv1.Kind, name string, lacks func(object.Typed) (string, error)) error {
	for last := "the cluster has not answered"; ; {
		typed, err := c.get(ctx, kind, name)
		if err == nil {
			last, err = lacks(typed)
			if last == "" || err != nil {
				return err
			}
		} else if ctx.Err() == nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting for %s %s (%w): %s", object.Noun(kind), name, ctx.Err(), last)
		case <-time.After(pollInterval):
		}
	}
}

// awaitVM waits until a VM is as it was applied. It returns the VM as it was last seen, or nil if it never was.
func (c *cluster) awaitVM(ctx context.Context, wanted *droverv1.VirtualMachine, needsAddress bool) (*droverv1.VirtualMachine, error) {
	var seen *droverv1.VirtualMachine
	err := c.await(ctx, kindVM, wanted.GetMetadata().GetName(), func(typed object.Typed) (string, error) {
		vm, ok := typed.(*droverv1.VirtualMachine)
		if !ok {
			return "", errors.New("it has been deleted")
		}
		seen = vm
		return stillLacks(vm, wanted.GetSpec(), needsAddress)
	})
	return seen, err
}

// stillLacks says what a VM has yet to get. It returns an error if the VM will not get there by itself.
func stillLacks(vm *droverv1.VirtualMachine, wanted *droverv1.VirtualMachineSpec, needsAddress bool) (string, error) {
	status, goal := vm.GetStatus(), droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING
	if vm.GetSpec().GetPowerState() == droverv1.PowerState_POWER_STATE_STOPPED {
		goal, needsAddress = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED, false
	}
	phase := strings.TrimSuffix("it is "+spelling.Of(status.GetPhase())+": "+status.GetMessage(), ": ")
	switch disk := unchangedDisk(vm.GetSpec(), wanted); {
	case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED:
		return "", errors.New(phase)
	case status.GetPhase() != goal:
		return phase, nil
	case disk != "" && len(status.GetStorage().GetPending()) == 0 && !object.UnderWay(status.GetOperation()):
		return "", fmt.Errorf("the disk %s was not changed; drover describe vm %s says why", disk, vm.GetMetadata().GetName())
	case disk != "":
		return "the disk " + disk + " is still being changed", nil
	case len(status.GetHotPlug().GetPending()) > 0:
		return strings.TrimSuffix("a hot-plug is pending: "+status.GetHotPlug().GetMessage(), ": "), nil
	case needsAddress && len(status.GetAddresses()) == 0:
		return "its guest's agent has reported no address", nil
	default:
		return "", nil
	}
}

// unchangedDisk names a disk that has yet to get its new size or pool. The stored spec shows those only once the work is done.
func unchangedDisk(stored, wanted *droverv1.VirtualMachineSpec) string {
	for _, disk := range wanted.GetDisks() {
		if !slices.ContainsFunc(stored.GetDisks(), func(has *droverv1.Disk) bool {
			return object.VolumeName(has) == object.VolumeName(disk) && object.BytesOf(has.GetSize()) >= object.BytesOf(disk.GetSize())
		}) {
			return object.VolumeName(disk)
		}
	}
	return ""
}
