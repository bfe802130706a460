package host

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// qemuLog returns the file in which libvirt records a domain's starts and ends, and its QEMU's standard error.
func (l Logs) qemuLog(name string) string {
	return filepath.Join(string(l), filepath.Base(name+".log"))
}

// QEMULogSize returns the present size of a domain's log, to pass to QEMUError later.
func (l Logs) QEMULogSize(name string) int64 {
	if info, err := os.Stat(l.qemuLog(name)); err == nil {
		return info.Size()
	}
	return 0
}

var (
	// qemuLine matches a line of QEMU's, and captures what follows the program's name.
	qemuLine = regexp.MustCompile(`(?m)^(?:\S+Z )?qemu-[-\w]+: (.*)$`)
	// brokenStream matches what QEMU logs when the source has hung up. That is the effect of a failure, and not its cause.
	brokenStream = regexp.MustCompile(`Input/output error|-5\b|TLS|multifd|[Cc]hannel|[Cc]onnection|end-of-file`)
)

// QEMUError returns the first error that a domain's QEMU has logged after an offset, or "". It is only ever shown to people.
// When an incoming QEMU refuses a guest, the source sees just a broken connection, and the cause is found only here.
func (l Logs) QEMUError(name string, offset int64) string {
	tail, _ := ReadTail(l.qemuLog(name)) // an unreadable log counts as empty
	if grown := l.QEMULogSize(name) - offset; 0 <= grown && grown < int64(len(tail)) {
		tail = tail[int64(len(tail))-grown:]
	}
	for _, match := range qemuLine.FindAllSubmatch(tail, -1) {
		switch line := string(match[1]); {
		case strings.Contains(line, "warning: ") || strings.HasPrefix(line, "terminating on signal") || strings.HasPrefix(line, "info: "):
		case brokenStream.MatchString(line):
			return ""
		default:
			return "its QEMU said: " + line
		}
	}
	return ""
}

// Departure returns how a domain last ended if that was by a migration or a save, and otherwise nil.
// The log is all that libvirt keeps of a transient domain that ended while the agent was away.
func (l Logs) Departure(name string) *hypervisor.End {
	const ending = ": shutting down, reason="
	tail, _ := ReadTail(l.qemuLog(name)) // without the log, the leader's roll call still prevents a second copy
	log := string(tail)
	at := strings.LastIndex(log, ending)
	if at < 0 || at < strings.LastIndex(log, ": starting up libvirt") {
		return nil
	}
	reason, _, _ := strings.Cut(log[at+len(ending):], "\n")
	return map[string]*hypervisor.End{"migrated": &hypervisor.Left, "saved": &hypervisor.Saved}[reason]
}
