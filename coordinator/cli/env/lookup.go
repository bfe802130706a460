package env

import (
	"context"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// GetNamed returns the objects with some names. It fails if any does not exist.
func (e *Env) GetNamed(ctx context.Context, kind droverv1.Kind, names []string) (objects []object.Typed, err error) {
	c, err := e.ConnectFor(ctx, kind)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		response, err := c.Objects.Get(ctx, &droverv1.GetRequest{Kind: kind, Name: name})
		if err != nil {
			return nil, err
		}
		objects = append(objects, object.Unwrap(response.GetObject()))
	}
	return objects, nil
}

// ExistingNames returns the names in args after checking that all exist, so that a typing error in one changes nothing.
func (e *Env) ExistingNames(ctx context.Context, kind droverv1.Kind, args []string) ([]string, error) {
	names, err := ParseNames(kind, args)
	if err == nil {
		_, err = e.GetNamed(ctx, kind, names)
	}
	return names, err
}

// StoredKinds returns the kinds that the cluster can store. During an upgrade, an older coordinator refuses even to list the others.
func (e *Env) StoredKinds(ctx context.Context) ([]droverv1.Kind, error) {
	c, err := e.Connect()
	if err != nil {
		return nil, err
	}
	status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	return query.KindsAt(version.Level(status.GetLevel())), err
}

// ConnectFor is Connect for a command about one kind. It fails if the cluster cannot store that kind yet.
func (e *Env) ConnectFor(ctx context.Context, kind droverv1.Kind) (*client.Client, error) {
	if state.KindLevel(kind) == version.FirstRelease {
		return e.Connect()
	}
	kinds, err := e.StoredKinds(ctx)
	if err == nil && !slices.Contains(kinds, kind) {
		err = fmt.Errorf("the cluster has no %s until the upgrade of every coordinator; see drover status", object.Noun(kind))
	}
	return e.Client, err
}
