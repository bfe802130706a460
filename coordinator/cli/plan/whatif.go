package plan

import (
	"context"
	"slices"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// unknownHost stands for the host of a guest that is known only by its XML.
const unknownHost = "(unknown)"

// beyondCPU is what a description of CPUs alone cannot tell.
const beyondCPU = "firmware, networks, discs, kernels, security drivers and the versions of libvirt and QEMU"

var whatIfQuery = env.Query[droverv1.WhatIfRequest, droverv1.WhatIfResponse]{
	Remote: droverv1.PlanningServiceClient.WhatIf,
	Local:  query.WhatIf,
}

// whatIf returns the mobility after the change that the flags describe. Files of XML stand in for the cluster.
func (a *app) whatIf(ctx context.Context, files []string, options *mobilityOptions, named uint32) ([]*droverv1.Mobility, error) {
	if len(files) > 0 && options.Offline() {
		return nil, env.WrongCallf("give files or --from, not both; to add hosts to a described cluster, use --add")
	}
	catalog, err := a.Catalog(options.Planning)
	if err != nil {
		return nil, err
	}
	request := &droverv1.WhatIfRequest{Without: options.without, DropFeatures: options.drop, NamedTargets: named, Target: options.to}
	added, err := a.readCPUs(options.add, catalog)
	if err != nil {
		return nil, err
	}
	for _, m := range added {
		if m.IsGuest {
			return nil, env.WrongCallf("--add takes hosts, and %s is a guest", m.Name)
		}
		request.Add = append(request.Add, asAddedHost(m))
	}
	var response *droverv1.WhatIfResponse
	if len(files) > 0 {
		response, err = a.whatIfInFiles(files, catalog, request)
	} else {
		response, err = whatIfQuery.Ask(ctx, a.Env, options.Planning, request)
	}
	if err != nil {
		return nil, env.ForFlags(err, map[string]string{query.DropFeaturesField: "--drop-feature: "})
	}
	a.noteUnjudged(response)
	return response.GetVms(), nil
}

func (a *app) noteUnjudged(response *droverv1.WhatIfResponse) {
	if hosts := withoutUnknownHost(response.GetHostsWithoutCpu()); len(hosts) > 0 {
		a.Notef("warning: CPUs are not judged on %s, as nothing describes them", spelling.Some(hosts, env.ShownHosts))
	}
	if hosts := withoutUnknownHost(response.GetHostsWithoutPlatform()); len(hosts) > 0 {
		a.Notef("note: %s are not judged on %s, for lack of status.platform", beyondCPU, spelling.Some(hosts, env.ShownHosts))
	}
}

func withoutUnknownHost(hosts []string) []string {
	return slices.DeleteFunc(hosts, func(name string) bool { return name == unknownHost })
}

// whatIfInFiles takes the domains in some files for a cluster's VMs, and the other CPUs for its hosts.
func (a *app) whatIfInFiles(files []string, catalog *cpu.Catalog, request *droverv1.WhatIfRequest) (*droverv1.WhatIfResponse, error) {
	found, err := a.readMachines(files, catalog)
	if err != nil {
		return nil, err
	}
	cluster := state.Description{Fallback: catalog}
	cluster.Objects = append(cluster.Objects, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: unknownHost}})
	var hosts []*droverv1.AddedHost
	for _, m := range found {
		switch {
		case m.noCPU != nil:
			a.Notef("warning: %s is left out: %v", m.Name, m.noCPU)
		case m.IsGuest:
			cluster.Objects = append(cluster.Objects, &droverv1.VirtualMachine{
				Metadata: &droverv1.ObjectMeta{Name: m.Name},
				Spec:     new(droverv1.VirtualMachineSpec),
				Status:   &droverv1.VirtualMachineStatus{Host: unknownHost, Cpu: m.Proto(), MachineType: m.MachineType, Accelerator: m.Accelerator},
			})
		default:
			hosts = append(hosts, asAddedHost(&m.Machine))
		}
	}
	// They are added one at a time, so that two files with the same name give two hosts.
	for _, host := range hosts {
		cluster.Objects = append(cluster.Objects, query.HostsToAdd(cluster, []*droverv1.AddedHost{host})[0])
	}
	s, err := cluster.Consume()
	if err != nil {
		return nil, env.WrongCall(err)
	}
	return query.WhatIf(s, request)
}

func asAddedHost(m *query.Machine) *droverv1.AddedHost {
	return &droverv1.AddedHost{
		Name: m.Name, Labels: m.Labels, Cpu: m.Proto(), CpuModels: m.Usable, Accelerator: m.Accelerator, NewestMachineType: m.MachineType,
	}
}
