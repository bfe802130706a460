package objects

import (
	"context"
	"fmt"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// checkDefaultClass refuses a default priority class on a cluster that is too old for one. A leader of the first release would
// accept it, and ignore that it is the default.
func (a *app) checkDefaultClass(ctx context.Context, typed object.Typed) error {
	if class, _ := typed.(*droverv1.PriorityClass); !class.GetSpec().GetGlobalDefault() {
		return nil
	}
	status, err := a.Client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	if err == nil && version.Level(status.GetLevel()) < version.Operations {
		return fmt.Errorf("%s cannot have globalDefault until the upgrade of every coordinator; see drover status", object.Describe(typed))
	}
	return err
}
