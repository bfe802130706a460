package watchdog

import (
	"google.golang.org/protobuf/types/known/durationpb"
)

// look finds out what a device is doing that this process does not have open.
func (k *Keeper) look() {
	switch running, err := k.config.Device.Running(); {
	case err != nil:
		k.report(unusable, err.Error())
	case running:
		k.report(inherited, "")
	default:
		k.report(disarmed, "")
	}
}

// follow takes the device one step towards what the latest lease asks for.
func (k *Keeper) follow() {
	needed, recorded := k.lease.GetNeeded() && !k.stopping, k.lease.GetRecorded()
	switch {
	case !k.open:
		k.look()
		// To open a device that is running may feed it, so that too needs a lease.
		if phase := k.status.GetPhase(); (phase == inherited || phase == disarmed && needed) && k.leased() {
			k.arm(needed)
		}
	case k.status.GetPhase() == armed:
		if !needed {
			k.report(disarmed, "")
		}
	case recorded.GetPhase() != armed && recorded.GetArming() == k.status.GetArming():
		k.stop()
	}
}

// arm opens the device. One that is not needed is opened only so that it can be stopped.
func (k *Keeper) arm(needed bool) {
	device, wasRunning := k.config.Device, k.status.GetPhase() == inherited
	if err := device.Open(); err != nil {
		k.report(unusable, err.Error())
		return
	}
	// A running device keeps its timeout, as the log may have that one.
	if !wasRunning {
		device.SetTimeout(k.config.Timeout)
	}
	k.open = true
	k.armings = max(k.armings+1, 1)
	k.report(disarmed, "")
	k.status.Arming = k.armings
	switch timeout, err := device.Timeout(); {
	case err != nil:
		k.report(unusable, err.Error())
	case needed:
		k.status.Phase, k.status.Timeout = armed, durationpb.New(timeout)
		k.config.Logger.Info("the watchdog is armed", "device", k.config.Name, "timeout", timeout)
	}
}

func (k *Keeper) stop() {
	if err := k.config.Device.Stop(); err != nil {
		k.config.Logger.Error("cannot stop the watchdog", "error", err)
		k.report(unusable, err.Error())
		return
	}
	k.open = false
	k.config.Logger.Info("the watchdog is disarmed")
}
