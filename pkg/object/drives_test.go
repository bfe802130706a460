package object

import "testing"

func TestTargetsAreCountedAsLibvirtDoes(t *testing.T) {
	for index, target := range map[int]string{0: "vda", 25: "vdz", 26: "vdaa", 52: "vdba", 702: "vdaaa"} {
		if targetAt("vd", index) != target || TargetIndex(target) != index {
			t.Errorf("%d gives %s, and %s gives %d", index, targetAt("vd", index), target, TargetIndex(target))
		}
	}
}
