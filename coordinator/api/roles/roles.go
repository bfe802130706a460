// Package roles says which roles may call each method of the API, and what a role may not see.
package roles

import (
	"strings"

	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// PublicPrefix begins the name of every method of the public API.
const PublicPrefix = "/drover.v1."

// Anonymous is the role of a caller without a certificate.
const Anonymous pki.Role = ""

// A coordinator that calls in its own name holds the authority's key, and so is an admin anyway.
var (
	admins    = []pki.Role{pki.Admin, pki.Coordinator}
	operators = append([]pki.Role{pki.Operator}, admins...)
	viewers   = append([]pki.Role{pki.Viewer}, operators...)
	// A tenant may call some methods of each, and package tenancy then holds the call to their groups.
	owners    = append([]pki.Role{pki.Tenant}, operators...)
	users     = append([]pki.Role{pki.Tenant}, viewers...)
	hostsOnly = []pki.Role{pki.Host}
	certified = append([]pki.Role{pki.Host}, users...)
)

// allowed has who may call each method. One that is not here is refused. What an operator may not
// do with a method that they may call is for package control to say.
var allowed = map[string][]pki.Role{
	"ObjectService/Get":    users,
	"ObjectService/List":   users,
	"ObjectService/Watch":  users,
	"ObjectService/Export": viewers,
	"ObjectService/Apply":  owners,
	"ObjectService/Delete": owners,

	"VirtualMachineService/Explain":         users,
	"VirtualMachineService/Start":           owners,
	"VirtualMachineService/Stop":            owners,
	"VirtualMachineService/Restart":         owners,
	"VirtualMachineService/ConnectDisplay":  owners,
	"VirtualMachineService/Screenshot":      owners,
	"VirtualMachineService/Reboot":          owners,
	"VirtualMachineService/Operate":         owners,
	"VirtualMachineService/CancelOperation": owners,
	"VirtualMachineService/Pause":           owners,
	"VirtualMachineService/Resume":          owners,
	"VirtualMachineService/Migrate":         owners,
	"VirtualMachineService/Console":         owners,
	"VirtualMachineService/ConsoleLog":      owners,
	"VirtualMachineService/Adopt":           admins,
	"VirtualMachineService/Release":         admins,

	"ImageService/Upload": operators,

	"VolumeService/ListPools":    viewers,
	"VolumeService/ListVolumes":  users,
	"VolumeService/DeleteVolume": owners,

	"BackupService/CreateBackup":  owners,
	"BackupService/VerifyBackup":  owners,
	"BackupService/RestoreBackup": owners,
	"BackupService/ScanBackups":   operators,

	"MigrationService/Follow":  users,
	"MigrationService/Cancel":  owners,
	"MigrationService/Resolve": admins,

	"RehearsalService/Rehearse":      operators,
	"RehearsalService/RehearseFleet": operators,
	"RehearsalService/Reopen":        admins,

	"HostService/Cordon":     operators,
	"HostService/Uncordon":   operators,
	"HostService/Label":      operators,
	"HostService/Taint":      operators,
	"HostService/Fence":      operators,
	"HostService/AcceptPool": admins,

	"MaintenanceService/SurveyMobility": viewers,
	"MaintenanceService/Drain":          operators,
	"MaintenanceService/Rebalance":      operators,
	"MaintenanceService/RestartVMs":     operators,
	"MaintenanceService/Maintain":       operators,
	"MaintenanceService/ReportWork":     operators,
	"MaintenanceService/CancelJob":      operators,

	"PlanningService/Capacity":     viewers,
	"PlanningService/Resilience":   viewers,
	"PlanningService/Baseline":     viewers,
	"PlanningService/CompareCPU":   viewers,
	"PlanningService/WhatIf":       viewers,
	"PlanningService/ListOutdated": users,
	"PlanningService/Waves":        viewers,
	"PlanningService/VMDefaults":   users,

	"UsageService/TopVMs":   users,
	"UsageService/TopHosts": viewers,

	"ClusterService/GetStatus":   users,
	"ClusterService/GetHealth":   viewers,
	"ClusterService/ListHazards": viewers,

	"EventService/ListEvents": users,
	"EventService/ListAudit":  admins,

	"MemberService/ListMembers":        viewers,
	"MemberService/AddMember":          admins,
	"MemberService/RemoveMember":       admins,
	"MemberService/TransferLeadership": admins,

	"SnapshotService/Save":    admins,
	"SnapshotService/Restore": admins,
	"SnapshotService/Confirm": admins,

	"AccessService/Join":          append([]pki.Role{Anonymous}, certified...),
	"AccessService/Renew":         {pki.Viewer, pki.Tenant, pki.Operator, pki.Admin, pki.Host},
	"AccessService/WhoAmI":        users,
	"AccessService/SetUserGroups": admins,
	"AccessService/CreateToken":   admins,
	"AccessService/RevokeTokens":  admins,
	"AccessService/ListUsers":     admins,
	"AccessService/RevokeUser":    admins,

	"/drover.node.v1.SessionService/Connect": hostsOnly,
	"/drover.node.v1.SessionService/Check":   hostsOnly,
}

// Certified returns the roles that a certificate can have.
func Certified() []pki.Role { return certified }

// For returns the roles that may call a method.
func For(method string) []pki.Role {
	if strings.HasPrefix(method, "/grpc.health.") || strings.HasPrefix(method, "/grpc.reflection.") {
		return certified
	}
	return allowed[strings.TrimPrefix(method, PublicPrefix)]
}

// hidden stands for a secret.
const hidden = "(hidden)"

// Censor returns an object as a role may see it. It comes before any selector, which could otherwise test a secret.
func Censor(role pki.Role, typed object.Typed) object.Typed {
	switch vm, isVM := typed.(*droverv1.VirtualMachine); {
	case isVM && role == pki.Viewer:
		return trait.WithoutSecrets(vm, hidden)
	case isVM && role == pki.Tenant:
		return tenancy.CensorVM(vm)
	default:
		return typed
	}
}
