package host

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Taint changes some taints of some hosts.
func Taint(t *txn.Turn, request *droverv1.TaintRequest) (*droverv1.TaintResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		if violations := validate.Taints("set", request.GetSet()); len(violations) > 0 {
			return txn.Invalid("a taint", "", violations)
		}
		gone, found := slices.Concat(request.GetRemove(), request.GetSet()), map[*droverv1.Taint]bool{}
		for _, name := range request.GetHosts() {
			host, err := txn.EditNamed[*droverv1.Host](d, name)
			if err != nil {
				return err
			}
			kept := slices.Clone(host.GetSpec().GetTaints())
			for _, g := range gone {
				before := len(kept)
				kept = slices.DeleteFunc(kept, func(taint *droverv1.Taint) bool {
					return g.GetKey() == taint.GetKey() && (g.GetEffect() == 0 || g.GetEffect() == taint.GetEffect())
				})
				found[g] = found[g] || len(kept) < before
			}
			setTaints(d, host, append(kept, request.GetSet()...))
		}
		// Removing a taint that is not there is an error, as in kubectl. A mistyped key would otherwise go unnoticed.
		for _, taint := range request.GetRemove() {
			if !found[taint] {
				return apierror.New(apierror.NotFound, "none of these hosts has a taint %q with that effect", taint.GetKey())
			}
		}
		return nil
	})
	return new(droverv1.TaintResponse), err
}

// setTaints replaces a host's taints. Those that it has already keep their time, from which tolerations count.
func setTaints(d *txn.Draft, host *droverv1.Host, taints []*droverv1.Taint) {
	before := host.GetSpec().GetTaints()
	host.Spec.Taints = nil
	for _, given := range taints {
		taint := &droverv1.Taint{Key: given.GetKey(), Value: given.GetValue(), Effect: given.GetEffect()}
		text := tolerance.FormatTaint(taint)
		if i := slices.IndexFunc(before, func(old *droverv1.Taint) bool { return tolerance.FormatTaint(old) == text }); i >= 0 {
			taint = before[i]
		} else {
			d.Note(host, "Tainted", "has the taint %s", text)
			if taint.GetEffect() == droverv1.TaintEffect_TAINT_EFFECT_NO_EXECUTE {
				taint.TimeAdded = d.Timestamp()
			}
		}
		host.Spec.Taints = append(host.Spec.Taints, taint)
	}
	for _, old := range before {
		if !slices.Contains(host.GetSpec().GetTaints(), old) {
			d.Note(host, "Untainted", "no longer has the taint %s", tolerance.FormatTaint(old))
		}
	}
}
