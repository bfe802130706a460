package host

import (
	"os"
	"testing"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

func logsWith(t *testing.T, content string) Logs {
	logs := Logs(t.TempDir())
	if err := os.WriteFile(logs.qemuLog("web"), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return logs
}

func TestALogSaysWhetherAGuestLivesOn(t *testing.T) {
	const start, end = "12:00: starting up libvirt version: 9.0.0\n", "12:01: shutting down, reason="
	for content, want := range map[string]*hypervisor.End{
		"":                                 nil,
		start + end + "migrated\n":         &hypervisor.Left,
		start + end + "saved\n":            &hypervisor.Saved,
		start + end + "crashed\n":          nil,
		start + end + "migrated\n" + start: nil,
	} {
		if got := logsWith(t, content).Departure("web"); got != want {
			t.Errorf("%q gives %v, want %v", content, got, want)
		}
	}
}

func TestOnlyTheCauseOfThisMigrationsFailureIsQuoted(t *testing.T) {
	const qemu = "2026-01-01T12:00:00Z qemu-system-x86_64: "
	const earlier = qemu + "an earlier failure\n"
	for added, want := range map[string]string{
		"": "",
		qemu + "error while loading state section id 2(ram)\n" + qemu + "load of migration failed: Input/output error\n": "",
		qemu + "TLS: the certificate has expired\n":                    "its QEMU said: TLS: the certificate has expired",
		qemu + "warning: harmless\n" + qemu + "Size mismatch\n":        "its QEMU said: Size mismatch",
		qemu + "load failed: Input/output error\n" + qemu + "effect\n": "",
	} {
		if got := logsWith(t, earlier+added).QEMUComplaint("web", int64(len(earlier))).String(); got != want {
			t.Errorf("%q gives %q, want %q", added, got, want)
		}
	}
}
