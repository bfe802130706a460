package objects

import (
	"context"
	"slices"

	"github.com/drover-kvm/drover/coordinator/convert"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// addToRequest adds a document's object to a request. A VMRuntime stands for only the eviction policy of the ClusterConfig.
func (a *app) addToRequest(ctx context.Context, request *droverv1.ApplyRequest, document manifest.Document) error {
	typed := document.Object
	if runtime := convert.Runtime(document); runtime != nil {
		// The leader merges the policy within its turn. One of the first release ignores that order, so the other settings go along too.
		config, err := client.Get[*droverv1.ClusterConfig](ctx, a.Client, runtime.GetMetadata().GetName())
		if err != nil {
			return err
		}
		config.Spec.EvictionPolicy = runtime.GetSpec().GetEvictionPolicy()
		typed, request.EvictionPolicyOnly = config, true
	}
	request.Objects = append(request.Objects, object.Wrap(typed))
	return a.checkLevel(ctx, typed)
}

// resetRuntime deletes a VMRuntime, by giving the cluster the eviction policy of a new one. It returns the other documents.
func (a *app) resetRuntime(ctx context.Context, documents []manifest.Document) ([]manifest.Document, error) {
	isRuntime := func(document manifest.Document) bool { return convert.Runtime(document) != nil }
	i := slices.IndexFunc(documents, isRuntime)
	if i < 0 {
		return documents, nil
	}
	if _, err := a.Connect(); err != nil {
		return nil, err
	}
	documents[i].Object = state.New().Config()
	results, err := a.applyBatch(ctx, documents[i:i+1], false)
	if err != nil {
		return nil, err
	}
	a.ReportApplied(documents[i].Object, results[0], false)
	return slices.DeleteFunc(documents, isRuntime), nil
}
