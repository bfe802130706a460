package query

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The fields that VMDefaults' error names when the cluster has no single pool or network to choose.
const (
	PoolField    = "vm.spec.disks.pool"
	NetworkField = "vm.spec.interfaces"
)

// VMDefaults fills in what a VM leaves out: its size, its disks' pools and volumes, a cloud-init seed and an interface. It
// chooses among the pools and networks that the VM's group may use.
func VMDefaults(s *state.State, scope tenancy.Scope, request *droverv1.VMDefaultsRequest) (*droverv1.VMDefaultsResponse, error) {
	vm := proto.CloneOf(request.GetVm())
	if vm == nil {
		return nil, invalidField("vm", "is required")
	}
	spec := cmp.Or(vm.GetSpec(), new(droverv1.VirtualMachineSpec))
	vm.Spec = spec
	if spec.GetFlavor() == "" {
		spec.Vcpus = cmp.Or(spec.GetVcpus(), 1)
		spec.Memory = cmp.Or(spec.GetMemory(), "1Gi")
	}
	spec.Group = scope.GroupFor(s, vm)
	if err := scope.CheckGroup(vm); err != nil {
		return nil, err
	}
	allowed := s.Group(vm).GetAllowed()
	pools, networks := poolChoices(s, allowed.GetPools()), among(networkChoices(s), allowed.GetNetworks())
	for i, disk := range spec.GetDisks() {
		if disk.GetPool() == "" {
			if len(pools) != 1 {
				return nil, invalidField(PoolField, "the hosts have "+cmp.Or(spelling.List(pools, "and"), "none"))
			}
			disk.Pool = pools[0]
		}
		disk.Volume = cmp.Or(disk.GetVolume(), state.VolumeNameFor(vm.GetMetadata().GetName(), i, disk.GetFormat()))
		// Without a seed, a cloud image waits for one on the network.
		if disk.GetImage() != "" && spec.GetCloudInit() == nil {
			spec.CloudInit = new(droverv1.CloudInit)
		}
	}
	switch {
	case len(spec.GetInterfaces()) > 0 || request.GetNoNetwork():
	case len(networks) > 1:
		return nil, invalidField(NetworkField, "the hosts have "+spelling.List(networks, "and"))
	case len(networks) == 1:
		spec.Interfaces = []*droverv1.Interface{{Network: networks[0]}}
	}
	return &droverv1.VMDefaultsResponse{Vm: vm}, nil
}

// among returns the names that are allowed. An empty list allows all.
func among(names, allowed []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return len(allowed) > 0 && !slices.Contains(allowed, name) })
}

// poolChoices returns the shared pool if there is exactly one, and otherwise every pool.
func poolChoices(s *state.State, allowed []string) []string {
	isLocal := map[string]bool{}
	for h := range s.Hosts() {
		for _, pool := range h.Status().GetPools() {
			isLocal[pool.GetName()] = isLocal[pool.GetName()] || pool.GetLocal()
		}
	}
	all := among(slices.Sorted(maps.Keys(isLocal)), allowed)
	if shared := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return isLocal[name] }); len(shared) == 1 {
		return shared
	}
	return all
}

func networkChoices(s *state.State) []string {
	var networks []string
	for h := range s.Hosts() {
		networks = append(networks, h.Status().GetNetworks()...)
	}
	slices.Sort(networks)
	return slices.Compact(networks)
}
