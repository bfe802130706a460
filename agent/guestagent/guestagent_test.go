package guestagent_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/guestagent"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/pkg/object"
)

const uid = "0b0e5c1e-0000-4000-8000-000000000001"

// guest is a hypervisor with one guest, whose agent misbehaves as a test tells it to.
type guest struct {
	hypervisor.Hypervisor
	hypervisor.GuestAgent
	addresses []string

	mu                 sync.Mutex
	frozen             bool
	freezeErr, thawErr error
}

func (g *guest) Addresses(context.Context, string) ([]string, error) { return g.addresses, nil }

// Freeze takes effect even if it gives an error.
func (g *guest) Freeze(context.Context, string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.frozen = true
	return g.freezeErr
}

func (g *guest) Thaw(context.Context, string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.frozen = g.frozen && g.thawErr != nil
	return g.thawErr
}

func (g *guest) isFrozen() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.frozen
}

// start returns the agents of a host whose journal is in dir, and a function that ends that host's program.
func start(t *testing.T, g *guest, dir string) (_ *guestagent.Agents, stop func()) {
	t.Helper()
	j, err := journal.Open(dir, "a")
	if err != nil {
		t.Fatal(err)
	}
	agents, err := guestagent.New(guestagent.Config{Hypervisor: g, Journal: j, Logger: hclog.NewNullLogger(), Changed: func() {}})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var thawing sync.WaitGroup
	thawing.Go(func() { agents.KeepThawing(ctx) })
	stop = sync.OnceFunc(func() {
		cancel()
		thawing.Wait()
		if err := j.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return agents, stop
}

func TestOnlyAFewRealAddressesAreKept(t *testing.T) {
	g := &guest{addresses: []string{"2001:db8::1%\x1b[2J", "<b>", "127.0.0.1", "fe80::1", "::ffff:192.0.2.1", "192.0.2.1"}}
	agents, _ := start(t, g, t.TempDir())
	if got, err := agents.Addresses(t.Context(), uid); err != nil || !slices.Equal(got, []string{"192.0.2.1", "2001:db8::1"}) {
		t.Errorf("the addresses are %q, with the error %v", got, err)
	}
	for i := range 1000 {
		g.addresses = append(g.addresses, fmt.Sprintf("2001:db8::%x", i))
	}
	if got, _ := agents.Addresses(t.Context(), uid); len(got) != object.MaxAddresses {
		t.Errorf("%d addresses are kept", len(got))
	}
}

func TestAFreezeWhoseOwnerHangsIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := new(guest)
		agents, _ := start(t, g, t.TempDir())
		frozen, problem := agents.WhileFrozen(t.Context(), uid, func() {
			before := g.isFrozen()
			time.Sleep(2 * time.Minute)
			if !before || g.isFrozen() {
				t.Errorf("it was frozen at first: %t, and after two minutes: %t", before, g.isFrozen())
			}
		})
		if frozen || !strings.Contains(problem, "thawed after") {
			t.Errorf("the copy counts as frozen: %t, with the problem %q", frozen, problem)
		}
	})
}

func TestAnUnansweredFreezeIsThawedAndARefusedOneIsNot(t *testing.T) {
	for answer, staysFrozen := range map[error]bool{hypervisor.ErrUnavailable: false, errors.New("frozen by another tool"): true} {
		synctest.Test(t, func(t *testing.T) {
			g, copied := &guest{freezeErr: answer}, false
			agents, _ := start(t, g, t.TempDir())
			frozen, problem := agents.WhileFrozen(t.Context(), uid, func() { copied = true })
			time.Sleep(time.Minute)
			if frozen || problem == "" || !copied || g.isFrozen() != staysFrozen {
				t.Errorf("after %q: copied %t, as frozen %t, with the problem %q, and frozen now %t", answer, copied, frozen, problem, g.isFrozen())
			}
		})
	}
}

func TestAThawIsOwedAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, dir := &guest{thawErr: errors.New(strings.Repeat("no\n", 1000))}, t.TempDir()
		agents, stop := start(t, g, dir)
		if frozen, problem := agents.WhileFrozen(t.Context(), uid, func() {}); frozen || problem == "" {
			t.Error("the copy counts as frozen, although the guest has refused the thaw")
		}
		if why := agents.Unthawed(uid); why == "" || len(why) > 500 || strings.Contains(why, "\n") {
			t.Errorf("the reason why it has not thawed is %q", why)
		}
		stop()

		g.thawErr = nil
		agents, _ = start(t, g, dir)
		synctest.Wait()
		if g.isFrozen() || agents.Unthawed(uid) != "" {
			t.Errorf("it is frozen: %t, because %q", g.isFrozen(), agents.Unthawed(uid))
		}
	})
}
