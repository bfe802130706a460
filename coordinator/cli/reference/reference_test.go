package reference_test

import (
	"testing"

	"github.com/drover-kvm/drover/coordinator/cli/reference"
	"github.com/drover-kvm/drover/pkg/object"
)

func TestEveryFieldOfEveryKindIsDescribed(t *testing.T) {
	var check func(path string, field reference.Field)
	check = func(path string, field reference.Field) {
		if field.Description == "" {
			t.Errorf("%s has no description", path)
		}
		for _, inner := range field.Fields {
			check(path+"."+inner.Name, inner)
		}
	}
	for _, kind := range object.Kinds() {
		page, err := reference.Describe(t.Context(), kind, nil, true)
		if err != nil || len(page.Fields) < 2 {
			t.Fatalf("%s: got %+v, %v; want its metadata and spec", kind, page, err)
		}
		check(page.Kind, page.Field)
	}
}
