package supervisor

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"

	"github.com/drover-kvm/drover/integration/lab/place"
)

// Site is a place on the lab's network.
type Site struct {
	Name    string
	Address netip.Prefix
	// HasTap gives its bridge one more port, the device Tap, for a daemon to open.
	HasTap bool
	Spec   place.Spec
}

// site is a Site that runs.
type site struct {
	address netip.Prefix
	hasTap  bool
	// place is nil for bare daemons.
	place   *place.Place
	daemons map[string]*process
}

func (s *site) kill() {
	if s.place != nil {
		s.place.Kill()
		return
	}
	for _, daemon := range s.daemons {
		_ = daemon.cmd.Process.Kill() // it fails only for one that has ended
	}
}

// wait returns once a site that was killed is empty.
func (s *site) wait() {
	if s.place != nil {
		<-s.place.Ended()
	}
	for _, daemon := range s.daemons {
		<-daemon.ended
	}
}

func (s *service) Boot(wanted Site, _ *none) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sites[wanted.Name] != nil {
		return fmt.Errorf("%s is running already", wanted.Name)
	}
	init := exec.Command("/proc/self/exe", s.config.InitArguments...)
	init.Args[0] = os.Args[0]
	init.Stderr = os.Stderr
	init.ExtraFiles = []*os.File{s.lock}
	p, err := place.Start(init, wanted.Spec)
	if err != nil {
		return fmt.Errorf("start %s: %w", wanted.Name, err)
	}
	started := &site{address: wanted.Address, hasTap: wanted.HasTap, place: p, daemons: map[string]*process{}}
	s.sites[wanted.Name] = started
	if err := s.plug(started); err != nil {
		return errors.Join(fmt.Errorf("connect %s: %w", wanted.Name, err), s.halt(wanted.Name))
	}
	s.config.Log.Info("started a place", "place", wanted.Name, "address", wanted.Address, "pid", p.Door())
	return nil
}

func (s *service) Halt(name string, _ *none) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.halt(name)
}

func (s *service) halt(name string) error {
	site, err := s.site(name)
	if err != nil {
		return err
	}
	site.kill()
	site.wait()
	delete(s.sites, name)
	s.config.Log.Info("killed a place", "place", name)
	return s.unplug(site)
}

func (s *service) Door(name string, door *place.Door) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	site, err := s.site(name)
	if err == nil {
		*door = site.place.Door()
	}
	return err
}

func (s *service) site(name string) (*site, error) {
	if site := s.sites[name]; site != nil {
		return site, nil
	}
	return nil, fmt.Errorf("%s is down; revive it first", name)
}
