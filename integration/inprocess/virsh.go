package inprocess

import (
	"os"
	"path/filepath"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/integration/model"
)

// This file has what happens to a guest behind Drover's back. Each method reports whether it could be done.

// current returns the copy that ran last, and its host. The host is nil if that copy is gone.
func (v *VM) current() (*Host, model.Copy) {
	var last boot
	v.cluster.safety.update(v.Name, func(g *guest) { last = g.boot })
	for _, c := range v.Copies() {
		if c.Memory == last.memory && c.Memory.Boot != 0 && !c.Incoming {
			return v.cluster.Host(c.Host), c
		}
	}
	return nil, model.Copy{}
}

// Holder returns the host that has the guest's latest memory, whether or not the guest runs, or nil.
func (v *VM) Holder() *Host {
	h, _ := v.current()
	return h
}

// VirshSuspend pauses a guest that runs.
func (v *VM) VirshSuspend() bool {
	h, c := v.current()
	if !c.Running || h.libvirt.Pause(v.cluster.Context(), c.UUID) != nil {
		return false
	}
	v.cluster.safety.update(v.Name, func(g *guest) { g.byVirsh = true })
	return true
}

// VirshResume resumes a guest that was paused on purpose, and that no migration has a second copy of.
func (v *VM) VirshResume() bool {
	h, c := v.current()
	if !c.Held || len(v.Copies()) > 1 {
		return false
	}
	v.cluster.safety.update(v.Name, func(g *guest) { g.resumes++ })
	return h.libvirt.Resume(v.cluster.Context(), c.UUID) == nil
}

// VirshSave takes a guest that runs off its host. It returns nil if it cannot.
func (v *VM) VirshSave() *model.Image { return v.takeOff(hypervisor.Saved) }

// VirshRestore lets a saved guest run on, on a host.
func (v *VM) VirshRestore(image *model.Image, on *Host) bool {
	v.cluster.Tell("virsh restores %s on %s", v, on)
	return on.libvirt.Restore(image) == nil
}

// VirshMigrate moves a guest that runs to another host.
func (v *VM) VirshMigrate(to *Host) bool {
	to.mu.Lock() // so that the host cannot fail half way
	defer to.mu.Unlock()
	if to.libvirtDown || v.RunsOn() == to || len(v.Copies()) > 1 {
		return false
	}
	image := v.takeOff(hypervisor.Left)
	return image != nil && v.VirshRestore(image, to)
}

func (v *VM) takeOff(end hypervisor.End) (image *model.Image) {
	if h, c := v.current(); h != nil {
		v.cluster.safety.outside(v.Name, func() { image = h.libvirt.Save(c.UUID, end) })
	}
	return image
}

// RelyOnImageLock makes a second boot fail for as long as the guest's present copy exists, as QEMU's lock on a shared
// disk does. The lock is left out by default, so that it hides no mistake of Drover's.
func (v *VM) RelyOnImageLock() {
	if h, _ := v.current(); h != nil {
		v.cluster.safety.update(v.Name, func(g *guest) { g.locked = true })
	}
}

// KillQEMU ends the guest's QEMU on a host.
func (v *VM) KillQEMU(on *Host) {
	v.cluster.Tell("the QEMU of %s on %s is killed", v, on)
	for _, c := range v.Copies() {
		v.cluster.safety.fault(on.Name, func() { on.libvirt.Kill(c.UUID) })
	}
}

// SetHung makes the guest's QEMU stop answering, or answer again.
func (v *VM) SetHung(hung bool) {
	for _, c := range v.Copies() {
		if !hung || !c.Incoming {
			v.cluster.Host(c.Host).libvirt.SetHung(c.UUID, hung)
		}
	}
}

// SetBusy makes the guest write to its memory as fast as a migration copies it.
func (v *VM) SetBusy(busy bool) {
	for _, c := range v.Copies() {
		v.cluster.Host(c.Host).libvirt.SetBusy(c.UUID, busy)
	}
}

// logDomain keeps the last line of libvirt's log of a domain. From that, an agent learns how a guest ended while it was away.
func (h *Host) logDomain(change model.Change) {
	var line string
	switch {
	case change.Kind == model.Made:
		line = "starting up libvirt"
	case change.Kind != model.Ended:
		return
	case change.End == hypervisor.Left:
		line = "shutting down, reason=migrated"
	case change.End == hypervisor.Saved:
		line = "shutting down, reason=saved"
	default:
		line = "shutting down, reason=destroyed"
	}
	if err := os.WriteFile(filepath.Join(h.logDir, change.Copy.Name+".log"), []byte("time: "+line+"\n"), 0o644); err != nil {
		h.cluster.Error(err)
	}
}
