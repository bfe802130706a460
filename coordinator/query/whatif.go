package query

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DropFeaturesField is the field that WhatIf's error names for a feature that it does not know.
const DropFeaturesField = "dropFeatures"

// unknownFeature replaces the features of an added host that nothing in the cluster knows. No guest can need them,
// and package cpu remembers every name that it sees, so callers could otherwise fill the leader's memory.
const unknownFeature = "unknown-feature"

// Mobility says where each running VM could migrate, the least mobile first.
func Mobility(s *state.State, request *droverv1.SurveyMobilityRequest) ([]*droverv1.Mobility, error) {
	return survey(s, s, request, "")
}

// survey is planner.Survey, with each VM as far behind as it would be once the hosts that are left out had been deleted.
func survey(before, after *state.State, request *droverv1.SurveyMobilityRequest, target string) ([]*droverv1.Mobility, error) {
	vms, err := planner.Survey(before, after, request, target)
	if err != nil || len(request.GetWithout()) == 0 {
		return vms, err
	}
	cluster := describe(after)
	cluster.Objects = slices.DeleteFunc(cluster.Objects, func(typed object.Typed) bool {
		switch o := typed.(type) {
		case *droverv1.Host:
			return slices.Contains(request.GetWithout(), o.GetMetadata().GetName())
		case *droverv1.VirtualMachine:
			return slices.Contains(request.GetWithout(), o.GetStatus().GetHost())
		default:
			return object.KindOf(typed) == state.KindMigration || object.Steps(typed) != nil
		}
	})
	retired, err := cluster.State()
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%v", err)
	}
	fleet := scheduler.Of(retired)
	renewals := planner.NewRenewals(fleet)
	for _, m := range vms {
		if vm := retired.VM(m.GetVm()); vm.GetStatus().GetHost() != "" {
			m.Outdated = renewals.Of(vm, fleet.Reach(vm).Shape)
		}
	}
	return vms, nil
}

// Outdated says which running VMs have fallen behind their hosts.
func Outdated(s *state.State, scope tenancy.Scope, request *droverv1.ListOutdatedRequest) (*droverv1.ListOutdatedResponse, error) {
	names, fleet := slices.Sorted(slices.Values(request.GetVms())), scheduler.Of(s)
	response, renewals := new(droverv1.ListOutdatedResponse), planner.NewRenewals(fleet)
	groups := map[*droverv1.Outdated]*droverv1.OutdatedVMs{}
	for vm := range s.VMs() {
		name := vm.GetMetadata().GetName()
		if _, chosen := slices.BinarySearch(names, name); !chosen && len(names) > 0 || vm.GetStatus().GetHost() == "" || !scope.Sees(s, vm) {
			continue
		}
		outdated := renewals.Of(vm, fleet.Reach(vm).Shape)
		if outdated == nil {
			continue
		}
		if groups[outdated] == nil {
			groups[outdated] = &droverv1.OutdatedVMs{Outdated: outdated}
			response.Groups = append(response.Groups, groups[outdated])
		}
		groups[outdated].Vms = append(groups[outdated].Vms, name)
	}
	return response, nil
}

// WhatIf is Mobility after a change to the hosts. For an upgrade, the answer has the rollout in its place.
func WhatIf(before *state.State, request *droverv1.WhatIfRequest) (*droverv1.WhatIfResponse, error) {
	response := new(droverv1.WhatIfResponse)
	var after *state.State
	var err error
	if request.GetUpgradeLike() != "" || request.GetUpgradeSelector() != "" {
		response.Rollout, after, err = rollOut(before, request)
	} else {
		after, response.Vms, err = alter(before, request)
	}
	if err != nil {
		return nil, err
	}
	for h := range after.Hosts() {
		if !h.CPU.Described() {
			response.HostsWithoutCpu = append(response.HostsWithoutCpu, h.Name)
		}
		if h.Status().GetPlatform() == nil {
			response.HostsWithoutPlatform = append(response.HostsWithoutPlatform, h.Name)
		}
	}
	return response, nil
}

// alter adds the hosts of a request and drops its features, and returns the state and the mobility afterwards.
func alter(before *state.State, request *droverv1.WhatIfRequest) (*state.State, []*droverv1.Mobility, error) {
	cluster := describe(before)
	change, err := changeOf(before, cluster, request)
	if err != nil {
		return nil, nil, err
	}
	after := before
	if change.Alters() {
		after, err = change.Apply(cluster).State()
		if err != nil {
			return nil, nil, apierror.New(apierror.Invalid, "%v", err)
		}
	}
	asked := &droverv1.SurveyMobilityRequest{Without: request.GetWithout(), NamedTargets: request.GetNamedTargets()}
	vms, err := survey(before, after, asked, request.GetTarget())
	return after, vms, err
}

// describe returns a description that shares the state's objects.
func describe(s *state.State) state.Description {
	cluster := state.Description{Fallback: s.Fallback(), Catalogs: map[string]*cpu.Catalog{}}
	for _, kind := range state.Kinds() {
		cluster.Objects = slices.AppendSeq(cluster.Objects, s.List(kind, ""))
	}
	for h := range s.Hosts() {
		if h.CPU.Catalog != nil {
			cluster.Catalogs[h.Status().GetCpuCatalog()] = h.CPU.Catalog
		}
	}
	return cluster
}

func changeOf(s *state.State, cluster state.Description, request *droverv1.WhatIfRequest) (change planner.WhatIf, _ error) {
	var known cpu.Set
	for _, catalog := range s.Catalogs() {
		known = known.Plus(catalog.Features())
	}
	for h := range s.Hosts() {
		known = known.Plus(h.CPU.Features)
	}
	for _, text := range request.GetDropFeatures() {
		name, _, err := cpu.ParseFeature(text)
		if err != nil {
			return change, invalidField(DropFeaturesField, err.Error())
		}
		if !known.Has(name) {
			return change, invalidField(DropFeaturesField, fmt.Sprintf("unknown CPU feature %q%s", name, spelling.Suggest(name, known.Names())))
		}
		change.Drop = change.Drop.Plus(cpu.NewSet(name))
	}
	if len(request.GetAdd()) == 0 {
		return change, nil
	}
	for vm := range s.VMs() {
		known = known.Plus(cpu.NewSet(vm.GetStatus().GetCpu().GetFeatures()...))
	}
	change.Add = HostsToAdd(cluster, request.GetAdd())
	for _, host := range change.Add {
		features := host.GetStatus().GetCpu().GetFeatures()
		for i, name := range features {
			if !known.Has(cpu.FeatureName(name)) {
				features[i] = unknownFeature
			}
		}
	}
	return change, nil
}

// HostsToAdd turns the descriptions of new hosts into objects for a cluster. Each gets a name that the cluster does
// not have yet, and those machine types of the cluster's VMs that it can be assumed to have.
func HostsToAdd(cluster state.Description, added []*droverv1.AddedHost) (hosts []*droverv1.Host) {
	taken, typesInUse := map[string]bool{}, map[string]bool{}
	for _, typed := range cluster.Objects {
		switch o := typed.(type) {
		case *droverv1.Host:
			taken[o.GetMetadata().GetName()] = true
		case *droverv1.VirtualMachine:
			typesInUse[o.GetStatus().GetMachineType()] = true
		}
	}
	for _, given := range added {
		name := given.GetName()
		for taken[name] {
			name += " (added)"
		}
		status := &droverv1.HostStatus{Cpu: proto.CloneOf(given.GetCpu()), CpuModels: given.GetCpuModels(), Accelerator: given.GetAccelerator()}
		if newest := given.GetNewestMachineType(); newest != "" {
			types := append(slices.Collect(maps.Keys(typesInUse)), newest)
			types = slices.DeleteFunc(types, func(wanted string) bool { return !mayHaveMachineType(newest, wanted) })
			status.MachineTypes = slices.Compact(slices.Sorted(slices.Values(types)))
		}
		hosts = append(hosts, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: name, Labels: given.GetLabels()}, Status: status})
	}
	return hosts
}
