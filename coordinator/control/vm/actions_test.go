package vm

import (
	"testing"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestTheLeaderKnowsEveryKindOfOperation(t *testing.T) {
	kinds := object.ActionKinds()
	for i := range kinds.Len() {
		action := new(droverv1.OperationAction)
		action.ProtoReflect().Mutable(kinds.Get(i))
		if name := kinds.Get(i).Name(); (operationKinds[name].timeout > 0) == IsWork(action) {
			t.Errorf("%s must either have an entry with a timeout in operationKinds, or be work on disks", name)
		}
	}
	for name := range operationKinds {
		if kinds.ByName(name) == nil {
			t.Errorf("OperationAction has no field %s", name)
		}
	}
}
