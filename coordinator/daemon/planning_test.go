package daemon_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// answersAlike asks a follower, and checks that the answer is the one that the CLI works out from an export.
func answersAlike[Request any, Response proto.Message](
	c *cluster, exported *state.State, request *Request,
	remote func(context.Context, *Request, ...grpc.CallOption) (Response, error), local func(*state.State, *Request) (Response, error),
) Response {
	c.Helper()
	got := must(remote(c.ctx(), request))
	want := must(local(exported, request))
	if !proto.Equal(got, want) {
		c.Errorf("the leader answers %v, and an export gives %v", got, want)
	}
	return got
}

func TestAViewerGetsFromTheLeaderWhatAnExportGives(t *testing.T) {
	c := newCluster(t, 3)
	c.startHosts("new", "old")
	admin := c.admin()
	must(admin.Hosts.Cordon(c.ctx(), &droverv1.CordonRequest{Host: "old"}))
	must(admin.Objects.Apply(c.ctx(), applyOf("web", "a")))
	must(admin.VMs.Start(c.ctx(), &droverv1.StartRequest{Vm: "web"}))
	_, followers := c.roles()
	viewer := c.clientOf(c.issue(pki.Viewer, "eve"), followers[0])
	export := must(viewer.Export(c.ctx()))
	s := must(state.Exported(export.Objects, export.Catalogs).Consume())
	api := viewer.Planning

	capacity := answersAlike(c, s, new(droverv1.CapacityRequest), api.Capacity, query.Capacity)
	if all := capacity.GetGroups()[0]; all.GetHosts() != 2 || all.GetOpen() != 1 || all.GetMemory().GetAllocatable() != "32Gi" {
		t.Errorf("the capacity is %v", capacity)
	}
	resilience := answersAlike(c, s, new(droverv1.ResilienceRequest), api.Resilience, query.Resilience)
	if resilience.GetResilient() || resilience.GetLosses()[0].GetStranded()[0].GetVm() != "web" {
		t.Errorf("with the other host cordoned, the resilience is %v", resilience)
	}
	baseline := answersAlike(c, s, new(droverv1.BaselineRequest), api.Baseline, query.Baseline)
	if !strings.HasPrefix(baseline.GetSpec().GetModel(), "Nehalem") || !slices.Contains(baseline.GetHosts()[0].GetGivesUp(), "avx2") {
		t.Errorf("the baseline is %v", baseline)
	}
	pair := &droverv1.CompareCPURequest{
		Guest: &droverv1.CPUOwner{Kind: state.KindVM, Name: "web"}, Host: &droverv1.CPUOwner{Kind: state.KindHost, Name: "old"},
	}
	if verdict := answersAlike(c, s, pair, api.CompareCPU, query.CompareCPU); !slices.Contains(verdict.GetMissing(), "avx2") {
		t.Errorf("the comparison is %v", verdict)
	}

	twin := proto.CloneOf(s.Host("new").Status().GetCpu())
	twin.Features = append(twin.Features, "not-invented-yet")
	purchase := &droverv1.WhatIfRequest{Add: []*droverv1.AddedHost{{Name: "new", Cpu: twin}}, NamedTargets: 1}
	web := answersAlike(c, s, purchase, api.WhatIf, query.WhatIf).GetVms()[0]
	if web.GetBefore() != 0 || !slices.Equal(web.GetTargets(), []string{"new (added)"}) {
		t.Errorf("with another new host, the mobility is %v", web)
	}
	_, err := api.WhatIf(c.ctx(), &droverv1.WhatIfRequest{DropFeatures: []string{"avx22"}})
	c.refused(err, `unknown CPU feature "avx22"`)

	everyHost := &droverv1.WavesRequest{Spec: &droverv1.MaintenanceSpec{All: true, MaxHosts: 1}}
	waves := answersAlike(c, s, everyHost, api.Waves, func(s *state.State, request *droverv1.WavesRequest) (*droverv1.WavesResponse, error) {
		return query.Waves(s, request, nil, nil)
	})
	if len(waves.GetWaves()) != 2 {
		t.Errorf("the waves are %v", waves)
	}

	sketch := &droverv1.VMDefaultsRequest{Vm: &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: "db"},
		Spec:     &droverv1.VirtualMachineSpec{Disks: []*droverv1.Disk{{Image: "debian"}, {Size: "1Gi"}}},
	}}
	_, err = api.VMDefaults(c.ctx(), sketch)
	c.refused(err, "vm.spec.interfaces: the hosts have dmz and lan")
	sketch.NoNetwork = true
	want := &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "1Gi", CloudInit: new(droverv1.CloudInit), Disks: []*droverv1.Disk{
		{Pool: "nfs", Volume: "db.raw", Image: "debian"}, {Pool: "nfs", Volume: "db-2.raw", Size: "1Gi"},
	}}
	if got := must(query.VMDefaults(s, tenancy.Scope{}, sketch)).GetVm().GetSpec(); !proto.Equal(got, want) {
		t.Errorf("the defaults give %v, want %v", got, want)
	}

	// The leader cannot ask these hosts whether a deleted VM has left such a volume, so it avoids the name, unless that was given.
	sketch.Vm.Spec.Disks[1].Volume = "db-2.raw"
	got := must(api.VMDefaults(c.ctx(), sketch)).GetVm().GetSpec()
	if volume := got.GetDisks()[0].GetVolume(); !strings.HasPrefix(volume, "db-") || !strings.HasSuffix(volume, ".raw") {
		t.Errorf("the leader names the first volume %s", volume)
	}
	want.Disks[0].Volume = got.GetDisks()[0].GetVolume()
	if !proto.Equal(got, want) {
		t.Errorf("the leader's defaults give %v, want %v", got, want)
	}
}
