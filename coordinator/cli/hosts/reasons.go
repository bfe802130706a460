package hosts

import (
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// reasonWidth is the most of a reason that a table has.
	reasonWidth = 80
	clauseWidth = 116
)

// briefReason returns what fits a table's cell. The reason for a migration is one sentence, but that against one lists what each
// group of hosts lacks.
func briefReason(step *droverv1.Step) string {
	reason := step.GetReason()
	if len(reason) <= reasonWidth || step.GetAction() == droverv1.Action_ACTION_MIGRATE {
		return reason
	}
	head := reason[:max(strings.LastIndexByte(reason[:reasonWidth], ' '), 0)]
	head, _, _ = strings.Cut(head, " (")
	return strings.TrimRight(head, ",;:") + " ..."
}

// writeLongReasons gives in full the reasons that the table has cut short, each once, with a line for each clause.
func (a *app) writeLongReasons(steps []*droverv1.Step) {
	vms := map[string][]string{}
	var reasons []string
	for _, step := range steps {
		if reason := step.GetReason(); briefReason(step) != reason {
			if vms[reason] == nil {
				reasons = append(reasons, reason)
			}
			vms[reason] = append(vms[reason], step.GetVm())
		}
	}
	for _, reason := range reasons {
		a.Printf("")
		for _, line := range env.Wrap(strings.Fields(spelling.List(env.InOrder(vms[reason]), "and") + ":")) {
			a.Printf("%s", line)
		}
		for clause := range strings.Lines(strings.NewReplacer("; ", ";\n", "), ", "),\n").Replace(reason)) {
			for _, line := range env.WrapAt(clauseWidth, strings.Fields(clause)) {
				a.Printf("  %s", line)
			}
		}
	}
	if reasons != nil {
		a.Printf("")
	}
}
