package place

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// Init is the first process of a place. It carries out the Spec that Start sends, and returns when
// its parent has hung up and it has killed everything in the place.
func Init() error {
	// Anywhere else, what follows would rearrange the machine's mounts and kill all its processes.
	if os.Getpid() != 1 || os.Getppid() != 0 {
		return errors.New("only the lab's supervisor can start a place")
	}
	// A daemon's orphans, QEMU among them, become children of init.
	orphans := make(chan os.Signal, 1)
	signal.Notify(orphans, unix.SIGCHLD)
	go func() {
		for range orphans {
			reap(unix.WNOHANG)
		}
	}()

	var spec Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return fmt.Errorf("read the place's spec: %w", err)
	}
	answer := json.NewEncoder(os.Stdout)
	if err := prepare(spec); err != nil {
		return errors.Join(err, answer.Encode(outcome{Failure: err.Error()}))
	}
	if err := answer.Encode(outcome{}); err != nil {
		return err
	}

	_, err := io.Copy(io.Discard, os.Stdin)
	// The kernel would do this too, but only after closing init's files. Doing it first lets others
	// take the release of a lock that init inherited to mean that the place is empty.
	_ = unix.Kill(-1, unix.SIGKILL) // It fails only if there is nobody to kill.
	reap(0)
	return err
}

func reap(options int) {
	for {
		if pid, err := unix.Wait4(-1, nil, options, nil); pid <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
