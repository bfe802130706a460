package host

import (
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Label changes some labels of some hosts.
func Label(t *txn.Turn, request *droverv1.LabelRequest) (*droverv1.LabelResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		violations := validate.Labels("set", request.GetSet())
		for _, key := range request.GetRemove() {
			violations = append(violations, validate.LabelKey("remove", key)...)
		}
		if len(violations) > 0 {
			return txn.Invalid("a label", "", violations)
		}
		for _, name := range request.GetHosts() {
			host, err := txn.EditNamed[*droverv1.Host](d, name)
			if err != nil {
				return err
			}
			if err := relabel(host.GetMetadata(), request); err != nil {
				return err
			}
		}
		return nil
	})
	return new(droverv1.LabelResponse), err
}

func relabel(meta *droverv1.ObjectMeta, request *droverv1.LabelRequest) error {
	if meta.Labels == nil {
		meta.Labels = map[string]string{}
	}
	for _, key := range request.GetRemove() {
		key = state.LabelKey(key)
		switch {
		case isVetoKey(key):
			meta.Labels[key] = "false"
		case state.Discovered(key):
			return errNotSettable(key)
		default:
			delete(meta.GetLabels(), key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(request.GetSet())) {
		if !setLabel(meta.GetLabels(), state.LabelKey(key), request.GetSet()[key]) {
			return errNotSettable(state.LabelKey(key))
		}
	}
	return nil
}

// setLabel sets a label, or reports false if it is one that only the host's agent can report.
func setLabel(labels map[string]string, key, value string) bool {
	switch {
	case isVetoKey(key) && strings.EqualFold(value, "false"):
		labels[key] = "false"
	case isVetoKey(key) && strings.EqualFold(value, "true"):
		// Without the veto, the label follows from the host's CPU features again.
		maps.DeleteFunc(labels, func(other, _ string) bool { return strings.EqualFold(other, key) })
	case state.Discovered(key):
		return false
	default:
		labels[key] = value
	}
	return true
}

func isVetoKey(key string) bool { return strings.HasPrefix(key, state.MigrationPrefix) }

func errNotSettable(key string) error {
	if isVetoKey(key) {
		return apierror.New(apierror.Invalid, `the label %s is either "true" or "false"`, key)
	}
	return apierror.New(apierror.Invalid, "the label %s follows from what the host's agent reports, and cannot be changed", key)
}
