package query

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The fields that VMDefaults' error names when the cluster has no single pool or network to choose.
const (
	PoolField    = "vm.spec.disks.pool"
	NetworkField = "vm.spec.interfaces"
)

// VMDefaults fills in what a VM leaves out: its size, its disks' pools and volumes, a cloud-init seed and an interface.
func VMDefaults(s *state.State, request *droverv1.VMDefaultsRequest) (*droverv1.VMDefaultsResponse, error) {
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
	pools, networks := poolChoices(s), networkChoices(s)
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

// poolChoices returns the shared pool if there is exactly one, and otherwise every pool.
func poolChoices(s *state.State) []string {
	isLocal := map[string]bool{}
	for h := range s.Hosts() {
		for _, pool := range h.Status().GetPools() {
			isLocal[pool.GetName()] = isLocal[pool.GetName()] || pool.GetLocal()
		}
	}
	all := slices.Sorted(maps.Keys(isLocal))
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
