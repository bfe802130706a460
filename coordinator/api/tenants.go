package api

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/inventory"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// readFor returns the latest state, if a request is within the caller's groups there.
func readFor(ctx context.Context, term *leader.Term, request proto.Message) (*state.State, error) {
	s, err := term.Read()
	if err != nil {
		return nil, err
	}
	return s, gate.CheckScope(ctx, s, request)
}

// censorReply is for the VM that the reply to a change holds. Its handler may have looked that up by name after the change.
func censorReply(ctx context.Context, s *state.State, reply proto.Message) {
	scope, message := gate.ScopeOf(ctx, s), reply.ProtoReflect()
	field := message.Descriptor().Fields().ByName("vm")
	if !scope.Limited() || field == nil || field.Message() == nil || !message.Has(field) {
		return
	}
	if vm, _ := message.Get(field).Message().Interface().(*droverv1.VirtualMachine); scope.Sees(s, vm) {
		message.Set(field, protoreflect.ValueOfMessage(tenancy.CensorVM(vm).ProtoReflect()))
	} else {
		message.Clear(field)
	}
}

// checkNewVolumes asks the hosts about each disk that a tenant gives to a VM, because a pool can hold volumes of which the state
// knows nothing. What the state does know is checked again in the turn.
func (r *router) checkNewVolumes(ctx context.Context, request proto.Message) error {
	s := r.replica.State()
	scope := gate.ScopeOf(ctx, s)
	if !scope.Limited() {
		return nil
	}
	s, err := readFor(ctx, termOf(ctx), request)
	if err != nil {
		return err
	}
	for _, use := range scope.NewVolumes(s, request) {
		if use.ReadOnly {
			continue
		}
		found, err := r.storesWith(ctx, s, use)
		if err := cmp.Or(err, scope.CheckFound(s, use, found)); err != nil {
			return err
		}
	}
	return nil
}

// storesWith returns the stores that have a volume. It fails unless every store of that pool has answered.
func (r *router) storesWith(ctx context.Context, s *state.State, use tenancy.VolumeUse) (found []*inventory.Store, err error) {
	stores, err := storesFor(s, use.GetPool(), "")
	has, failures := make([]bool, len(stores)), make([]error, len(stores))
	eachAtOnce(stores, func(i int, store *inventory.Store) {
		ctx, cancel := context.WithTimeout(ctx, findVolumesTimeout)
		defer cancel()
		answer, err := r.askForVolume(ctx, s, store.Reader(), use.Disk)
		has[i], failures[i] = answer.GetFound(), err
	})
	for i, store := range stores {
		if failures[i] != nil {
			return nil, apierror.New(apierror.WrongPhase, "cannot tell whether the volume %s is another team's; %s",
				object.VolumeName(use.Disk), apierror.Message(failures[i]))
		} else if has[i] {
			found = append(found, store)
		}
	}
	return found, err
}
