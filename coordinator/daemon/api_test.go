package daemon_test

import (
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestListsArePagedAndSelected(t *testing.T) {
	c := newCluster(t, 1)
	admin := c.admin()
	for i := range 7 {
		must(admin.Objects.Apply(c.ctx(), applyOf(fmt.Sprint("vm", i), []string{"even", "odd"}[i%2])))
	}
	request := &droverv1.ListRequest{
		Kind: state.KindVM, LabelSelector: "app in (even)", FieldSelector: "status.phase=Stopped,metadata.name!=vm2", PageSize: 2,
	}
	var pages []string
	for more := true; more; more = request.GetPageToken() != "" {
		page := must(admin.Objects.List(c.ctx(), request))
		for _, o := range page.GetObjects() {
			pages = append(pages, o.GetVirtualMachine().GetMetadata().GetName())
		}
		pages, request.PageToken = append(pages, "|"), page.GetNextPageToken()
	}
	if got := strings.Join(pages, " "); got != "vm0 vm4 | vm6 |" {
		t.Errorf("the pages are %s", got)
	}
	for _, bad := range []*droverv1.ListRequest{
		{}, {Kind: 99}, {Kind: state.KindVM, LabelSelector: "a in"}, {Kind: state.KindVM, FieldSelector: "status.colour=red"},
		{Kind: state.KindVM, PageToken: "?"},
	} {
		if _, err := admin.Objects.List(c.ctx(), bad); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}

func TestAFollowerPassesOnAnswersAndErrorsWhole(t *testing.T) {
	c := newCluster(t, 3)
	_, followers := c.roles()
	admin := c.admin(followers[0])
	created := must(admin.Objects.Apply(c.ctx(), applyOf("web", "a"))).GetResults()[0].GetObject()
	must(admin.Objects.Apply(c.ctx(), applyOf("web", "b")))
	if _, err := admin.Objects.Apply(c.ctx(), &droverv1.ApplyRequest{
		Objects: []*droverv1.Object{created},
	}); status.Code(err) != codes.Aborted || apierror.Reason(err) != apierror.Conflict {
		t.Errorf("an old version gives %v", err)
	}
	invalid := applyOf("db", "a")
	invalid.GetObjects()[0].GetVirtualMachine().Spec.Cpu = &droverv1.CPUSpec{Features: []string{"avx3"}}
	_, err := admin.Objects.Apply(c.ctx(), invalid)
	detail, _ := apierror.Detail[*errdetails.BadRequest](err)
	if len(detail.GetFieldViolations()) != 1 || detail.GetFieldViolations()[0].GetField() != "objects[0].spec.cpu.features[0]" {
		t.Errorf("an unknown feature gives %v with %v", err, detail)
	}
}

func TestAWatchAndARequestIDOutliveTheLeader(t *testing.T) {
	c := newCluster(t, 3)
	admin := c.admin()
	first := applyOf("first", "a")
	first.RequestId = "r1"
	must(admin.Objects.Apply(c.ctx(), first))

	next, stop := iter.Pull2(admin.Watch(c.ctx(), &droverv1.WatchRequest{Kind: state.KindVM, LabelSelector: "app=a"}))
	defer stop()
	expect := func(want string) {
		t.Helper()
		for {
			change, err, _ := next()
			got := spelling.Of(change.GetType()) + " " + change.GetObject().GetVirtualMachine().GetMetadata().GetName()
			if got == want {
				return
			} else if err != nil || got != "Bookmark " {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
		}
	}
	expect("Added first")
	expect("Bookmark ")

	leader, _ := c.roles()
	must(admin.Objects.Delete(c.ctx(), &droverv1.DeleteRequest{Kind: state.KindVM, Name: "first"}))
	c.takeDown(leader)
	must(admin.Objects.Apply(c.ctx(), first))
	must(admin.Objects.Apply(c.ctx(), applyOf("second", "a")))
	must(admin.Objects.Apply(c.ctx(), applyOf("second", "b")))
	expect("Deleted first")
	expect("Added second") // and not first, whose retry did nothing
	expect("Deleted second")

	for _, err := range admin.Watch(c.ctx(), &droverv1.WatchRequest{Kind: state.KindVM, AfterRevision: 1000}) {
		if status.Code(err) != codes.OutOfRange {
			t.Fatalf("a revision that never was gives %v", err)
		}
	}
}

func TestWithoutAQuorumNothingIsReadOrWritten(t *testing.T) {
	c := newCluster(t, 5)
	leader, followers := c.roles()
	c.takeDown(followers[0])
	c.takeDown(followers[1])
	must(c.admin().Objects.Apply(c.ctx(), applyOf("web", "a")))

	conn := c.dial(leader, c.issue(pki.Admin, "test"))
	serving := func() bool {
		return must(grpc_health_v1.NewHealthClient(conn).Check(c.ctx(), nil)).GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
	}
	// Health lags behind an election. Only after it has been good does bad health show that the leader has stepped down.
	c.eventually("the leader calls itself healthy", serving)
	c.takeDown(followers[2])
	c.eventually("the leader has stepped down", func() bool { return !serving() })
	_, err := droverv1.NewObjectServiceClient(conn).Apply(c.ctx(), applyOf("db", "a"))
	if apierror.Reason(err) != apierror.NoLeader || !strings.Contains(err.Error(), "3 of the 5 coordinators must be up") {
		t.Errorf("got %v", err)
	}

	c.start(followers[0])
	if vms := must(client.All[*droverv1.VirtualMachine](c.ctx(), c.admin())); len(vms) != 1 {
		t.Errorf("the cluster has %v", vms)
	}
}

func TestAMemberThatMissedTheLogCatchesUpFromASnapshot(t *testing.T) {
	c := newCluster(t, 3)
	leader, followers := c.roles()
	admin, behind := c.admin(), followers[0]
	c.takeDown(behind)
	for i := range 20 {
		must(admin.Objects.Apply(c.ctx(), applyOf(fmt.Sprint("vm", i), "a")))
	}
	hasSnapshot := func(m *member) bool {
		return slices.ContainsFunc(must(filepath.Glob(m.config.DataDir+"/snapshots/*")), func(path string) bool {
			return !strings.HasSuffix(path, ".tmp")
		})
	}
	c.eventually("the leader has a snapshot", func() bool { return hasSnapshot(leader) })
	c.start(behind)
	c.takeDown(followers[1])
	must(admin.Objects.Apply(c.ctx(), applyOf("last", "a")))

	// Only the member that was behind has the last entry now, so it must lead.
	c.takeDown(leader)
	c.start(followers[1])
	leader, _ = c.roles()
	if leader != behind {
		t.Fatalf("%s leads", leader.config.Credentials.Identity)
	}
	if vms := must(client.All[*droverv1.VirtualMachine](c.ctx(), admin)); len(vms) != 21 {
		t.Errorf("it has %d VMs", len(vms))
	}
}

func TestAnAgentIsSentToTheLeaderAndGivenItsVMs(t *testing.T) {
	c := newCluster(t, 3)
	leader, followers := c.roles()
	connect := func(m *member) (nodev1.SessionService_ConnectClient, error) {
		stream := must(nodev1.NewSessionServiceClient(c.dial(m, c.issue(pki.Host, "h1"))).Connect(c.ctx()))
		_ = stream.Send(&nodev1.ConnectRequest{Report: &nodev1.Report{Host: &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_READY}}})
		_, err := stream.Recv()
		return stream, err
	}
	c.eventually("a follower names the leader", func() bool {
		_, err := connect(followers[0])
		redirect, _ := apierror.Detail[*nodev1.Redirect](err)
		return redirect.GetAddress() == leader.config.API.Advertise
	})
	stream := must(connect(leader))
	if _, err := connect(leader); apierror.Reason(err) != apierror.InUse {
		t.Errorf("a second agent of the same name gets %v", err)
	}

	admin := c.admin()
	must(admin.Objects.Apply(c.ctx(), applyOf("web", "a")))
	must(admin.VMs.Start(c.ctx(), &droverv1.StartRequest{Vm: "web"}))
	told := must(stream.Recv()).GetAssignments()
	if len(told.GetVms()) != 1 || told.GetVms()[0].GetAction() != nodev1.Action_ACTION_START || told.GetPosition().GetEpoch() == 0 {
		t.Errorf("the agent is told %v", told)
	}
	if err := stream.CloseSend(); err != nil {
		t.Fatal(err)
	}
	if err := admin.WaitFor(c.ctx(), state.KindVM, "web", func(typed object.Typed) (bool, error) {
		vm, _ := typed.(*droverv1.VirtualMachine)
		return vm.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_UNKNOWN, nil
	}); err != nil {
		t.Error(err)
	}
}

func TestCreateOnlyKeepsWhatExists(t *testing.T) {
	c := newCluster(t, 1)
	admin := c.admin()
	first, second := applyOf("web", "first"), applyOf("web", "second")
	first.CreateOnly, first.RequestId, second.CreateOnly = true, "once", true
	must(admin.Objects.Apply(c.ctx(), first))
	must(admin.Objects.Apply(c.ctx(), first)) // a retry is not a second creation
	_, err := admin.Objects.Apply(c.ctx(), second)
	c.refused(err, "exists already")
	if app := must(client.Get[*droverv1.VirtualMachine](c.ctx(), admin, "web")).GetMetadata().GetLabels()["app"]; app != "first" {
		t.Errorf("the VM is the %s", app)
	}
}
