package libvirt

import (
	"bytes"
	"os"
	"path/filepath"

	virt "github.com/digitalocean/go-libvirt"
)

// A QEMU that receives a guest activates its drives only when the guest first runs. Before this
// version, 10.0, it fails an assertion if it has to migrate the guest before then, and the guest is lost.
const migratesInactiveDrives = 10_000_000

// lastRun says in which QEMU process a guest was last seen to run. libvirt does not tell whether a paused guest has.
type lastRun struct {
	pid string
	// sent is set if that process has sent all of the guest since. QEMU refuses to do so twice in one pause.
	sent bool
}

func (l *Libvirt) noteRunning(domain virt.Domain) {
	l.lastRuns.Store(domain.UUID, lastRun{pid: l.pid(domain)})
}

func (l *Libvirt) noteSent(domain virt.Domain) {
	l.lastRuns.Store(domain.UUID, lastRun{pid: l.pid(domain), sent: true})
}

// needsResume reports whether a paused guest has to run before it can migrate. It errs towards true
// for a guest that migrated here, ran, and was paused before this agent started.
func (l *Libvirt) needsResume(c *connection, domain virt.Domain) bool {
	pid := l.pid(domain)
	stored, _ := l.lastRuns.Load(domain.UUID)
	if last, known := stored.(lastRun); known && last.pid == pid {
		return last.sent
	}
	arguments, err := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
	if pid != "" && err == nil && !bytes.Contains(arguments, []byte("\x00-incoming\x00")) {
		return false
	}
	version, err := c.ConnectGetVersion()
	return err != nil || version < migratesInactiveDrives
}
