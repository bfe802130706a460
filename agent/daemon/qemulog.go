package daemon

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// qemuLog is where libvirt records what a domain's QEMU writes to its standard error.
func (a *agent) qemuLog(name string) string {
	return filepath.Join(a.config.ConsoleDir, filepath.Base(name+".log"))
}

func (a *agent) qemuLogSize(name string) int64 {
	if info, err := os.Stat(a.qemuLog(name)); err == nil {
		return info.Size()
	}
	return 0
}

var (
	// qemuLine matches what QEMU says after its own name.
	qemuLine = regexp.MustCompile(`(?m)^(?:\S+Z )?qemu-[-\w]+: (.*)$`)
	// brokenStream matches what QEMU says when the source has hung up, which is no news to anyone.
	brokenStream = regexp.MustCompile(`Input/output error|-5\b|TLS|multifd|[Cc]hannel|[Cc]onnection|end-of-file`)
)

// qemuComplaint returns the first error that a QEMU has logged since an offset, or "". When an incoming QEMU
// refuses a guest, the source sees only a broken connection, and this is the cause.
func (a *agent) qemuComplaint(name string, offset int64) string {
	tail, _ := readTail(a.qemuLog(name)) // a log that cannot be read says nothing
	if grown := a.qemuLogSize(name) - offset; 0 <= grown && grown < int64(len(tail)) {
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
