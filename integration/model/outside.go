package model

import "github.com/drover-kvm/drover/agent/hypervisor"

// Image is a guest that has been taken off its host with its memory.
type Image struct{ domain domain }

// Save ends a guest as virsh save does or, with hypervisor.Left, as the source of virsh migrate does.
// It returns nil unless the guest runs and no migration has it.
func (h *Host) Save(uuid string, end hypervisor.End) (image *Image) {
	_ = h.command(uuid, func(d *domain) error { // an error leaves the image nil
		if !d.state.Paused && !d.state.PostCopy && d.job == nil {
			image = &Image{*d}
			h.remove(d, end)
		}
		return nil
	})
	return image
}

// Restore lets a guest go on, as virsh restore does.
func (h *Host) Restore(image *Image) error {
	_, err := call(h, func() (*domain, error) {
		d, err := h.add(image.domain.definition)
		if err == nil {
			d.mark, d.memory = image.domain.mark, image.domain.memory
			d.whole = true
			h.run(d)
		}
		return d, err
	})
	return err
}
