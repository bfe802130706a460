package txn

import (
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// RaiseLevel records that every coordinator has reached a feature level. An older coordinator stops when it reads that.
func (t *Turn) RaiseLevel(level version.Level) error {
	return t.Decide(func(d *Draft) error {
		if version.Level(d.state.Term().GetLevel()) < level {
			d.EditTerm().Level = uint32(level)
		}
		return nil
	})
}

// CheckLevel returns an error if the coordinators, or the agents of the given hosts, are below a feature level. The
// error says "cannot", followed by what.
func CheckLevel(s *state.State, level version.Level, what string, hosts ...string) error {
	if s.Level() < level {
		return apierror.New(apierror.WrongPhase, "cannot %s until the upgrade of every coordinator; see drover status", what)
	}
	for _, name := range hosts {
		if h := s.Host(name); h != nil && h.Level() < level {
			return apierror.New(apierror.WrongPhase, "cannot %s until the upgrade of the agent of %s", what, name)
		}
	}
	return nil
}

// checkKinds refuses a command that would stop a coordinator which has yet to be upgraded.
func (t *Turn) checkKinds(command *storev1.Command) error {
	if t.state.Level() == version.CurrentLevel() {
		return nil
	}
	for _, w := range command.GetWrites() {
		if err := CheckLevel(t.state, state.KindLevel(w.GetKind()), "store a "+object.Noun(w.GetKind())); err != nil {
			return err
		}
	}
	return nil
}
