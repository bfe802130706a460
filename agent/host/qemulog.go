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

// QEMULogSize returns the present size of a domain's log, to pass to QEMUComplaint later.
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
	// inMemory matches a line that says only where loading stopped. The cause comes before it, or else after.
	inMemory = regexp.MustCompile(`^error while loading state (section id \d+\(ram\)|for instance \w+ of device 'ram')$`)
	// badCertificate matches what it logs when it does not accept the source.
	badCertificate = regexp.MustCompile(`[Cc]ertificate`)
)

// Complaint is an error that a QEMU has logged. When an incoming QEMU refuses a guest, the source sees just a broken connection,
// and the cause is found only here.
type Complaint struct {
	About Subject
	line  string
}

// Subject is what a complaint seems to be about. It is guessed from QEMU's words, so it may decide what people are told and whom a
// failed rehearsal is blamed on, but never what happens to a guest.
type Subject int

// The subjects.
const (
	// Nothing means that QEMU has logged no cause of its own.
	Nothing Subject = iota
	TheHandshake
	TheGuest
)

func (c Complaint) String() string {
	if c.About == Nothing {
		return ""
	}
	return "its QEMU said: " + c.line
}

// QEMUComplaint returns the first error that a domain's QEMU has logged after an offset.
func (l Logs) QEMUComplaint(name string, offset int64) Complaint {
	tail, _, _ := ReadTail(l.qemuLog(name)) // an unreadable log counts as empty
	if grown := l.QEMULogSize(name) - offset; 0 <= grown && grown < int64(len(tail)) {
		tail = tail[int64(len(tail))-grown:]
	}
	for _, match := range qemuLine.FindAllSubmatch(tail, -1) {
		switch line := string(match[1]); {
		case strings.Contains(line, "warning: ") || strings.HasPrefix(line, "terminating on signal") || strings.HasPrefix(line, "info: "):
		case inMemory.MatchString(line):
		case badCertificate.MatchString(line):
			return Complaint{TheHandshake, line}
		case brokenStream.MatchString(line):
			return Complaint{}
		default:
			return Complaint{TheGuest, line}
		}
	}
	return Complaint{}
}

// Remove deletes the logs of a domain that will never exist again.
func (l Logs) Remove(name, uid string) {
	_, _ = os.Remove(l.qemuLog(name)), os.Remove(l.Console(name, uid)) // a log that stays costs only space
}

// Departure returns how a domain last ended if that was by a migration or a save, and otherwise nil.
// The log is all that libvirt keeps of a transient domain that ended while the agent was away.
func (l Logs) Departure(name string) *hypervisor.End {
	const ending = ": shutting down, reason="
	tail, _, _ := ReadTail(l.qemuLog(name)) // without the log, the leader's roll call still prevents a second copy
	log := string(tail)
	at := strings.LastIndex(log, ending)
	if at < 0 || at < strings.LastIndex(log, ": starting up libvirt") {
		return nil
	}
	reason, _, _ := strings.Cut(log[at+len(ending):], "\n")
	return map[string]*hypervisor.End{"migrated": &hypervisor.Left, "saved": &hypervisor.Saved}[reason]
}
