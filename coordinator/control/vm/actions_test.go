package vm

import (
	"testing"

	"github.com/drover-kvm/drover/pkg/object"
)

func TestTheLeaderKnowsEveryKindOfOperation(t *testing.T) {
	kinds := object.ActionKinds()
	for i := range kinds.Len() {
		if name := kinds.Get(i).Name(); operationKinds[name].timeout <= 0 {
			t.Errorf("operationKinds has no entry with a timeout for %s", name)
		}
	}
	for name := range operationKinds {
		if kinds.ByName(name) == nil {
			t.Errorf("OperationAction has no field %s", name)
		}
	}
}
