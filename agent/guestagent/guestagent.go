// Package guestagent uses QEMU's agent inside guests: it asks for their addresses, sets their clocks, and freezes their file systems.
//
// Nothing depends on a guest having one, and nothing that it says is trusted. What is kept of an answer is parsed and bounded, and guests
// that answer slowly can hold only a few of libvirtd's threads between them.
//
// It guarantees that a guest which it may have frozen is asked to thaw until that has succeeded or the guest is gone, also after a crash of
// this program and without a leader.
package guestagent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
)

const (
	// questionsAtOnce bounds the calls that nobody waits for.
	questionsAtOnce = 4
	// leastLag is how far behind a guest's clock has to be before it is set. Less is left to the guest's own NTP, which does not step.
	leastLag = time.Second
	// maxComplaint is how much is kept of an error that a guest has worded.
	maxComplaint = 200
)

// Config is what Agents is made from.
type Config struct {
	Hypervisor hypervisor.Hypervisor
	Journal    *journal.Journal
	Logger     hclog.Logger
	// Changed is called when the result of Unthawed has changed for some guest.
	Changed func()
}

// Agents reaches the agents of a host's guests, which it names by their UUIDs. It is safe for concurrent use.
type Agents struct {
	config Config
	// guest is nil if the hypervisor cannot reach any.
	guest     hypervisor.GuestAgent
	questions *semaphore.Weighted
	// owing is raised when a guest is left to KeepThawing.
	owing wait.Signal

	mu sync.Mutex
	// owed has why each such guest has not thawed, or "" before the first failure.
	owed map[string]string
}

// New returns Agents that owe a thaw to each guest that the journal has as frozen.
func New(config Config) (*Agents, error) {
	a := &Agents{config: config, questions: semaphore.NewWeighted(questionsAtOnce), owed: map[string]string{}}
	a.guest, _ = config.Hypervisor.(hypervisor.GuestAgent)
	frozen, err := config.Journal.Frozen()
	for _, uid := range frozen {
		a.owed[uid] = ""
	}
	return a, err
}

// ask runs a call when it is its turn.
func (a *Agents) ask(ctx context.Context, call func() error) error {
	if a.guest == nil {
		return hypervisor.ErrNoAgent
	}
	if err := a.questions.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.questions.Release(1)
	return call()
}

// Addresses returns the IP addresses at which a guest says that it can be reached, those of IPv4 first.
func (a *Agents) Addresses(ctx context.Context, uid string) ([]string, error) {
	var said []string
	err := a.ask(ctx, func() (err error) {
		said, err = a.guest.Addresses(ctx, uid)
		return err
	})
	return reachable(said), err
}

// reachable leaves out whatever is not a routable address. The result is the same in whatever order the guest lists them.
func reachable(said []string) (addresses []string) {
	var parsed []netip.Addr
	for _, text := range said {
		if address, err := netip.ParseAddr(text); err == nil && address.IsGlobalUnicast() {
			parsed = append(parsed, address.WithZone("").Unmap())
		}
	}
	slices.SortFunc(parsed, netip.Addr.Compare)
	parsed = slices.Compact(parsed)
	for _, address := range parsed[:min(len(parsed), object.MaxAddresses)] {
		addresses = append(addresses, address.String())
	}
	return addresses
}

// CatchUp sets the clock of a guest that has been paused, if that has left it behind. It returns at once.
func (a *Agents) CatchUp(uid string) {
	if a.guest == nil {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		err := a.ask(ctx, func() error {
			asked := time.Now()
			if clock, err := a.guest.Clock(ctx, uid); err != nil || asked.Sub(clock) < leastLag {
				return err
			}
			return a.guest.SetClock(ctx, uid)
		})
		if err != nil && !errors.Is(err, hypervisor.ErrNoAgent) && !errors.Is(err, hypervisor.ErrNoDomain) {
			a.config.Logger.Warn("cannot set the clock of a guest", "uid", uid, "error", complaint(err))
		}
	}()
}

// complaint quotes an error that may hold a guest's words.
func complaint(err error) string { return fmt.Sprintf("%.*q", maxComplaint, err.Error()) }
