package daemon_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The table is written apart from the server's own, so that a change of rights has to be made twice.
var whoMayCall = map[string]string{
	"viewer tenant operator admin coordinator": `ObjectService/Get ObjectService/List ObjectService/Watch VirtualMachineService/Explain
		MigrationService/Follow ClusterService/GetStatus EventService/ListEvents PlanningService/VMDefaults VolumeService/ListVolumes
		PlanningService/ListOutdated UsageService/TopVMs AccessService/WhoAmI`,
	"viewer operator admin coordinator": `ClusterService/GetHealth ObjectService/Export MaintenanceService/SurveyMobility
		MemberService/ListMembers ClusterService/ListHazards
		PlanningService/Capacity PlanningService/Resilience PlanningService/Baseline PlanningService/CompareCPU
		PlanningService/WhatIf PlanningService/Waves VolumeService/ListPools UsageService/TopHosts`,
	"tenant operator admin coordinator": `ObjectService/Apply ObjectService/Delete VirtualMachineService/Start VirtualMachineService/Stop
		VirtualMachineService/Reboot VirtualMachineService/Migrate VirtualMachineService/Console VirtualMachineService/ConsoleLog
		VirtualMachineService/Restart VirtualMachineService/ConnectDisplay VirtualMachineService/Screenshot MigrationService/Cancel
		VirtualMachineService/Operate VirtualMachineService/Pause VirtualMachineService/Resume
		VirtualMachineService/CancelOperation VolumeService/DeleteVolume
		BackupService/CreateBackup BackupService/VerifyBackup BackupService/RestoreBackup`,
	"operator admin coordinator": `RehearsalService/Rehearse RehearsalService/RehearseFleet BackupService/ScanBackups
		ImageService/Upload HostService/Cordon HostService/Uncordon HostService/Label HostService/Taint
		MaintenanceService/Maintain MaintenanceService/ReportWork MaintenanceService/RestartVMs
		HostService/Fence MaintenanceService/Drain MaintenanceService/Rebalance MaintenanceService/CancelJob`,
	"admin coordinator": `VirtualMachineService/Adopt VirtualMachineService/Release MigrationService/Resolve RehearsalService/Reopen
		HostService/AcceptPool EventService/ListAudit AccessService/SetUserGroups
		MemberService/AddMember MemberService/RemoveMember MemberService/TransferLeadership SnapshotService/Save SnapshotService/Restore
		SnapshotService/Confirm AccessService/CreateToken AccessService/RevokeTokens AccessService/ListUsers AccessService/RevokeUser`,
	"viewer tenant operator admin host":                    `AccessService/Renew`,
	"nobody viewer tenant operator admin coordinator host": `AccessService/Join`,
	"host": `SessionService/Connect SessionService/Check`,
	// These are served by agents, or on the Raft port.
	"": `PeerService AgentService LinkService`,
}

func everyMethod(yield func(protoreflect.MethodDescriptor) bool) {
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := 0; strings.HasPrefix(string(file.Package()), "drover.") && i < file.Services().Len(); i++ {
			for j, methods := 0, file.Services().Get(i).Methods(); j < methods.Len(); j++ {
				yield(methods.Get(j))
			}
		}
	}
}

func pathOf(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

// letsIn sends an empty request, and reports whether the access check let it through to any other answer.
func (c *cluster) letsIn(conn *grpc.ClientConn, method protoreflect.MethodDescriptor) bool {
	ctx, cancel := context.WithCancel(c.ctx())
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, pathOf(method))
	if err == nil {
		_ = stream.SendMsg(new(emptypb.Empty)) // RecvMsg has the verdict
		err = stream.RecvMsg(new(emptypb.Empty))
	}
	refusedByTLS := status.Code(err) == codes.Unavailable && apierror.Reason(err) == 0
	return !refusedByTLS && status.Code(err) != codes.Unimplemented && !strings.Contains(status.Convert(err).Message(), "may not call")
}

func TestEveryMethodWithEveryRole(t *testing.T) {
	c := newCluster(t, 1)
	rules := map[string]string{}
	for roles, methods := range whoMayCall {
		for method := range strings.FieldsSeq(methods) {
			rules[method] = roles
		}
	}
	_, anonymous, err := pki.ReadToken(c.token(droverv1.Role_ROLE_HOST, ""))
	if err != nil {
		t.Fatal(err)
	}
	callers := map[string]*tls.Config{"nobody": anonymous}
	for _, role := range []pki.Role{pki.Viewer, pki.Tenant, pki.Operator, pki.Admin, pki.Coordinator, pki.Host, pki.QEMU, "root"} {
		callers[string(role)] = c.issue(role, "a-"+string(role)).ToCoordinator()
	}
	for role, secure := range callers {
		conn := must(client.Connect(c.members[0].config.API.Advertise, secure))
		t.Cleanup(func() { _ = conn.Close() })
		web := c.web(c.members[0], secure, false)
		for method := range everyMethod {
			name := fmt.Sprintf("%s/%s", method.Parent().Name(), method.Name())
			roles, ruled := rules[name]
			if _, elsewhere := rules[string(method.Parent().Name())]; !ruled && !elsewhere {
				t.Errorf("%s has no rule", name)
			} else if want := slices.Contains(strings.Fields(roles), role); c.letsIn(conn, method) != want {
				t.Errorf("%s lets in %s: %t", name, role, !want)
			} else if public := method.ParentFile().Package() == "drover.v1"; web.letsIn(name) != (want && public) {
				t.Errorf("over HTTPS, %s lets in %s: %t", name, role, !want || !public)
			}
		}
	}
}

func TestOnlyACoordinatorSpeaksRaft(t *testing.T) {
	c := newCluster(t, 1)
	c.roles()
	for _, role := range []pki.Role{pki.Host, pki.Admin, pki.QEMU} {
		conn, err := tls.Dial("tcp", c.members[0].config.Raft.Advertise, c.issue(role, "c2").ToCoordinator())
		if err == nil {
			_, err = conn.Read(make([]byte, 1)) // in TLS 1.3 the client finishes first
		}
		if err == nil || !strings.Contains(err.Error(), "bad certificate") {
			t.Errorf("%s gets %v", role, err)
		}
	}
}

func TestAnOperatorCannotReachAHost(t *testing.T) {
	c := newCluster(t, 3)
	_, followers := c.roles()
	operator := c.clientOf(c.issue(pki.Operator, "op"), followers[0])
	with := func(change func(*droverv1.VirtualMachineSpec)) *droverv1.ApplyRequest {
		request := applyOf("web", "a")
		change(request.GetObjects()[0].GetVirtualMachine().GetSpec())
		return request
	}
	for what, request := range map[string]*droverv1.ApplyRequest{
		"a path as a volume": with(func(s *droverv1.VirtualMachineSpec) { s.Disks = []*droverv1.Disk{{Pool: "p", Volume: "/etc/shadow"}} }),
		"a way out of a pool": with(func(s *droverv1.VirtualMachineSpec) {
			s.Disks = []*droverv1.Disk{{Pool: "p", Volume: "../../etc/shadow"}}
		}),
		"a path as a pool": with(func(s *droverv1.VirtualMachineSpec) { s.Disks = []*droverv1.Disk{{Pool: "/etc", Volume: "shadow"}} }),
		"a device": with(func(s *droverv1.VirtualMachineSpec) {
			s.PciDevices, s.NodeSelector = []string{"0000:01:00.0"}, map[string]string{"kubernetes.io/hostname": "h1"}
		}),
		"the settings": {Objects: []*droverv1.Object{object.Wrap(&droverv1.ClusterConfig{Metadata: &droverv1.ObjectMeta{Name: "default"}})}},
	} {
		_, err := operator.Objects.Apply(c.ctx(), request)
		if status.Code(err) != codes.InvalidArgument && status.Code(err) != codes.PermissionDenied {
			t.Errorf("%s: got %v", what, err)
		}
	}
	must(operator.Objects.Apply(c.ctx(), with(func(s *droverv1.VirtualMachineSpec) {
		s.Disks = []*droverv1.Disk{{Pool: "p", Volume: "web.raw"}}
	})))
	must(c.admin().Objects.Apply(c.ctx(), &droverv1.ApplyRequest{
		Objects: []*droverv1.Object{object.Wrap(&droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: "h1"}})},
	}))
	_, errFence := operator.Hosts.Fence(c.ctx(), &droverv1.FenceRequest{Host: "h1", ConfirmOff: true})
	_, errDelete := operator.Objects.Delete(c.ctx(), &droverv1.DeleteRequest{Kind: state.KindHost, Name: "h1"})
	if apierror.Reason(errFence) != apierror.Forbidden || apierror.Reason(errDelete) != apierror.Forbidden {
		t.Errorf("confirming that a host is off gives %v, and deleting it %v", errFence, errDelete)
	}
}
