package rolling

import (
	"fmt"
	"maps"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A host has these labels until its maintenance is over. The first release's CLI reads and writes the same ones.
const (
	stageLabel = state.MaintenanceLabel
	// keepCordonLabel marks a host that was cordoned before, and so stays cordoned.
	keepCordonLabel = "drover.io/maintenance-keep-cordon"
	maxHostsLabel   = "drover.io/maintenance-max-hosts"
)

// hostsPerStep keeps a change of labels well within the size of one log entry.
const hostsPerStep = 16

// stage is a value of stageLabel. It is empty for a host that is not in maintenance.
type stage string

const (
	stageDue      stage = "due"
	stageDown     stage = "down"
	stageServiced stage = "serviced"
)

func labelOf(h *state.Host, key string) (string, bool) {
	if h == nil {
		return "", false
	}
	return h.Label(key)
}

func stageOf(h *state.Host) stage {
	value, _ := labelOf(h, stageLabel)
	return stage(value)
}

// labelledDown reports whether some run has taken a host down and has not finished it.
func labelledDown(h *state.Host) bool { return stageOf(h) == stageDown || stageOf(h) == stageServiced }

func cordoned(h *state.Host) bool { return h != nil && h.Object.GetSpec().GetUnschedulable() }

// keepsCordon reports whether a host was cordoned by something other than its maintenance.
func keepsCordon(h *state.Host) bool {
	_, marked := labelOf(h, keepCordonLabel)
	return marked || cordoned(h) && !labelledDown(h)
}

// setStage adds a host to the step's change of labels. A host that needs other labels than those already in the
// step, or that does not fit, is left for a later step.
func (d *decision) setStage(h *state.Host, to stage) {
	labels := map[string]string{stageLabel: string(to), maxHostsLabel: fmt.Sprint(d.spec.GetMaxHosts())}
	if keepsCordon(h) {
		labels[keepCordonLabel] = "true"
	}
	if d.Label == nil {
		d.Label = &droverv1.LabelRequest{Set: labels}
	}
	if maps.Equal(d.Label.GetSet(), labels) && len(d.Label.GetHosts()) < hostsPerStep {
		d.Label.Hosts = append(d.Label.Hosts, h.Name)
	}
}

func (d *decision) removeLabels(host string) {
	d.Label = &droverv1.LabelRequest{Hosts: []string{host}, Remove: []string{stageLabel, keepCordonLabel, maxHostsLabel}}
}

// labelDueHosts marks the run's hosts as due. A host that an earlier run left down stays down.
func (d *decision) labelDueHosts() {
	for _, name := range d.status.GetDue() {
		switch h := d.state.Host(name); {
		case h != nil && stageOf(h) == "":
			d.setStage(h, stageDue)
		case stageOf(h) == stageServiced && d.spec.GetRestart():
			d.setStage(h, stageDown)
		}
	}
	d.status.Labelled = d.Label == nil
}
