package objects

import (
	"context"
	"fmt"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// checkLevel refuses a setting on a cluster that is too old for it. A leader of the first release would accept it, and ignore it.
func (a *app) checkLevel(ctx context.Context, typed object.Typed) error {
	class, _ := typed.(*droverv1.PriorityClass)
	group, _ := typed.(*droverv1.VMGroup)
	var field string
	switch {
	case class.GetSpec().GetGlobalDefault():
		field = "globalDefault"
	case group.GetSpec().GetQuota() != nil:
		field = "a quota"
	case group.GetSpec().GetAllowed() != nil:
		field = "spec.allowed"
	default:
		return nil
	}
	c, err := a.Connect()
	if err != nil {
		return err
	}
	status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	if err == nil && version.Level(status.GetLevel()) < version.Operations {
		return fmt.Errorf("%s cannot have %s until the upgrade of every coordinator; see drover status", object.Describe(typed), field)
	}
	return err
}
