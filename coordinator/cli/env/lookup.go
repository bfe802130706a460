package env

import (
	"context"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *Env) GetNamed(ctx context.Context, kind droverv1.Kind, names []string) (objects []object.Typed, err error) {
	c, err := a.Connect()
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

// Existing returns the names in args once all are known to exist, so that a slip in one changes nothing.
func (a *Env) Existing(ctx context.Context, kind droverv1.Kind, args []string) ([]string, error) {
	names, err := ParseNames(kind, args)
	if err == nil {
		_, err = a.GetNamed(ctx, kind, names)
	}
	return names, err
}
