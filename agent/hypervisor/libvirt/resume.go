package libvirt

import (
	"bytes"
	"os"
	"path/filepath"

	virt "github.com/digitalocean/go-libvirt"
)

// A QEMU that receives a guest activates its drives only when the guest first runs. Before QEMU 10.0, migrating the guest again
// before then fails an assertion, and the guest is lost.
const migratesInactiveDrives = 10_000_000

// lastRun records the QEMU process in which a guest was last seen running. libvirt does not say whether a paused guest has ever
// run in its process.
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

// needsResume reports whether a paused guest has to run before it can migrate. It wrongly but safely reports true for a guest that
// migrated here, ran, and was paused before this agent started.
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
