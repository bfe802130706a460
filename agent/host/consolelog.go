package host

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
)

// tailSize is how much of the end of a log is read.
const tailSize = 256 << 10

// Logs is the directory in which libvirt keeps each domain's log, and the agent has each serial console recorded.
type Logs string

// Console returns the path of a VM's console log. It contains the UUID, so that a new VM never shows the output of
// a deleted one with the same name.
func (l Logs) Console(name, uid string) string {
	return filepath.Join(string(l), filepath.Base(name+"-serial-"+uid+".log"))
}

// LastConsole returns the path of the console log of a VM that does not run here.
func (l Logs) LastConsole(name, uid string, created time.Time) string {
	path := l.Console(name, uid)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	// The first release names a log after the VM alone.
	older := filepath.Join(string(l), filepath.Base(name)+"-serial.log")
	if info, err := os.Stat(older); err == nil && info.ModTime().After(created) {
		return older
	}
	return path
}

// RemoveOldConsoles removes the console logs of earlier VMs with the same name. The name must contain no wildcard.
func (l Logs) RemoveOldConsoles(name, uid string) {
	paths, _ := filepath.Glob(l.Console(name, "*")) // it fails only for a bad pattern
	for _, path := range paths {
		other := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), name+"-serial-"), ".log")
		if uuid.Validate(other) == nil && other != uid {
			_ = os.Remove(path) // a log that stays costs only space
		}
	}
}

// ReadTail returns the end of a log, and where in the log that begins.
func ReadTail(path string) (tail []byte, offset int64, _ error) {
	log, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = log.Close() }() // it was only read
	size, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, 0, err
	}
	offset = max(size-tailSize, 0)
	tail, err = io.ReadAll(io.NewSectionReader(log, offset, tailSize))
	return tail, offset, err
}
