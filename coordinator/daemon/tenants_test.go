package daemon_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func memberOf(group, name string) *droverv1.ApplyRequest {
	request := applyOf(name, "a")
	request.GetObjects()[0].GetVirtualMachine().Spec.Group = group
	return request
}

// withTeams has the VM web in the group shop, ledger in bank, and loose in none. It returns the credentials of a tenant of shop.
func (c *cluster) withTeams(shop *droverv1.VMGroupSpec) *pki.Credentials {
	admin := c.admin()
	c.eventually("the cluster has its level", func() bool {
		_, err := admin.Objects.Apply(c.ctx(), &droverv1.ApplyRequest{Objects: []*droverv1.Object{
			object.Wrap(&droverv1.VMGroup{Metadata: &droverv1.ObjectMeta{Name: "shop"}, Spec: shop}),
			object.Wrap(&droverv1.VMGroup{Metadata: &droverv1.ObjectMeta{Name: "bank"}}),
		}})
		_, errGroups := admin.Access.SetUserGroups(c.ctx(), &droverv1.SetUserGroupsRequest{Name: "ada", Groups: []string{"shop"}})
		return err == nil && errGroups == nil
	})
	for name, group := range map[string]string{"web": "shop", "ledger": "bank", "loose": ""} {
		must(admin.Objects.Apply(c.ctx(), memberOf(group, name)))
	}
	return c.issue(pki.Tenant, "ada")
}

// requestsAbout has a request for each method that a tenant may call with a name. Another is listed with "".
var requestsAbout = map[string]string{
	"Get": "{kind: VirtualMachine, name: NAME}", "Delete": "{kind: VirtualMachine, name: NAME}", "TopVMs": "{names: [NAME]}",
	"Start": "{vm: NAME}", "Stop": "{vm: NAME}", "Restart": "{vm: NAME}", "Reboot": "{vm: NAME}", "Pause": "{vm: NAME}",
	"Resume": "{vm: NAME}", "Migrate": "{vm: NAME, dryRun: true}", "Explain": "{vm: NAME}", "CancelOperation": "{vm: NAME}",
	"Console": "{vm: NAME}", "ConsoleLog": "{vm: NAME}", "ConnectDisplay": "{vm: NAME}", "Screenshot": "{vm: NAME}",
	"Operate": "{vm: NAME, action: {clone: {name: copy}}}", "CreateBackup": "{vm: NAME, pool: p}",

	// These need hosts, and are tried on the lab.
	"Follow": "", "Cancel": "", "VerifyBackup": "", "RestoreBackup": "", "ListVolumes": "", "DeleteVolume": "", "ListOutdated": "",
	// These are tried below.
	"List": "", "Watch": "", "Apply": "", "ListEvents": "", "WhoAmI": "",
	// These name no VM.
	"VMDefaults": "", "GetStatus": "", "Join": "", "Renew": "",
}

func TestAnotherTeamsVMIsAnsweredLikeOneThatDoesNotExist(t *testing.T) {
	c := newCluster(t, 3)
	ada := c.withTeams(nil)
	_, followers := c.roles()
	conn := c.dial(followers[0], ada)
	c.eventually("the follower knows the tenant", func() bool {
		_, err := droverv1.NewVirtualMachineServiceClient(conn).ConsoleLog(c.ctx(), &droverv1.ConsoleLogRequest{Vm: "web"})
		return err == nil
	})
	answerAbout := func(method protoreflect.MethodDescriptor, name string) string {
		request := dynamicpb.NewMessage(method.Input())
		must(0, manifest.Unmarshal("request", []byte(strings.ReplaceAll(requestsAbout[string(method.Name())], "NAME", name)), request))
		stream := must(conn.NewStream(c.ctx(), &grpc.StreamDesc{ServerStreams: true}, pathOf(method)))
		must(0, stream.SendMsg(request))
		return strings.ReplaceAll(fmt.Sprint(stream.RecvMsg(new(emptypb.Empty))), `"`+name+`"`, "NAME")
	}
	for method := range everyMethod {
		request, listed := requestsAbout[string(method.Name())]
		if !slices.Contains(roles.For(pathOf(method)), pki.Tenant) {
			continue
		} else if !listed {
			t.Errorf("a tenant may call %s, and nothing tests that it keeps them to their groups", method.Name())
		}
		if request == "" {
			continue
		}
		// The first name is near enough to a hidden one to be suggested.
		for _, name := range []string{"ledgers", "ledger", "loose"} {
			if got := answerAbout(method, name); !strings.HasSuffix(got, "code = NotFound desc = VM NAME not found") {
				t.Errorf("%s of %s: %s", method.Name(), name, got)
			}
		}
		if got := answerAbout(method, "web"); method.Name() != "Delete" && strings.Contains(got, "not found") {
			t.Errorf("%s of their own VM: %s", method.Name(), got)
		}
		must(c.admin().Objects.Apply(c.ctx(), memberOf("shop", "web")))
	}
}

func TestATenantListsWatchesAndAppliesOnlyTheirOwn(t *testing.T) {
	c := newCluster(t, 1)
	ada, admin := c.clientOf(c.withTeams(nil)), c.admin()
	lists := func(kind droverv1.Kind, want string) {
		t.Helper()
		var names []string
		for _, typed := range must(ada.List(c.ctx(), &droverv1.ListRequest{Kind: kind})) {
			names = append(names, typed.GetMetadata().GetName())
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	lists(state.KindVM, "web")
	lists(state.KindGroup, "shop")
	if _, err := ada.List(c.ctx(), &droverv1.ListRequest{Kind: state.KindHost}); apierror.Reason(err) != apierror.Forbidden {
		t.Errorf("listing hosts gives %v", err)
	}
	shop := &droverv1.VMGroup{Metadata: &droverv1.ObjectMeta{Name: "shop"}}
	ownGroup := &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(shop)}}
	for phrase, request := range map[string]*droverv1.ApplyRequest{
		"taken by a VM outside your groups": memberOf("shop", "ledger"), "VM web must be shop": memberOf("bank", "web"),
		"VM new must be shop": memberOf("banks", "new"), "may apply only VMs": ownGroup,
	} {
		if _, err := ada.Objects.Apply(c.ctx(), request); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}

	watch := must(ada.Objects.Watch(c.ctx(), &droverv1.WatchRequest{Kind: state.KindVM}))
	sees := func(change droverv1.ChangeType, name string) {
		t.Helper()
		next := must(watch.Recv())
		for next.GetObject() == nil {
			next = must(watch.Recv())
		}
		if next.GetType() != change || next.GetObject().GetVirtualMachine().GetMetadata().GetName() != name {
			t.Fatalf("the watch has %v, want %s %s", next, change, name)
		}
	}
	sees(droverv1.ChangeType_CHANGE_TYPE_ADDED, "web")
	must(admin.Objects.Delete(c.ctx(), &droverv1.DeleteRequest{Kind: state.KindVM, Name: "ledger"}))
	must(ada.Objects.Apply(c.ctx(), memberOf("", "cart")))
	sees(droverv1.ChangeType_CHANGE_TYPE_ADDED, "cart")
	must(admin.Objects.Apply(c.ctx(), memberOf("bank", "web")))
	sees(droverv1.ChangeType_CHANGE_TYPE_DELETED, "web")

	// A deletion can be sent again, and its event outlasts the VM.
	for range 2 {
		must(ada.Objects.Delete(c.ctx(), &droverv1.DeleteRequest{Kind: state.KindVM, Name: "cart", RequestId: "once"}))
	}
	if events := fmt.Sprint(must(ada.ListEvents(c.ctx(), new(droverv1.ListEventsRequest)))); !strings.Contains(events, "cart") ||
		strings.Contains(events, "ledger") {
		t.Errorf("the events are %s", events)
	}

	must(admin.Access.SetUserGroups(c.ctx(), &droverv1.SetUserGroupsRequest{Name: "ada", Groups: []string{"shop", "bank"}}))
	lists(state.KindVM, "web")
	want := &droverv1.WhoAmIResponse{Name: "ada", Role: droverv1.Role_ROLE_TENANT, Groups: []string{"bank", "shop"}}
	if me := must(ada.Access.WhoAmI(c.ctx(), new(droverv1.WhoAmIRequest))); !proto.Equal(me, want) {
		t.Errorf("the tenant is %v", me)
	}
	if vms := must(c.clientOf(c.issue(pki.Tenant, "stranger")).List(c.ctx(), &droverv1.ListRequest{Kind: state.KindVM})); len(vms) > 0 {
		t.Errorf("a tenant of whom the cluster knows nothing sees %v", vms)
	}
}

func TestAQuotaHoldsUnderConcurrentCalls(t *testing.T) {
	const quota, callers = 10, 60
	c := newCluster(t, 3)
	ada := c.withTeams(&droverv1.VMGroupSpec{Quota: &droverv1.GroupAmounts{Vcpus: new(uint32(quota))}})
	var clients []*client.Client
	for _, m := range c.members {
		clients = append(clients, c.clientOf(ada, m))
	}
	var created atomic.Int32
	var calls sync.WaitGroup
	ctx := c.ctx()
	for i := range callers {
		calls.Go(func() {
			if _, err := clients[i%len(clients)].Objects.Apply(ctx, memberOf("", fmt.Sprint("vm-", i))); err == nil {
				created.Add(1)
			} else if apierror.Reason(err) != apierror.Quota {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	shop := must(client.Get[*droverv1.VMGroup](ctx, clients[0], "shop"))
	if used := shop.GetStatus().GetUsed().GetVcpus(); created.Load() != quota-1 || used != quota {
		t.Errorf("%d VMs were created beside web, and the group has %d vCPUs", created.Load(), used)
	}
}
