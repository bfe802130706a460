package state

import (
	"cmp"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Change is one object's step from one version to the next. Before is nil for a new object, and
// After for one that was removed.
type Change struct {
	Revision      uint64
	Kind          droverv1.Kind
	Before, After object.Typed
}

// Apply carries out a command whole, or returns an error and changes nothing. It checks again what
// must hold whoever proposed the command: that no object changed since it was read, that no host
// is given more than it has, and that no volume or address gets a second owner. s keeps the
// command's objects and events.
func (s *State) Apply(command *storev1.Command, now *timestamppb.Timestamp) ([]Change, error) {
	if err := checkUnderstood(command); err != nil {
		return nil, err
	}
	if request := command.GetRequest(); request != nil && s.Request(request.GetId()) != nil {
		return nil, apierror.New(apierror.RequestIDReused, "request %q has been carried out already", request.GetId())
	}
	changes, err := s.propose(command.GetWrites())
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkCapacity(changes), s.checkAmounts(changes), s.checkClaims(changes)); err != nil {
		return nil, err
	}

	if command.GetTerm() != nil {
		s.term = command.GetTerm()
	}
	for _, catalog := range command.GetCatalogs() {
		s.putCatalog(catalog.GetId(), cpu.CatalogFromProto(catalog.GetCatalog()))
	}
	for _, change := range changes {
		s.revision = change.Revision
		if change.After != nil {
			change.After.GetMetadata().ResourceVersion = change.Revision
		}
	}
	s.store(changes...)
	record(&s.events, command.GetEvents(), now)
	record(&s.audit, command.GetAudit(), now)
	for _, p := range command.GetPrincipals() {
		s.putPrincipal(p)
	}
	for _, owner := range command.GetVolumeOwners() {
		s.putOwner(owner)
	}
	for _, volume := range command.GetGoneVolumes() {
		s.removeOwner(volume)
	}
	if command.GetRequest() != nil {
		s.requests.remember(command.GetRequest())
	}
	return changes, nil
}

func (s *State) propose(writes []*storev1.Write) ([]Change, error) {
	type identity struct {
		kind droverv1.Kind
		name string
	}
	written := map[identity]bool{}
	changes := make([]Change, len(writes))
	for i, w := range writes {
		change := Change{s.revision + uint64(i) + 1, w.GetKind(), s.Get(w.GetKind(), w.GetName()), object.Unwrap(w.GetObject())}
		var version uint64
		if change.Before != nil {
			version = change.Before.GetMetadata().GetResourceVersion()
		}
		id := identity{w.GetKind(), w.GetName()}
		if version != w.GetVersion() || written[id] || change.Before == nil && change.After == nil {
			return nil, Conflict(w.GetKind(), w.GetName(), w.GetVersion())
		}
		written[id], changes[i] = true, change
	}
	return changes, nil
}

// Conflict is the error for a change that was based on an old version of an object.
func Conflict(kind droverv1.Kind, name string, version uint64) error {
	return apierror.New(apierror.Conflict, "%s %s has changed since version %d was read; read it again, or leave out resourceVersion",
		object.Noun(kind), name, version)
}

// store updates the tables and all that is derived from them. Everything old goes before anything
// new comes, so that two VMs can swap a volume.
func (s *State) store(changes ...Change) {
	for _, change := range changes {
		if change.Before != nil {
			s.index.update(change.Before, unlist)
			s.account(change.Before, release)
			s.accountAmounts(change.Before, -1)
		}
		s.index.identify(change)
		s.accountPromises(change)
	}
	for _, change := range changes {
		if change.After == nil {
			s.remove(change.Kind, change.Before.GetMetadata().GetName())
			continue
		}
		s.put(change.After)
		s.index.update(change.After, list)
		s.account(change.After, reserve)
		s.accountAmounts(change.After, 1)
	}
}

func (s *State) put(typed object.Typed) {
	name := typed.GetMetadata().GetName()
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		shareGuest(o.GetStatus())
		s.vms.Set(name, o)
	case *droverv1.Migration:
		s.migrations.Set(name, o)
	case *droverv1.Host:
		ShareLists(o.GetStatus())
		host := s.NewHost(o)
		if before := s.Host(name); before != nil {
			host.Used, host.UsedAmounts = before.Used, before.UsedAmounts
		}
		s.hosts.Set(name, host)
	default:
		s.settings.Set(settingKey(object.KindOf(typed), name), typed)
		s.updateDefaultClass(object.KindOf(typed))
	}
}

func (s *State) remove(kind droverv1.Kind, name string) {
	switch kind {
	case KindVM:
		s.vms.Delete(name)
	case KindMigration:
		s.migrations.Delete(name)
	case KindHost:
		s.hosts.Delete(name)
	default:
		s.settings.Delete(settingKey(kind, name))
		s.updateDefaultClass(kind)
	}
}
