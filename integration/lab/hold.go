package lab

import (
	"errors"
	"os"
	"path/filepath"
)

// hooksDir names two directories: the one in BinDir with the agent that has hooks, and each host's own for its holds.
const hooksDir = "hooks"

// Hold stops an agent before a step of any hand-over, in a lab with Options.Hooks.
type Hold struct{ path string }

// Hold makes a host's agent stop at a point. The point is a handover.Action, or the name of a stage that is about to be recorded.
func (l *Lab) Hold(host, point string) (Hold, error) {
	path := l.dir.host(host, hooksDir, point)
	return Hold{path}, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644))
}

// Reached reports whether the agent has come to the point.
func (h Hold) Reached() bool {
	info, err := os.Stat(h.path)
	return err == nil && info.Size() > 0
}

// Release lets it go on.
func (h Hold) Release() error { return os.RemoveAll(h.path) }
