// Package roles says which roles may call each method of the API, and what a role may not see.
package roles

import (
	"strings"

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
	hostsOnly = []pki.Role{pki.Host}
	certified = append([]pki.Role{pki.Host}, viewers...)
)

// allowed has who may call each method. One that is not here is refused. What an operator may not
// do with a method that they may call is for package control to say.
var allowed = map[string][]pki.Role{
	"ObjectService/Get":    viewers,
	"ObjectService/List":   viewers,
	"ObjectService/Watch":  viewers,
	"ObjectService/Export": viewers,
	"ObjectService/Apply":  operators,
	"ObjectService/Delete": operators,

	"VirtualMachineService/Explain":         viewers,
	"VirtualMachineService/Start":           operators,
	"VirtualMachineService/Stop":            operators,
	"VirtualMachineService/Restart":         operators,
	"VirtualMachineService/ConnectDisplay":  operators,
	"VirtualMachineService/Screenshot":      operators,
	"VirtualMachineService/Reboot":          operators,
	"VirtualMachineService/Operate":         operators,
	"VirtualMachineService/CancelOperation": operators,
	"VirtualMachineService/Pause":           operators,
	"VirtualMachineService/Resume":          operators,
	"VirtualMachineService/Migrate":         operators,
	"VirtualMachineService/Console":         operators,
	"VirtualMachineService/ConsoleLog":      operators,
	"VirtualMachineService/Adopt":           admins,
	"VirtualMachineService/Release":         admins,

	"ImageService/Upload": operators,

	"VolumeService/ListPools":    viewers,
	"VolumeService/ListVolumes":  viewers,
	"VolumeService/DeleteVolume": operators,

	"BackupService/CreateBackup":  operators,
	"BackupService/VerifyBackup":  operators,
	"BackupService/RestoreBackup": operators,
	"BackupService/ScanBackups":   operators,

	"MigrationService/Follow":  viewers,
	"MigrationService/Cancel":  operators,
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
	"PlanningService/ListOutdated": viewers,
	"PlanningService/Waves":        viewers,
	"PlanningService/VMDefaults":   viewers,

	"UsageService/TopVMs":   viewers,
	"UsageService/TopHosts": viewers,

	"ClusterService/GetStatus":   viewers,
	"ClusterService/GetHealth":   viewers,
	"ClusterService/ListHazards": viewers,

	"EventService/ListEvents": viewers,
	"EventService/ListAudit":  admins,

	"MemberService/ListMembers":        viewers,
	"MemberService/AddMember":          admins,
	"MemberService/RemoveMember":       admins,
	"MemberService/TransferLeadership": admins,

	"SnapshotService/Save":    admins,
	"SnapshotService/Restore": admins,
	"SnapshotService/Confirm": admins,

	"AccessService/Join":         append([]pki.Role{Anonymous}, certified...),
	"AccessService/Renew":        {pki.Viewer, pki.Operator, pki.Admin, pki.Host},
	"AccessService/CreateToken":  admins,
	"AccessService/RevokeTokens": admins,
	"AccessService/ListUsers":    admins,
	"AccessService/RevokeUser":   admins,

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
	vm, ok := typed.(*droverv1.VirtualMachine)
	if !ok || role != pki.Viewer {
		return typed
	}
	return trait.WithoutSecrets(vm, hidden)
}
