package lab

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const tailLines = 20

// LogTails returns the last lines of every log of the lab, QEMU's included, each under a heading.
func (l *Lab) LogTails(lines int) string {
	var tails strings.Builder
	for _, pattern := range []string{logsDir + "/*.log", hostsDir + "/*/" + libvirtLogDir + "/qemu/*.log"} {
		logs, _ := fs.Glob(os.DirFS(l.Dir()), pattern) // It fails only for a malformed pattern.
		for _, log := range logs {
			tails.WriteString(tailOf(l.dir.path(log), lines))
		}
	}
	return tails.String()
}

// tail returns the end of one log, in a form that can follow an error's message.
func (l *Lab) tail(name string) string { return tailOf(l.dir.log(name), tailLines) }

func tailOf(path string, count int) string {
	text, err := os.ReadFile(path)
	if err != nil || len(text) == 0 {
		return ""
	}
	lines := slices.Collect(strings.Lines(strings.TrimRight(string(text), "\n")))
	return fmt.Sprintf("\n--- %s ends:\n%s", path, strings.Join(lines[max(0, len(lines)-count):], ""))
}
