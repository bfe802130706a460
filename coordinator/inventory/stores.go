// Package inventory says what is in the pools and what needs it, from the cluster's state and from what hosts have listed.
//
// It calls a volume an orphan only if nothing that it knows of needs the volume, and every host that could know better has answered.
package inventory

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// listedHosts bounds the names of hosts in an answer.
const listedHosts = 100

// Store is one pool as some hosts share it. A local pool is a store for each host.
type Store struct {
	// Pool is as the first of its hosts reports it.
	*droverv1.Pool
	Hosts []*state.Host
	// Problem is why no host can use it, or "".
	Problem string
}

// Stores returns the stores by name and then by host. If a pool or a host is given, it returns only those of that name or that host.
func Stores(s *state.State, pool, host string) (stores []*Store) {
	found := map[[2]string]*Store{}
	add := func(h *state.Host, p *droverv1.Pool, problem string) {
		key := [2]string{p.GetName(), cmp.Or(p.GetId(), h.Name)}
		if found[key] == nil {
			found[key] = &Store{Pool: p, Problem: problem}
			stores = append(stores, found[key])
		} else if store := found[key]; store.Problem != "" && problem == "" {
			store.Pool, store.Problem = p, ""
		}
		found[key].Hosts = append(found[key].Hosts, h)
	}
	for h := range s.Hosts() {
		for _, p := range h.Status().GetPools() {
			add(h, p, "")
		}
		for _, problem := range h.Status().GetPoolProblems() {
			if h.Pool(problem.GetPool()) == nil {
				add(h, &droverv1.Pool{Name: problem.GetPool(), Id: problem.GetId()}, problem.GetMessage())
			}
		}
	}
	stores = slices.DeleteFunc(stores, func(store *Store) bool {
		return pool != "" && store.GetName() != pool || host != "" && !slices.Contains(store.Hosts, s.Host(host))
	})
	slices.SortStableFunc(stores, func(a, b *Store) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return stores
}

// Owner returns the name of the host whose own the store is, or "".
func (store *Store) Owner() string {
	if store.GetLocal() && len(store.Hosts) == 1 {
		return store.Hosts[0].Name
	}
	return ""
}

func (store *Store) String() string {
	if store.Owner() != "" {
		return "pool " + store.GetName() + " of " + store.Owner()
	}
	return "pool " + store.GetName()
}

// Reader returns a host that can be asked about the store, or else any that has it.
func (store *Store) Reader() *state.Host {
	for _, h := range store.Hosts {
		if h.Ready() && h.Level() >= version.Operations && h.Pool(store.GetName()) != nil {
			return h
		}
	}
	return store.Hosts[0]
}

// Witnesses returns the other hosts that have to be asked before a volume is called an orphan: those with domains that the cluster
// does not own. Hosts can also see different LUNs.
func (store *Store) Witnesses() (hosts []*state.Host) {
	reader := store.Reader()
	luns := reader.Pool(store.GetName()).GetLuns()
	for _, h := range store.Hosts {
		unowned := len(h.Status().GetForeignDomains())+len(h.Status().GetStrayDomains()) > 0
		if h != reader && (unowned || !slices.Equal(h.Pool(store.GetName()).GetLuns(), luns)) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// Describe returns a store's line in a listing. listing is nil if it could not be read, and problem then says why.
func (store *Store) Describe(s *state.State, listing *nodev1.ListPoolResponse, problem string) *droverv1.PoolInfo {
	info := &droverv1.PoolInfo{
		Name: store.GetName(), Id: store.GetId(), Type: store.GetType(), Local: store.GetLocal(), HostCount: uint32(len(store.Hosts)),
		Capacity: listing.GetCapacity(), Free: listing.GetFree(), Volumes: uint32(len(listing.GetVolumes())), Problem: problem,
	}
	for _, h := range store.Hosts[:min(len(store.Hosts), listedHosts)] {
		info.Hosts = append(info.Hosts, h.Name)
		info.Reserved += uint64(h.UsedAmounts[state.PoolSpace(store.GetName())])
	}
	var growth uint64
	for _, volume := range listing.GetVolumes() {
		info.Used += volume.GetUsed()
		if s.OwnerOf(store.GetName()+"/"+volume.GetName()) != "" {
			info.Promised += volume.GetSize()
			growth += volume.GetSize() - min(volume.GetUsed(), volume.GetSize())
		}
	}
	info.Overcommitted = info.GetCapacity() > 0 && (growth > info.GetFree() || info.GetPromised() > info.GetCapacity())
	return info
}
