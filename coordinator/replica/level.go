package replica

import (
	"context"
	"slices"

	"github.com/drover-kvm/drover/pkg/version"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// AgreeLevel calls raise with this build's feature level if every member says that it has that too.
// No member can be added meanwhile. A member that does not answer counts as older, as it may run any release.
func (r *Replica) AgreeLevel(ctx context.Context, raise func(version.Level) error) error {
	var behind []string
	members := r.Members()
	for i, answer := range r.probeAll(ctx, members) {
		if version.Level(answer.status.GetLevel()) < version.CurrentLevel() {
			behind = append(behind, members[i].GetName())
		}
	}
	r.behind.Store(&behind)
	if len(behind) > 0 {
		return nil
	}
	r.reconfiguring.Lock()
	defer r.reconfiguring.Unlock()
	if !slices.EqualFunc(members, r.Members(), func(a, b *droverv1.Member) bool { return a.GetName() == b.GetName() }) {
		return nil
	}
	return raise(version.CurrentLevel())
}

// Behind returns the members that AgreeLevel last found to be older, or not to answer.
func (r *Replica) Behind() []string {
	if behind := r.behind.Load(); behind != nil && r.State().Level() < version.CurrentLevel() {
		return *behind
	}
	return nil
}
