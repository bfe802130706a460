package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// errHalfDone gives an operation an unknown outcome. The leader then keeps the room that it has reserved, and asks again.
var errHalfDone = errors.New("the change was begun and not finished")

// hotPlug makes one change to a running guest. It goes by what the domain has, so it can be repeated after any interruption.
func hotPlug(ctx context.Context, g guest, action *droverv1.OperationAction) error {
	devices, ok := g.hypervisor.(hypervisor.Devices)
	if !ok {
		return errors.New("this hypervisor cannot change a running guest")
	}
	p := plugger{guest: g, devices: devices, uid: g.vm.GetUid(), after: asPlugged(g.vm)}
	var err error
	switch change := action.GetHotPlug().GetChange().(type) {
	case *droverv1.HotPlugAction_Vcpus:
		err = p.addVCPUs(ctx)
	case *droverv1.HotPlugAction_Memory:
		err = p.addMemory(ctx)
	case *droverv1.HotPlugAction_Interface:
		err = p.setInterface(ctx, change.Interface.GetMac())
	case *droverv1.HotPlugAction_Disk:
		err = p.limitDisk(ctx, change.Disk.GetDisk())
	default:
		err = errors.New("this agent does not know the change; upgrade it")
	}
	if err != nil && p.hasChanged(ctx) {
		return fmt.Errorf("%w: %w", errHalfDone, err)
	} else if err != nil {
		return err
	}
	if g.beforeStep != nil {
		g.beforeStep(ctx, "plugged")
	}
	if err := g.remark(ctx, p.after); err != nil {
		return fmt.Errorf("%w: %w", errHalfDone, err)
	}
	return nil
}

// asPlugged returns an assignment with the hardware that the guest has once its hot-plug is done, if it has one.
func asPlugged(vm *nodev1.Assignment) *nodev1.Assignment {
	if vm.GetPlugged() != nil {
		vm = proto.CloneOf(vm)
		vm.Spec = vm.GetPlugged()
	}
	return vm
}

type plugger struct {
	guest
	devices hypervisor.Devices
	uid     string
	after   *nodev1.Assignment
}

// hasChanged reports whether the guest may have more than it had before the hot-plug.
func (p plugger) hasChanged(ctx context.Context) bool {
	live, err := p.hypervisor.XML(ctx, p.uid)
	if err != nil {
		return !errors.Is(err, hypervisor.ErrNoDomain)
	}
	has, err := domain.ReadDevices(live)
	had := p.vm.GetSpec()
	return err != nil || has.LargerThan(had) || len(has.MACs) > len(had.GetInterfaces())
}

// addVCPUs pins first, so that a new vCPU never runs on another guest's CPU. If the leader takes CPUs back after a failure, equip pins
// the guest again.
func (p plugger) addVCPUs(ctx context.Context) error {
	if err := errors.Join(p.host.CheckPinning(p.after), p.host.LimitMemory(ctx, p.after)); err != nil {
		return err
	}
	if err := p.host.Pin(ctx, p.after); err != nil {
		return err
	}
	return p.devices.SetVCPUs(ctx, p.uid, p.after.GetSpec().GetVcpus())
}

func (p plugger) addMemory(ctx context.Context) error {
	if err := p.host.LimitMemory(ctx, p.after); err != nil {
		return err
	}
	return p.plugMissing(ctx, func(live string) ([]string, error) { return domain.MissingModules(live, p.after.GetSpec()) })
}

// plugMissing plugs in the devices that the domain lacks. Each has an alias of its own, so if libvirt was still plugging one in for an
// agent that has died, it refuses the second.
func (p plugger) plugMissing(ctx context.Context, missing func(live string) ([]string, error)) error {
	look := func() ([]string, error) {
		live, err := p.hypervisor.XML(ctx, p.uid)
		if err != nil {
			return nil, err
		}
		return missing(live)
	}
	devices, err := look()
	for _, device := range devices {
		errPlug := p.devices.Plug(ctx, p.uid, device)
		if errPlug == nil {
			continue
		}
		if left, err := look(); err != nil || slices.Contains(left, device) {
			return domain.ExplainPlugError(errPlug)
		}
	}
	return err
}

// setInterface plugs a new interface in with its link down, and raises that once its port is in the right VLAN.
func (p plugger) setInterface(ctx context.Context, mac string) error {
	hasMAC := func(nic *droverv1.Interface) bool { return nic.GetMac() == mac }
	nics := p.after.GetSpec().GetInterfaces()
	nic, isNew := nics[slices.IndexFunc(nics, hasMAC)], !slices.ContainsFunc(p.vm.GetSpec().GetInterfaces(), hasMAC)
	if isNew {
		bridge, err := p.host.Bridge(nic.GetNetwork())
		if err == nil {
			err = p.plugMissing(ctx, func(live string) ([]string, error) { return domain.MissingInterface(live, nic, bridge) })
		}
		if err == nil {
			err = p.host.SetUpPorts(ctx, p.after)
		}
		if err != nil {
			return err
		}
	}
	live, err := p.hypervisor.XML(ctx, p.uid)
	if err != nil {
		return err
	}
	device, err := domain.InterfaceAs(live, nic, isNew)
	if err != nil {
		return err
	}
	return p.devices.Update(ctx, p.uid, device)
}

func (p plugger) limitDisk(ctx context.Context, volume string) error {
	for _, drive := range domain.Drives(p.after) {
		if drive.Disk != nil && storage.Name(drive.Disk) == volume {
			return p.devices.LimitDisk(ctx, p.uid, drive.Target, domain.LimitsOf(drive.Disk))
		}
	}
	return fmt.Errorf("it no longer has the disk %s", volume)
}

// remark brings the hardware and the pinning in a domain's mark up to date.
func (in Inspector) remark(ctx context.Context, vm *nodev1.Assignment) error {
	live, err := in.hypervisor.XML(ctx, vm.GetUid())
	if err != nil {
		return err
	}
	mark, err := domain.Remark(live, vm)
	if err != nil {
		return err
	}
	return in.hypervisor.Mark(ctx, vm.GetUid(), mark)
}
