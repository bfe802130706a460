package supervisor

import (
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// DaemonID names a daemon within its place.
type DaemonID struct{ Place, Name string }

// Daemon is a program that runs in a place.
type Daemon struct {
	ID DaemonID
	// Bare runs it on the machine itself, which takes no privilege. Its place is then only a name.
	Bare    bool
	Command []string
	Env     []string
	// Log is the file that its output is appended to.
	Log string
}

// State is how a daemon is doing. The zero State is that of one which is not running.
type State struct {
	Running bool
	PID     int
	// Exit says how it ended, if it was not told to.
	Exit string
}

type process struct {
	cmd    *exec.Cmd
	ended  chan struct{}
	killed bool
}

func (p *process) state() State {
	if p == nil || p.killed {
		return State{}
	}
	select {
	case <-p.ended:
		return State{Exit: p.cmd.ProcessState.String()}
	default:
		return State{Running: true, PID: p.cmd.Process.Pid}
	}
}

func (s *service) Spawn(d Daemon, _ *none) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.Bare && s.sites[d.ID.Place] == nil {
		s.sites[d.ID.Place] = &site{daemons: map[string]*process{}}
	}
	site, err := s.site(d.ID.Place)
	if err != nil {
		return err
	}
	if site.daemons[d.ID.Name].state().Running {
		return fmt.Errorf("%s is running already on %s", d.ID.Name, d.ID.Place)
	}
	output, err := os.OpenFile(d.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	cmd := exec.Command(d.Command[0], d.Command[1:]...)
	cmd.Env = d.Env
	cmd.Stdout = output
	cmd.Stderr = output
	if d.Bare {
		cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{s.lock}, &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
		err = cmd.Start()
	} else {
		err = site.place.Door().Start(cmd)
	}
	if err != nil {
		return fmt.Errorf("start %s on %s: %w", d.ID.Name, d.ID.Place, err)
	}

	p := &process{cmd: cmd, ended: make(chan struct{})}
	site.daemons[d.ID.Name] = p
	log := s.config.Log.With("place", d.ID.Place, "daemon", d.ID.Name, "pid", cmd.Process.Pid)
	log.Info("started a daemon")
	go func() {
		log.Info("a daemon ended", "error", cmd.Wait())
		close(p.ended)
	}()
	return nil
}

func (s *service) Kill(id DaemonID, _ *none) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.signal(id, unix.SIGKILL)
	if err != nil {
		return err
	}
	<-p.ended
	p.killed = true
	return nil
}

func (s *service) Terminate(id DaemonID, _ *none) error {
	s.mu.Lock()
	p, err := s.signal(id, unix.SIGTERM)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	// A daemon may take as long as it likes, and meanwhile the lab must still obey a kill or a stop.
	<-p.ended
	s.mu.Lock()
	defer s.mu.Unlock()
	p.killed = true
	return nil
}

// signal sends a signal to a running daemon. The caller holds the lock.
func (s *service) signal(id DaemonID, signal os.Signal) (*process, error) {
	site, err := s.site(id.Place)
	if err != nil {
		return nil, err
	}
	p := site.daemons[id.Name]
	if !p.state().Running {
		return nil, fmt.Errorf("%s is not running on %s", id.Name, id.Place)
	}
	return p, p.cmd.Process.Signal(signal)
}

func (s *service) Status(_ none, status *map[DaemonID]State) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for place, site := range s.sites {
		for name, p := range site.daemons {
			(*status)[DaemonID{place, name}] = p.state()
		}
	}
	return nil
}
