package libvirt

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// checkNotLost returns an error if a domain that libvirt does not know still has a QEMU. A libvirtd that dies as a block job ends
// can leave a status file that the next cannot read, and that one then leaves the QEMU running and forgets it.
func (l *Libvirt) checkNotLost(id string) error {
	files, _ := filepath.Glob(filepath.Join(l.statusDir(), "*.pid")) // the pattern is sound
	for _, file := range files {
		text, _ := os.ReadFile(file) // one that has just gone has no QEMU
		pid := strings.TrimSpace(string(text))
		arguments, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
		if pid != "" && bytes.Contains(arguments, []byte("\x00-uuid\x00"+id+"\x00")) {
			return fmt.Errorf("%w, process %s; shut the guest down from inside, or end that process", hypervisor.ErrLost, pid)
		}
	}
	return nil
}
