// Package supervisor is the process that owns everything in a lab: its places, the network between
// them, the daemons in them and the ports that lead in from the machine's loopback.
//
// It knows nothing of libvirt or Drover, and restarts nothing by itself. However it ends, even by
// SIGKILL, all that it started ends too.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

// The files that Launch hands to Run, after standard input, output and error.
const (
	listenerFD = 3 + iota
	lockFD
)

// Launch starts a supervisor that listens in dir. The command must call Run.
//
// The supervisor and its places keep lock open, so a flock on it lasts until all of them are gone.
func Launch(cmd *exec.Cmd, dir string, lock *os.File) (*Lifeline, error) {
	listener, err := listen(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{listener, lock}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the lab's supervisor: %w", err)
	}
	go func() { _ = cmd.Wait() }() // This keeps the pipe open. The log says how the supervisor ended.
	return &Lifeline{pipe}, nil
}

// Lifeline ends a supervisor when the process that launched it dies.
type Lifeline struct{ pipe io.Writer }

// Release lets the supervisor outlive this process.
func (l *Lifeline) Release() error {
	if _, err := l.pipe.Write([]byte{0}); err != nil {
		return fmt.Errorf("detach the lab's supervisor: %w", err)
	}
	return nil
}

// Config is what a supervisor needs beside the files that Launch gave it.
type Config struct {
	// InitArguments make this same program call place.Init.
	InitArguments []string
	// Lifetime is how long the supervisor runs. Zero is without limit.
	Lifetime time.Duration
	// Expired is called last, if the lifetime or the lifeline ended the supervisor. Nobody else is
	// then there to clean up.
	Expired func() error
	Log     hclog.Logger
}

var (
	errStopped   = errors.New("a client asked")
	errTooOld    = errors.New("the lifetime is over")
	errAbandoned = errors.New("the owner has died")
)

// service is what clients call. Its exported methods have the form that net/rpc demands.
type service struct {
	config Config
	lock   *os.File
	stop   context.CancelCauseFunc

	mu    sync.Mutex
	sites map[string]*site
}

// Run serves clients until one asks it to stop, ctx ends or it expires.
func Run(ctx context.Context, config Config) error {
	listener, err := inheritListener()
	if err != nil {
		return fmt.Errorf("a supervisor is started only by drover-lab up: %w", err)
	}
	unix.CloseOnExec(lockFD)

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if config.Lifetime > 0 {
		defer time.AfterFunc(config.Lifetime, func() { stop(errTooOld) }).Stop()
	}
	go func() {
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			stop(errAbandoned)
		}
	}()

	s := &service{config: config, lock: os.NewFile(lockFD, "lock"), stop: stop, sites: map[string]*site{}}
	server := rpc.NewServer()
	if err := server.RegisterName(serviceName, s); err != nil {
		return err
	}
	go server.Accept(listener)

	<-ctx.Done()
	cause := context.Cause(ctx)
	config.Log.Info("stopping", "cause", cause)
	s.mu.Lock() // For good: nothing may start from here on.
	for _, site := range s.sites {
		site.kill()
	}
	for _, site := range s.sites {
		site.wait()
	}
	if errors.Is(cause, errTooOld) || errors.Is(cause, errAbandoned) {
		return config.Expired()
	}
	return nil
}

func inheritListener() (net.Listener, error) {
	// Started by hand, this process may have one of the runtime's own files at that number.
	if _, err := unix.GetsockoptInt(listenerFD, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); err != nil {
		return nil, err
	}
	file := os.NewFile(listenerFD, "listener")
	defer func() { _ = file.Close() }()
	return net.FileListener(file)
}

func (s *service) Stop(_ none, _ *none) error {
	s.stop(errStopped)
	return nil
}
