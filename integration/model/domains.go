package model

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Facts implements hypervisor.Hypervisor.
func (h *Host) Facts(context.Context) (*hypervisor.Facts, error) {
	return call(h, func() (*hypervisor.Facts, error) { return h.facts, nil })
}

func (d *domain) marked() bool {
	return strings.Contains(d.mark, hypervisor.MarkNamespace) && strings.Contains(d.mark, d.uuid)
}

// Foreign implements hypervisor.Hypervisor.
func (h *Host) Foreign(context.Context) ([]hypervisor.ForeignDomain, error) {
	return call(h, func() (found []hypervisor.ForeignDomain, _ error) {
		for _, d := range h.domains {
			if !d.marked() {
				found = append(found, hypervisor.ForeignDomain{Name: d.name, UUID: d.uuid, Running: true})
			}
		}
		return found, nil
	})
}

// Marked implements hypervisor.Hypervisor.
func (h *Host) Marked(context.Context) ([]hypervisor.MarkedDomain, error) {
	return call(h, func() (found []hypervisor.MarkedDomain, _ error) {
		for _, d := range h.domains {
			listed := hypervisor.MarkedDomain{Name: d.name, UUID: d.uuid, State: droverv1.StrayState_STRAY_STATE_ACTIVE}
			listed.Rehearsal = hypervisor.RehearsalIn(d.mark)
			if d.state.PostCopy || d.state.Paused && !d.state.Held {
				listed.State = droverv1.StrayState_STRAY_STATE_IN_TRANSIT
			}
			if d.marked() {
				found = append(found, listed)
			}
		}
		slices.SortFunc(found, func(a, b hypervisor.MarkedDomain) int { return cmp.Compare(a.UUID, b.UUID) })
		return found, nil
	})
}

// Definition implements hypervisor.Hypervisor.
func (h *Host) Definition(ctx context.Context, uuid string) (string, error) { return h.XML(ctx, uuid) }

// Details implements hypervisor.Hypervisor.
func (h *Host) Details(_ context.Context, uuid string) (hypervisor.Details, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.Details, error) { return hypervisor.Details{XML: d.definition}, nil })
}

// DisksFull implements hypervisor.Hypervisor. The model's disks never fill.
func (h *Host) DisksFull(_ context.Context, uuid string) (bool, error) {
	return ask(h, uuid, func(*domain) (bool, error) { return false, nil })
}

// Pause implements hypervisor.Hypervisor.
func (h *Host) Pause(_ context.Context, uuid string) error {
	return h.command(uuid, func(d *domain) error {
		if d.incoming || d.job != nil || d.state.PostCopy {
			return errMigrating
		}
		d.state.Paused, d.state.Held = true, true
		h.observe(Change{Kind: Paused}, d)
		h.tell(hypervisor.Event{UUID: d.uuid})
		return nil
	})
}

// Create implements hypervisor.Hypervisor.
func (h *Host) Create(_ context.Context, definition string) error {
	definition, err := withLiveCPU(definition, h.facts)
	if err != nil {
		return err
	}
	_, err = call(h, func() (*domain, error) {
		d, err := h.add(definition)
		if err == nil {
			h.fleet.boots++
			d.memory = Memory{Boot: h.fleet.boots}
			d.whole, d.state.Held = true, true
		}
		return d, err
	})
	return err
}

// State implements hypervisor.Hypervisor.
func (h *Host) State(_ context.Context, uuid string) (hypervisor.State, error) {
	return ask(h, uuid, func(d *domain) (hypervisor.State, error) { return d.describeState(), nil })
}

func (d *domain) describeState() hypervisor.State {
	state := d.state
	if state.Held {
		state.Condition = droverv1.ConditionType_CONDITION_TYPE_PAUSED
	} else if state.Paused {
		state.Condition = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT
	}
	return state
}

// XML implements hypervisor.Hypervisor.
func (h *Host) XML(_ context.Context, uuid string) (string, error) {
	return ask(h, uuid, func(d *domain) (string, error) { return d.definition, nil })
}

// Mark implements hypervisor.Hypervisor.
func (h *Host) Mark(_ context.Context, uuid, mark string) error {
	return h.act(uuid, func(d *domain) error {
		if d.mark == "" {
			d.definition = strings.Replace(d.definition, "</uuid>", "</uuid><metadata>"+mark+"</metadata>", 1)
		} else {
			d.definition = strings.Replace(d.definition, d.mark, mark, 1)
		}
		d.mark = mark
		return nil
	})
}

// Resume implements hypervisor.Hypervisor.
func (h *Host) Resume(_ context.Context, uuid string) error {
	return h.command(uuid, func(d *domain) error {
		if d.state.Paused && (d.incoming || d.state.PostCopy || d.job != nil) {
			return errMigrating
		}
		h.run(d)
		return nil
	})
}

// Shutdown implements hypervisor.Hypervisor. The guest obeys at once.
func (h *Host) Shutdown(_ context.Context, uuid string) error {
	return h.command(uuid, func(d *domain) error {
		if !d.state.Paused {
			h.remove(d, hypervisor.End{ShutDown: true, Cause: "the guest shut down"})
		}
		return nil
	})
}

// Destroy implements hypervisor.Hypervisor.
func (h *Host) Destroy(_ context.Context, uuid string) error {
	return h.act(uuid, func(d *domain) error {
		h.remove(d, hypervisor.End{Cause: "the domain was destroyed through libvirt"})
		return nil
	})
}

// LimitMemory implements hypervisor.Hypervisor.
func (h *Host) LimitMemory(_ context.Context, uuid string, _ int64) error {
	return h.act(uuid, func(*domain) error { return nil })
}

// Reboot implements hypervisor.Hypervisor.
func (h *Host) Reboot(_ context.Context, uuid string, _ bool) error {
	return h.command(uuid, func(d *domain) error {
		h.observe(Change{Kind: Rebooted}, d)
		h.tell(hypervisor.Event{UUID: uuid, Rebooted: true})
		return nil
	})
}

// DirtyRate implements hypervisor.Hypervisor.
func (h *Host) DirtyRate(_ context.Context, uuid string) (uint64, error) {
	return ask(h, uuid, func(*domain) (uint64, error) { return 0, nil })
}

// Console implements hypervisor.Hypervisor by refusing, as do the methods below.
func (*Host) Console(context.Context, string, bool, io.Reader, io.Writer) error {
	return errUnsupported
}

// DiskSize implements hypervisor.Hypervisor.
func (*Host) DiskSize(context.Context, string, string) (uint64, error) { return 0, errUnsupported }

// Examine implements hypervisor.Hypervisor.
func (*Host) Examine(context.Context, string) (*hypervisor.Examined, error) {
	return nil, errUnsupported
}

// Claim implements hypervisor.Hypervisor.
func (*Host) Claim(context.Context, string, string, func(string) error) error { return errUnsupported }

// Disown implements hypervisor.Hypervisor.
func (*Host) Disown(context.Context, string, string, bool) error { return errUnsupported }

// Wake implements hypervisor.Hypervisor.
func (*Host) Wake(context.Context, string) error { return errUnsupported }

// Undefine implements hypervisor.Hypervisor.
func (*Host) Undefine(context.Context, string, func(string) error) error { return errUnsupported }
