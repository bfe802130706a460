package vms

import (
	"testing"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestALogIsFollowedWithoutRepeats(t *testing.T) {
	log := new(serialLog)
	for _, step := range []struct {
		what, host   string
		offset       uint64
		output, want string
	}{
		{"half a line is held back", "a", 0, "tick\ntick\nlog", "tick\ntick\n"},
		{"until the guest is quiet", "a", 0, "tick\ntick\nlog", "log"},
		{"it grows", "a", 0, "tick\ntick\nlogin\n", "in\n"},
		{"the window passes its end", "a", 100, "tick\ntick\n", "tick\ntick\n"},
		{"the window slides over equal lines", "a", 105, "tick\ntick\n", "tick\n"},
		{"the guest moves", "b", 0, "on b\n", "on b\n"},
		{"and comes back", "a", 105, "tick\ntick\nback\n", "back\n"},
		{"the log is rotated", "a", 0, "new\n", "new\n"},
		{"and again", "a", 0, "newer\n", "newer\n"},
	} {
		reading := &droverv1.ConsoleLogResponse{Host: step.host, Offset: step.offset, Output: []byte(step.output)}
		if got := log.advance(reading, false); got != step.want {
			t.Errorf("%s: got %q, want %q", step.what, got, step.want)
		}
	}
}
