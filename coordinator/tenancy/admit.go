package tenancy

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// view is a state as a command will leave it. With no command, it is the state as it is.
type view struct {
	s       *state.State
	command *storev1.Command
}

func (v view) write(kind droverv1.Kind, name string) *storev1.Write {
	for _, w := range v.command.GetWrites() {
		if w.GetKind() == kind && w.GetName() == name {
			return w
		}
	}
	return nil
}

// find returns an object, or nil.
func find[T object.Typed](v view, name string) (typed T) {
	if w := v.write(object.KindOf(typed), name); w != nil {
		typed, _ = object.Unwrap(w.GetObject()).(T)
	} else if name != "" {
		typed, _ = v.s.Get(object.KindOf(typed), name).(T)
	}
	return typed
}

// Admit refuses the command of a user's call if it gives a group more than that may have. It judges what the call would store, and
// not what it asks for, so there is no way round it by another method.
//
// Only what is new is judged. A group that is over a quota which has been lowered can still shrink, and run what it has.
func Admit(s *state.State, sc Scope, command *storev1.Command) error {
	before, after := view{s: s}, view{s, command}
	var growing []string
	for _, w := range command.GetWrites() {
		var err error
		switch o := object.Unwrap(w.GetObject()).(type) {
		case *droverv1.VirtualMachine:
			was, group := s.VM(w.GetName()), o.GetSpec().GetGroup()
			err = cmp.Or(sc.checkOwn(s, o), sc.checkAllowed(after, was, o), sc.checkFiles(s, was, o))
			if hasQuota(after, group) && (was.GetSpec().GetGroup() != group || after.demand(o).exceeds(before.demand(was))) {
				growing = append(growing, group)
			}
		case *droverv1.Backup:
			if sc.limited && s.Backup(w.GetName()) == nil { // operators keep backups where they see fit
				group := find[*droverv1.VMGroup](after, o.GetSpec().GetGroup())
				err = checkListed(group, "pool", group.GetSpec().GetAllowed().GetPools(), []string{o.GetSpec().GetPool()}, nil)
			}
		case *droverv1.Flavor:
			for group := range state.All[*droverv1.VMGroup](s) {
				growing = append(growing, group.GetMetadata().GetName())
			}
		}
		if err != nil {
			return err
		}
	}
	slices.Sort(growing)
	for _, group := range slices.Compact(growing) {
		if err := checkQuota(before, after, group); err != nil {
			return err
		}
	}
	return nil
}

// checkOwn keeps a VM within a tenant's groups. It also comes before the state's own refusal of an address that is taken, which
// would name the other VM.
func (sc Scope) checkOwn(s *state.State, vm *droverv1.VirtualMachine) error {
	if !sc.limited {
		return nil
	}
	name := vm.GetMetadata().GetName()
	if slices.ContainsFunc(s.Conflicting(vm), func(other *droverv1.VirtualMachine) bool { return !sc.Sees(s, other) }) {
		return apierror.New(apierror.InUse, "a MAC address or a volume of VM %s belongs to a VM outside your groups; choose another", name)
	}
	return sc.CheckGroup(vm)
}
