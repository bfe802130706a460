package control

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func applyClass(d *txn.Draft, given *droverv1.PriorityClass) (warnings []string, err error) {
	if given.GetSpec().GetGlobalDefault() {
		if err := txn.CheckLevel(d.State(), version.Operations, "set globalDefault"); err != nil {
			return nil, err
		}
	}
	applySetting(d, given)
	if own := state.BuiltInClassFor(given.GetMetadata().GetName()); own != "" {
		warnings = append(warnings, fmt.Sprintf("Drover has this class of HyperShift's built in as %s, which ranks above it", own))
	}
	return warnings, nil
}

func checkClass(d *txn.Draft, given *droverv1.PriorityClass) validate.Violations {
	builtIn := state.Setting[*droverv1.PriorityClass](state.New(), given.GetMetadata().GetName())
	switch {
	case builtIn != nil && !proto.Equal(builtIn.GetSpec(), given.GetSpec()):
		return validate.Violations{{Field: "spec", Message: "this class is built in, and cannot be changed"}}
	case builtIn == nil && given.GetSpec().GetValue() > state.MaxPriority:
		return validate.Violations{{Field: "spec.value", Message: fmt.Sprint("must be at most ", state.MaxPriority)}}
	case given.GetSpec().GetGlobalDefault():
		return checkOnlyDefault(d, given.GetMetadata().GetName())
	default:
		return nil
	}
}

// checkOnlyDefault looks at the draft, so one request can move the default from one class to another.
func checkOnlyDefault(d *txn.Draft, own string) validate.Violations {
	names := d.Created(state.KindClass)
	for class := range state.All[*droverv1.PriorityClass](d.State()) {
		names = append(names, class.GetMetadata().GetName())
	}
	for _, name := range names {
		if other, _ := d.Find(state.KindClass, name).(*droverv1.PriorityClass); name != own && other.GetSpec().GetGlobalDefault() {
			return validate.Violations{{
				Field:   "spec.globalDefault",
				Message: fmt.Sprintf("the class %s is the default already, and only one can be; take globalDefault off that one", name),
			}}
		}
	}
	return nil
}
