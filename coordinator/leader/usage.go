package leader

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/usage"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// usageInterval is how often placements get a new view of the load. Agents send a sample as often.
const usageInterval = 10 * time.Second

// load is what this leader's agents have measured. A new leader begins with nothing.
type load struct {
	mu   sync.Mutex
	book usage.Book
	// forPlacement is nil unless the cluster balances by usage.
	forPlacement atomic.Pointer[usage.Snapshot]
}

func (l *load) add(s *state.State, host string, sample *nodev1.LoadSample) {
	h := s.Host(host)
	if h == nil {
		return
	}
	origin := usage.Origin{Host: host, SharedCPUs: h.CPUsFor(nil), VM: func(uid string) *droverv1.VirtualMachine {
		if vm := s.VMWithUID(uid); vm.GetStatus().GetHost() == host {
			return vm
		}
		return nil
	}}
	for range s.VMsOn(host) {
		origin.Guests++
	}
	for m := range s.MigrationsOn(host) {
		if origin.VM(m.GetStatus().GetVmUid()) == nil {
			origin.Guests++
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.book.Add(origin, sample, s.UsageWindow(), time.Now())
}

func (l *load) snapshot(s *state.State) *usage.Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.book.Snapshot(s.UsageWindow(), time.Now())
}

// ReadUsage is Read with the load as it is now, whatever the cluster balances by.
func (t *Term) ReadUsage() (*state.State, error) {
	s, err := t.Read()
	if err != nil {
		return nil, err
	}
	return s.WithUsage(t.load.snapshot(s)), nil
}

// keepUsage renews what placements go by, and forgets what is no longer measured, until the term ends.
func (t *Term) keepUsage() {
	for l := &t.load; ; {
		select {
		case <-t.over:
			return
		case <-time.After(usageInterval):
		}
		if s := t.replica.State(); s.BalancesByUsage() {
			l.forPlacement.Store(l.snapshot(s))
			continue
		}
		l.forPlacement.Store(nil)
		l.mu.Lock()
		l.book.Prune(time.Now())
		l.mu.Unlock()
	}
}
