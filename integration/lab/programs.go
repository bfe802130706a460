package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// replaceable has the name of the program of each kind of daemon that Upgrade can replace.
var replaceable = map[kind]string{agentKind: agentProgram, coordinatorKind: coordinatorProgram}

// Upgrade stops an agent or a coordinator with SIGTERM, as a package does, and starts it from the directory
// programs, or from the lab's own if that is "". A daemon that is down is only started. Upgrade returns
// when Revive would. The daemon keeps that program from then on, even if it fails to start.
//
// For the agent of a machine, the directory holds packages, and apt installs them.
func (l *Lab) Upgrade(ctx context.Context, t Target, programs string) error {
	if replaceable[t.kind] == "" {
		return usagef("cannot upgrade %s; name agent/HOST or coordinator/NAME", t)
	}
	if err := l.check(t); err != nil {
		return err
	}
	return l.runnerOf(t.name).upgrade(ctx, t, programs)
}

// preparePrograms has every agent and coordinator start from the directory programs.
func (l *Lab) preparePrograms(programs string) error {
	if err := os.Mkdir(l.dir.path(programsDir), 0o755); err != nil {
		return err
	}
	for _, t := range l.daemons() {
		if replaceable[t.kind] == "" {
			continue
		}
		if err := l.chooseProgram(t, programs); err != nil {
			return err
		}
	}
	return nil
}

// chooseProgram sets what a daemon runs from its next start. The choice is a link in the lab's
// directory, so that it also holds when another process revives the daemon.
func (l *Lab) chooseProgram(t Target, programs string) error {
	link := l.dir.path(programsDir, t.logName())
	if programs == "" {
		return os.RemoveAll(link)
	}
	path, err := filepath.Abs(filepath.Join(programs, replaceable[t.kind]))
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(path); err != nil {
		return fmt.Errorf("%s has no program %s; make releases puts each release's in bin/releases/COMMIT", programs, replaceable[t.kind])
	}
	return renameio.Symlink(path, link)
}

// program returns the path of what a daemon runs.
func (l *Lab) program(t Target) (string, error) {
	chosen, err := os.Readlink(l.dir.path(programsDir, t.logName()))
	if !errors.Is(err, fs.ErrNotExist) {
		return chosen, err
	}
	return map[kind]string{
		agentKind:       l.plan.Agent,
		libvirtdKind:    l.plan.Libvirtd,
		coordinatorKind: filepath.Join(l.plan.BinDir, coordinatorProgram),
		fleetKind:       filepath.Join(l.plan.BinDir, labProgram),
	}[t.kind], nil
}
