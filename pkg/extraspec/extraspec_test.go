package extraspec_test

import (
	"testing"

	"github.com/drover-kvm/drover/pkg/extraspec"
)

func TestEachOperator(t *testing.T) {
	for _, c := range []struct{ spec, meets, fails string }{
		{"ssd", "ssd", "SSD"},
		{"fast disk", "fast disk", "fast"},
		{">=5", ">=5", "6"}, // an operator is a word of its own
		{"= 10", "12", "9.5"},
		{"== 10", "10.0", "11"},
		{"!= 10", "11", "ten"},
		{">= 9", "10", "8"},
		{"<= 9", "9", "10"},
		{"s== 10", "10", "10.0"},
		{"s!= a", "b", "a"},
		{"s< 9", "10", "9"},
		{"s<= b", "b", "c"},
		{"s> b", "c", "b"},
		{"s>= b", "b", "a"},
		{"<in> avx", "has avx2", "sse"},
		{"<all-in> aes avx", "avx2 aes", "aes"},
		{"<or> a <or> b", "b", "<or>"},
	} {
		test, err := extraspec.Parse(c.spec)
		if err != nil || !test(c.meets) || test(c.fails) {
			t.Errorf("%q should take %q and not %q; error: %v", c.spec, c.meets, c.fails, err)
		}
	}
	for _, spec := range []string{">= many", "<in>", "s=="} {
		if _, err := extraspec.Parse(spec); err == nil {
			t.Errorf("%q was accepted", spec)
		}
	}
}
