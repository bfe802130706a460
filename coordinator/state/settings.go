package state

import (
	"cmp"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// MaxPriority is the highest value of a user's priority class. The built-in ones are above it.
const MaxPriority = 1_000_000_000

const configName = "default"

// builtIn returns what a new cluster has. These are part of the format, like the log's own entries.
func builtIn() []object.Typed {
	class := func(name string, rank int32, description string) object.Typed {
		return &droverv1.PriorityClass{
			Metadata: &droverv1.ObjectMeta{Name: name},
			Spec:     &droverv1.PriorityClassSpec{Value: 2*MaxPriority + 1000*rank, Description: description},
		}
	}
	return []object.Typed{
		&droverv1.ClusterConfig{
			Metadata: &droverv1.ObjectMeta{Name: configName},
			Spec:     CompleteConfig(&droverv1.ClusterConfigSpec{EvictionPolicy: new(droverv1.EvictionPolicy)}),
		},
		class("system-operator", 3, "What runs the platform itself"),
		class("system-datastore", 2, "Datastores of control planes, such as etcd"),
		class("api-critical", 1, "What a control plane needs to answer its API"),
		class("control-plane", 0, "The rest of a control plane"),
	}
}

// CompleteConfig returns a copy of the cluster's settings with their defaults filled in.
func CompleteConfig(given *droverv1.ClusterConfigSpec) *droverv1.ClusterConfigSpec {
	spec := &droverv1.ClusterConfigSpec{DefaultCpuMode: cpu.HostModel, Balance: droverv1.Balance_BALANCE_SPREAD}
	proto.Merge(spec, given)
	if spec.GetEvictionPolicy() != nil {
		spec.EvictionPolicy = completePolicy(spec.GetEvictionPolicy())
	}
	return spec
}

func completePolicy(given *droverv1.EvictionPolicy) *droverv1.EvictionPolicy {
	return &droverv1.EvictionPolicy{
		EvictionStrategy:                     cmp.Or(given.GetEvictionStrategy(), droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE),
		MaxMigrationAttemptsPerVm:            new(cmp.Or(given.GetMaxMigrationAttemptsPerVm(), 3)),
		MigrationTargetInitializationTimeout: cmp.Or(given.GetMigrationTargetInitializationTimeout(), durationpb.New(30*time.Second)),
	}
}

func settingKey(kind droverv1.Kind, name string) string { return string(rune(kind)) + separator + name }

// Setting returns the object of type T with a name, or nil. T is not a host, VM or migration.
func Setting[T object.Typed](s *State, name string) T {
	var typed T
	if name != "" {
		typed, _ = get(&s.settings, settingKey(object.KindOf(typed), name)).(T)
	}
	return typed
}

// All yields the objects of type T, by name.
func All[T object.Typed](s *State) iter.Seq[T] {
	return func(yield func(T) bool) {
		var none T
		for typed := range s.List(object.KindOf(none), "") {
			if o, ok := typed.(T); ok && !yield(o) {
				return
			}
		}
	}
}

// HasBudgets reports whether the cluster has any disruption budget.
func (s *State) HasBudgets() bool {
	for range s.List(KindBudget, "") {
		return true
	}
	return false
}

// Config returns the cluster's settings.
func (s *State) Config() *droverv1.ClusterConfig {
	return Setting[*droverv1.ClusterConfig](s, configName)
}

// EvictionPolicy returns the policy that holds for a VM, with its defaults filled in. Its strategy
// is unspecified if neither the VM nor the cluster asks for any special handling.
func (s *State) EvictionPolicy(vm *droverv1.VirtualMachine) *droverv1.EvictionPolicy {
	given := s.Config().GetSpec().GetEvictionPolicy()
	policy := completePolicy(given)
	if own := vm.GetSpec().GetEvictionStrategy(); own != 0 || given == nil {
		policy.EvictionStrategy = own
	}
	return policy
}

// AttemptsSpent reports whether that many migrations are all that a VM's eviction policy allows.
func (s *State) AttemptsSpent(vm *droverv1.VirtualMachine, attempts uint32) bool {
	return attempts >= uint32(s.EvictionPolicy(vm).GetMaxMigrationAttemptsPerVm())
}

// MigrationLimits returns the cluster's limits, with their defaults filled in. Those are KubeVirt's.
func (s *State) MigrationLimits() *droverv1.MigrationLimits {
	limits := &droverv1.MigrationLimits{PerCluster: new(int32(5)), PerSource: new(int32(2)), PerTarget: new(int32(2))}
	proto.Merge(limits, s.Config().GetSpec().GetMigrationLimits())
	return limits
}

// FailoverPolicy returns the cluster's, with its defaults filled in.
func (s *State) FailoverPolicy() *droverv1.FailoverPolicy {
	given := s.Config().GetSpec().GetFailover()
	policy := &droverv1.FailoverPolicy{Automatic: new(true), MaxSilentPercent: new(int32(20))}
	proto.Merge(policy, given)
	policy.After = cmp.Or(given.GetAfter(), durationpb.New(20*time.Second))
	return policy
}

// Wanted reports whether a VM's user wants it to run: it is neither set to Stopped nor being deleted.
func Wanted(vm *droverv1.VirtualMachine) bool {
	return vm.GetSpec().GetPowerState() != droverv1.PowerState_POWER_STATE_STOPPED && vm.GetMetadata().GetDeletionTimestamp() == nil
}

// HighlyAvailable reports whether a VM is started elsewhere when its host dies.
func (s *State) HighlyAvailable(vm *droverv1.VirtualMachine) bool {
	if own := vm.GetSpec().HighlyAvailable; own != nil {
		return *own
	}
	return s.Group(vm).GetAvailabilityPolicy() == droverv1.AvailabilityPolicy_AVAILABILITY_POLICY_HIGHLY_AVAILABLE
}

// RebalanceSpec fills in what a spec leaves out, from the cluster's settings and the defaults.
func (s *State) RebalanceSpec(given *droverv1.RebalanceSpec) *droverv1.RebalanceSpec {
	spec := &droverv1.RebalanceSpec{Tolerance: new(int32(10)), MaxMoves: new(int32(50)), Threshold: new(int32(92))}
	proto.Merge(spec, s.Config().GetSpec().GetRebalance())
	proto.Merge(spec, given)
	return spec
}

// Group returns the spec of a VM's group, or nil.
func (s *State) Group(vm *droverv1.VirtualMachine) *droverv1.VMGroupSpec {
	return Setting[*droverv1.VMGroup](s, vm.GetSpec().GetGroup()).GetSpec()
}

// Hardware returns the spec that a VM runs with or would boot with. Unlike its own, it has a size.
func (s *State) Hardware(vm *droverv1.VirtualMachine) *droverv1.VirtualMachineSpec {
	spec := object.RunningSpec(vm)
	return hardware.Sized(vm, spec, Setting[*droverv1.Flavor](s, spec.GetFlavor()))
}

// NextHardware returns the spec that a VM would boot with after a restart.
func (s *State) NextHardware(vm *droverv1.VirtualMachine) *droverv1.VirtualMachineSpec {
	return hardware.Sized(vm, vm.GetSpec(), Setting[*droverv1.Flavor](s, vm.GetSpec().GetFlavor()))
}
