package tenancy

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// checkAllowed refuses what a VM gains that its group does not allow. To a VM that joins a group, everything is new.
func (sc Scope) checkAllowed(v view, was, vm *droverv1.VirtualMachine) error {
	group := find[*droverv1.VMGroup](v, vm.GetSpec().GetGroup())
	allowed := group.GetSpec().GetAllowed()
	if allowed == nil && !sc.limited {
		return nil
	}
	if was.GetSpec().GetGroup() != vm.GetSpec().GetGroup() {
		was = nil
	}
	return cmp.Or(
		checkListed(group, "pool", allowed.GetPools(), poolsOf(vm), poolsOf(was)),
		checkListed(group, "network", allowed.GetNetworks(), networksOf(vm), networksOf(was)),
		sc.checkTolerations(group, was, vm),
		sc.checkPriority(v, group, was, vm),
	)
}

func checkListed(group *droverv1.VMGroup, noun string, allowed, wanted, had []string) error {
	for _, name := range wanted {
		if name != "" && len(allowed) > 0 && !slices.Contains(allowed, name) && !slices.Contains(had, name) {
			return apierror.New(apierror.Forbidden, "the group %s may not use the %s %s; it may use %s",
				group.GetMetadata().GetName(), noun, name, spelling.List(allowed, "and"))
		}
	}
	return nil
}

// poolsOf returns the pools that a VM writes to or is about to.
func poolsOf(vm *droverv1.VirtualMachine) (pools []string) {
	for _, name := range volumesWritten(vm) {
		pool, _, _ := strings.Cut(name, "/")
		pools = append(pools, pool)
	}
	return pools
}

func networksOf(vm *droverv1.VirtualMachine) (networks []string) {
	for _, nic := range vm.GetSpec().GetInterfaces() {
		networks = append(networks, nic.GetNetwork())
	}
	return networks
}

func (sc Scope) checkTolerations(group *droverv1.VMGroup, was, vm *droverv1.VirtualMachine) error {
	listed := group.GetSpec().GetAllowed().GetTolerations()
	if len(listed) == 0 && !sc.limited {
		return nil
	}
	allowed := slices.Concat(listed, group.GetSpec().GetTolerations())
	for _, t := range vm.GetSpec().GetTolerations() {
		had := slices.ContainsFunc(was.GetSpec().GetTolerations(), func(old *droverv1.Toleration) bool { return proto.Equal(old, t) })
		if !had && !slices.ContainsFunc(allowed, func(a *droverv1.Toleration) bool { return includes(a, t) }) {
			return apierror.New(apierror.Forbidden, "the group %s may not tolerate %s as VM %s does; an operator can add that to its "+
				"allowed.tolerations", group.GetMetadata().GetName(), describeTolerated(t), vm.GetMetadata().GetName())
		}
	}
	return nil
}

// includes reports whether one toleration is for every taint that another is for, and for at least as long.
func includes(wide, t *droverv1.Toleration) bool {
	const anyValue = droverv1.TolerationOperator_TOLERATION_OPERATOR_EXISTS
	return tolerance.Covers(wide, &droverv1.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: t.GetEffect()}) &&
		(wide.GetOperator() == anyValue || t.GetOperator() != anyValue) &&
		(wide.TolerationSeconds == nil || t.TolerationSeconds != nil && t.GetTolerationSeconds() <= wide.GetTolerationSeconds())
}

func describeTolerated(t *droverv1.Toleration) string {
	if t.GetKey() == "" {
		return "every taint"
	}
	taint := tolerance.FormatTaint(&droverv1.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: t.GetEffect()})
	return "the taint " + strings.TrimSuffix(taint, ":")
}

func (sc Scope) checkPriority(v view, group *droverv1.VMGroup, was, vm *droverv1.VirtualMachine) error {
	valueOf := func(class string) int32 { return find[*droverv1.PriorityClass](v, class).GetSpec().GetValue() }
	plain := &droverv1.VirtualMachine{Spec: &droverv1.VirtualMachineSpec{Group: vm.GetSpec().GetGroup()}}
	class, highest := vm.GetSpec().GetPriorityClassName(), v.s.Class(plain).GetValue()
	if allowed := group.GetSpec().GetAllowed(); allowed != nil && allowed.MaxPriority != nil {
		highest = allowed.GetMaxPriority()
	} else if !sc.limited {
		return nil
	}
	if class == "" || class == was.GetSpec().GetPriorityClassName() || valueOf(class) <= highest {
		return nil
	}
	return apierror.New(apierror.Forbidden, "the group %s may have a priority of at most %d, and the class %s of VM %s has %d",
		group.GetMetadata().GetName(), highest, class, vm.GetMetadata().GetName(), valueOf(class))
}
