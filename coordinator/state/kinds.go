package state

import (
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The kinds, by shorter names.
const (
	KindVM             = droverv1.Kind_KIND_VIRTUAL_MACHINE
	KindHost           = droverv1.Kind_KIND_HOST
	KindMigration      = droverv1.Kind_KIND_MIGRATION
	KindConfig         = droverv1.Kind_KIND_CLUSTER_CONFIG
	KindAggregate      = droverv1.Kind_KIND_HOST_AGGREGATE
	KindFlavor         = droverv1.Kind_KIND_FLAVOR
	KindClass          = droverv1.Kind_KIND_PRIORITY_CLASS
	KindBudget         = droverv1.Kind_KIND_DISRUPTION_BUDGET
	KindGroup          = droverv1.Kind_KIND_VM_GROUP
	KindDrain          = droverv1.Kind_KIND_DRAIN
	KindRebalance      = droverv1.Kind_KIND_REBALANCE
	KindMaintenance    = droverv1.Kind_KIND_MAINTENANCE
	KindRehearsal      = droverv1.Kind_KIND_REHEARSAL
	KindClosedPair     = droverv1.Kind_KIND_CLOSED_PAIR
	KindBackup         = droverv1.Kind_KIND_BACKUP
	KindRollingRestart = droverv1.Kind_KIND_ROLLING_RESTART
	KindBackupPolicy   = droverv1.Kind_KIND_BACKUP_POLICY
	KindImage          = droverv1.Kind_KIND_IMAGE
)

// KindInfo is what the coordinator has to know about a kind, beyond its definition in object.proto.
type KindInfo struct {
	Kind droverv1.Kind
	// RecordOf is the command that makes the cluster create an object of this kind. If it is set, the kind cannot be applied.
	RecordOf string
	// AdminApplies and AdminDeletes are set if an operator may not.
	AdminApplies, AdminDeletes bool
	Tenants                    TenantAccess

	// references returns the objects that one of this kind names, and that must exist.
	references func(object.Typed) []Reference
	placement  placementEffect
}

// TenantAccess is what a user who is limited to some groups may do with a kind.
type TenantAccess int

const (
	// TenantsBarred lets them do nothing.
	TenantsBarred TenantAccess = iota
	// TenantsReadAll lets them read every object, as their VMs can refer to it.
	TenantsReadAll
	// TenantsReadOwn lets them read those of their groups.
	TenantsReadOwn
	// TenantsOwn also lets them change and delete those.
	TenantsOwn
)

// placementEffect says when an object can alter where VMs may go.
type placementEffect int

const (
	always placementEffect = iota
	// whenEdited is for a kind that counts only for the VMs that name it. None does when it is created or deleted.
	whenEdited
	never
)

// kinds has every kind, each after those that it can refer to. Snapshots and exports are written in this order.
var kinds = []KindInfo{
	{Kind: KindConfig, AdminApplies: true, AdminDeletes: true},
	{Kind: KindClass, Tenants: TenantsReadAll, placement: whenEdited},
	{Kind: KindFlavor, Tenants: TenantsReadAll, placement: whenEdited},
	{Kind: KindGroup, Tenants: TenantsReadOwn, placement: whenEdited, references: groupReferences},
	{Kind: KindBudget},
	{Kind: KindImage, Tenants: TenantsReadAll, placement: never},
	{Kind: KindHost, AdminDeletes: true},
	{Kind: KindAggregate},
	{Kind: KindVM, Tenants: TenantsOwn, references: vmReferences},
	{Kind: KindMigration, Tenants: TenantsReadOwn, RecordOf: "migrate"},
	{Kind: KindDrain, RecordOf: "drain"},
	{Kind: KindRebalance, RecordOf: "rebalance"},
	{Kind: KindRollingRestart, RecordOf: "restart"},
	{Kind: KindMaintenance, RecordOf: "maintain", placement: never},
	{Kind: KindRehearsal, RecordOf: "rehearse"},
	{Kind: KindClosedPair, RecordOf: "migrate", AdminDeletes: true},
	{Kind: KindBackupPolicy, placement: never},
	{Kind: KindBackup, Tenants: TenantsOwn, RecordOf: "backup create", placement: never},
}

// Kinds returns every kind, each after those that it can refer to.
func Kinds() []droverv1.Kind {
	all := make([]droverv1.Kind, len(kinds))
	for i, info := range kinds {
		all[i] = info.Kind
	}
	return all
}

// Describe returns what is known of a kind. The result is zero for a kind that this release does not have.
func Describe(kind droverv1.Kind) KindInfo {
	for _, info := range kinds {
		if info.Kind == kind {
			return info
		}
	}
	return KindInfo{}
}

// IsRecord reports whether only the cluster creates objects of a kind, so that they cannot be applied.
func IsRecord(kind droverv1.Kind) bool { return Describe(kind).RecordOf != "" }

// AffectsPlacement reports whether the change could alter where any VM may go.
func (c Change) AffectsPlacement() bool {
	switch Describe(c.Kind).placement {
	case never:
		return false
	case whenEdited:
		if isDefaultClass(c.Before) != isDefaultClass(c.After) { // it counts for the VMs that name none
			return true
		}
		return c.Before != nil && c.After != nil && c.Before.GetMetadata().GetGeneration() != c.After.GetMetadata().GetGeneration()
	case always:
	}
	return true
}
