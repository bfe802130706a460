// Package state is the replicated state of a cluster: its objects, and indexes derived from them.
//
// Apply is the only writer. It uses no clock, randomness or map order, so every coordinator that
// applies the same log has the same state. A State that has been shared is never changed again:
// a writer takes a Clone, which costs the same for any size of cluster, and changes that.
// The objects in a State are immutable too.
package state

import (
	"cmp"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// State is a cluster at one revision.
type State struct {
	revision uint64
	term     *storev1.Term

	hosts      btree.Map[string, *Host]
	vms        btree.Map[string, *droverv1.VirtualMachine]
	migrations btree.Map[string, *droverv1.Migration]
	// settings holds the objects of every other kind, by kind and name.
	settings btree.Map[string, object.Typed]
	catalogs btree.Map[string, *cpu.Catalog]
	fallback *cpu.Catalog
	// lastCatalog is the one that was stored last.
	lastCatalog *cpu.Catalog
	// defaultClass is derived from the settings, as planners ask for it in their inner loops.
	defaultClass *droverv1.PriorityClass

	index index
	// promised is derived like the index. See Promised.
	promised btree.Map[string, quantity.Bytes]
	events   btree.Map[uint64, *droverv1.Event]
	audit    btree.Map[uint64, *droverv1.Event]
	requests requestLog
	// owners is by POOL/VOLUME.
	owners btree.Map[string, *storev1.VolumeOwner]

	principals btree.Map[string, *droverv1.Principal]
	// lastPrincipal is the one that was written last.
	lastPrincipal *droverv1.Principal

	// usage is nil in a committed state. See WithUsage.
	usage *usage.Snapshot
}

// New returns the state of a new cluster.
func New() *State {
	// Revision 0 means "none" in the API, so even an empty cluster is past it.
	s := &State{revision: 1, fallback: cpu.Builtin()}
	useSmallNodes(&s.hosts)
	useSmallNodes(&s.vms)
	useSmallNodes(&s.events, &s.audit)
	useSmallNodes(s.index.tables()...)
	useSmallNodes(&s.requests.byID)
	useSmallNodes(&s.requests.order)
	for _, typed := range builtIn() {
		s.put(typed)
	}
	return s
}

// useSmallNodes gives busy tables small nodes, as each log entry copies every node on the way to what it changes.
func useSmallNodes[K cmp.Ordered, V any](tables ...*btree.Map[K, V]) {
	const degree = 6
	for _, table := range tables {
		*table = *btree.NewMap[K, V](degree)
	}
}

// Clone returns a State to change. s must not be changed afterwards.
func (s *State) Clone() *State {
	// btree's Copy writes to its receiver, so it is called on c's fields and not on those of s,
	// which others may be reading.
	c := *s
	c.hosts = *c.hosts.Copy()
	c.vms = *c.vms.Copy()
	c.migrations = *c.migrations.Copy()
	c.settings = *c.settings.Copy()
	c.catalogs = *c.catalogs.Copy()
	c.events = *c.events.Copy()
	c.audit, c.principals = *c.audit.Copy(), *c.principals.Copy()
	c.promised, c.owners = *c.promised.Copy(), *c.owners.Copy()
	c.index.detach()
	c.requests.detach()
	return &c
}

// Revision counts the changes to objects.
func (s *State) Revision() uint64 { return s.revision }

// Term describes the latest leader, or is nil before the first.
func (s *State) Term() *storev1.Term { return s.term }

// Restoring reports whether the cluster has been restored, and may not act until that is confirmed.
func (s *State) Restoring() bool {
	restoration := s.term.GetRestoration()
	return restoration != nil && !restoration.GetConfirmed()
}

// SkipTo leaves out the revisions up to one, in a state that is to replace another.
func (s *State) SkipTo(revision uint64) { s.revision = max(s.revision, revision) }

// Host returns a host, or nil.
func (s *State) Host(name string) *Host { return get(&s.hosts, name) }

// VM returns a VM, or nil.
func (s *State) VM(name string) *droverv1.VirtualMachine { return get(&s.vms, name) }

// Migration returns a migration, or nil.
func (s *State) Migration(name string) *droverv1.Migration { return get(&s.migrations, name) }

// Hosts yields the hosts by name.
func (s *State) Hosts() iter.Seq[*Host] { return after(&s.hosts, "") }

// HostCount returns how many hosts there are.
func (s *State) HostCount() int { return s.hosts.Len() }

// VMs yields the VMs by name.
func (s *State) VMs() iter.Seq[*droverv1.VirtualMachine] { return after(&s.vms, "") }

// Catalog returns the CPU models with an ID, or nil.
func (s *State) Catalog(id string) *cpu.Catalog { return get(&s.catalogs, id) }

// Fallback returns the CPU models to assume for a host that has reported none.
func (s *State) Fallback() *cpu.Catalog { return s.fallback }

// Catalogs returns every definition of CPU models that the cluster has.
func (s *State) Catalogs() []*cpu.Catalog { return append(s.catalogs.Values(), s.fallback) }

// Get returns an object of any kind, or nil.
func (s *State) Get(kind droverv1.Kind, name string) object.Typed {
	for typed := range s.from(kind, name) {
		if typed.GetMetadata().GetName() == name {
			return typed
		}
		break
	}
	return nil
}

// List yields, by name, the objects of a kind whose names come after one.
func (s *State) List(kind droverv1.Kind, afterName string) iter.Seq[object.Typed] {
	return s.from(kind, afterName+separator)
}

func (s *State) from(kind droverv1.Kind, name string) iter.Seq[object.Typed] {
	return func(yield func(object.Typed) bool) {
		switch kind {
		case KindVM:
			s.vms.Ascend(name, func(_ string, vm *droverv1.VirtualMachine) bool { return yield(vm) })
		case KindHost:
			s.hosts.Ascend(name, func(_ string, h *Host) bool { return yield(h.Object) })
		case KindMigration:
			s.migrations.Ascend(name, func(_ string, m *droverv1.Migration) bool { return yield(m) })
		default:
			prefix := settingKey(kind, "")
			s.settings.Ascend(prefix+name, func(key string, typed object.Typed) bool { return strings.HasPrefix(key, prefix) && yield(typed) })
		}
	}
}

// NotFound is the error for an object that s does not have.
func (s *State) NotFound(kind droverv1.Kind, name string) error {
	return s.NotFoundAmong(kind, name, func(object.Typed) bool { return true })
}

// NotFoundAmong is NotFound for a caller who sees only some objects. It suggests no others.
func (s *State) NotFoundAmong(kind droverv1.Kind, name string, sees func(object.Typed) bool) error {
	var names []string
	for typed := range s.List(kind, "") {
		if sees(typed) {
			names = append(names, typed.GetMetadata().GetName())
		}
	}
	name = name[:min(len(name), 100)]
	if own := BuiltInClassFor(name); own != "" && kind == KindClass {
		return apierror.New(apierror.NotFound, "%s %q not found; Drover's name for that class of HyperShift's is %s",
			object.Noun(kind), name, own)
	}
	return apierror.New(apierror.NotFound, "%s %q not found%s", object.Noun(kind), name, spelling.Suggest(name, names))
}

func get[V any](table *btree.Map[string, V], key string) V {
	value, _ := table.Get(key)
	return value
}

func after[K string | uint64, V any](table *btree.Map[K, V], key K) iter.Seq[V] {
	return func(yield func(V) bool) {
		table.Ascend(key, func(k K, value V) bool { return k == key || yield(value) })
	}
}
