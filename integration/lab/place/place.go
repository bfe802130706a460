// Package place makes parts of one machine look like separate machines.
//
// A place is a set of anonymous namespaces held by one init process. Nothing names them, so they
// vanish with that process, and it exits when its parent does. A place sees the machine's files,
// except for the paths that its Spec replaces, and changes none of the machine's mounts.
package place

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const namespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC

// Spec says how a place differs from the machine. Its paths are absolute. They need not exist on the
// machine, but their parents must.
type Spec struct {
	Hostname string
	// Binds maps a path in the place to the directory of the machine that appears there.
	Binds map[string]string
	// Files exist only in the place.
	Files map[string]File
	// Hidden paths start out absent. What is made at one is lost when the place ends.
	Hidden []string
}

// File is the content of a file that exists only in a place.
type File struct {
	Content string
	Mode    fs.FileMode
}

// Place is a running place, as its parent sees it.
type Place struct {
	door     Door
	lifeline io.Closer
	ended    chan struct{}
}

// Start makes a place. The command must run Init, and Start takes over its standard input and output.
func Start(init *exec.Cmd, spec Spec) (*Place, error) {
	init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	// The pipe stays open for as long as this process and the place both live.
	lifeline, err := init.StdinPipe()
	if err != nil {
		return nil, err
	}
	answer, err := init.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := init.Start(); errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("make namespaces: %w; in a container, the lab needs --privileged", err)
	} else if err != nil {
		return nil, fmt.Errorf("make namespaces: %w", err)
	}
	err = handshake(lifeline, answer, spec)

	p := &Place{door: Door(init.Process.Pid), lifeline: lifeline, ended: make(chan struct{})}
	go func() {
		// Init's output closes when it exits. Wait can take much longer: the kernel holds init back
		// until everyone who started a command through the door has waited for that command.
		_, _ = io.Copy(io.Discard, answer)
		close(p.ended)
		_ = init.Wait()
	}()
	if err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

// outcome is init's answer to a Spec.
type outcome struct{ Failure string }

func handshake(to io.Writer, from io.Reader, spec Spec) error {
	if err := json.NewEncoder(to).Encode(spec); err != nil {
		return fmt.Errorf("instruct init: %w", err)
	}
	var o outcome
	if err := json.NewDecoder(from).Decode(&o); err != nil {
		return fmt.Errorf("init did not answer: %w", err)
	}
	if o.Failure != "" {
		return errors.New(o.Failure)
	}
	return nil
}

// Door is the way into p.
func (p *Place) Door() Door { return p.door }

// Ended is closed once every process in p has been killed, and those that init adopted are gone.
func (p *Place) Ended() <-chan struct{} { return p.ended }

// Kill has init send SIGKILL to every process in p. It does not wait.
func (p *Place) Kill() {
	_ = p.lifeline.Close() // It fails only if init is gone already.
}
