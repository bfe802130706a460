package checkup

import (
	"time"

	"github.com/drover-kvm/drover/coordinator/control/backups"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Reason is a kind of concern or notice.
type Reason string

// UpgradeIncomplete is the notice that some programs are older than the leader.
const UpgradeIncomplete Reason = "UpgradeIncomplete"

// AwaitsUpgrade says what a cluster lacks until all of it has this build's feature level.
const AwaitsUpgrade = "conditions, pause, resume, stop --force, following a guest that virsh has moved, " +
	"rehearsals, the watch after a move, " +
	"restarts after a host's reboot or a failed boot, rolling maintenance that outlives its command, reserved pool space, " +
	"changes to disks, snapshots, backups, displays, TPMs, dedicated CPUs, huge pages, hot-plug, watchdogs, " +
	"balancing by usage, rolling restarts, tenants, quotas, " +
	"maxPause, compression, and the rules about firmware, networks and discs wait for every coordinator, and on a host for its agent"

// Kind is a Reason with the advice that goes with it.
type Kind struct {
	Reason  Reason
	Message string
}

// Concerns has every kind of concern, the most urgent first.
var Concerns = []Kind{
	{"Restoring", "the cluster has been restored, and does nothing until drover cluster snapshot confirm"},
	{"VMConflict", "a host that does not own it has its domain; see drover describe vm"},
	{"MigrationUnresolved", "a guest may be paused; drover describe migration says what settles it"},
	{"PairClosed", "a guest did not survive a migration between these stacks, so no other makes one; see drover describe closedpair"},
	{"FenceFailed", "its VMs cannot start elsewhere; see drover describe host"},
	{"VMPausedByIOError", "a disk is full or has failed; see drover describe vm"},
	{"PoolGone", "the pool is not the storage that the host knew, and is not used; see drover describe host"},
	{"PoolHung", "the pool does not answer, and is not used; see drover describe host"},
	{"HostNotReady", "see drover describe host"},
	{"VMUnresponsive", "its QEMU or its storage hangs; see drover describe vm"},
	{"VMFrozen", "its agent has not thawed its file systems after a snapshot or a backup; see drover describe vm"},
	{"VMCrashed", "see drover describe vm"},
	{"VMLeft", "it was migrated or saved through libvirt, and no host is known to run it; see drover describe vm"},
	{"VMFailed", "see drover describe vm"},
	{"VMPending", "no host can take it, or it waits to be started again; see drover describe vm and drover explain vm"},
	{"WatchdogUnusable", "the host cannot fence itself; see drover describe host"},
	{"DrainBlocked", "see drover describe drain"},
	{"BackupDamaged", "it cannot be restored; see drover describe backup"},
	{"BackupOverdue", "the policy's backup of the VM has not succeeded in time; see drover backup list"},
	{"RehearsalFailed", "such a move would fail, and is not made; see drover describe rehearsal"},
	{"StrayDomain", "it has a domain with Drover's mark that it was not given; see drover describe host"},
	{"PoolNearlyFull", "less than a twentieth of the pool is free, and a guest that cannot write is paused"},
	{"DriveChanged", "its data is not all in its volumes, so it cannot migrate; see drover describe vm"},
	{"VMLacksSecurityFix", "its hosts have a CPU flag for a security fix, and it gets that only at a restart; see drover mobility"},
	{"NotResilient", "if this host died, not all of its VMs could start elsewhere; see drover resilience"},
	{"Stranded", "it could migrate to no host; see drover mobility"},
	{"MachineTypeDeprecated", "a later QEMU will be unable to run it; see drover mobility"},
	{"CertificateEnding", "it has not been renewed, and ends within 30 days"},
}

// Notices has what an operator should know, but may have intended.
var Notices = []Kind{
	{UpgradeIncomplete, "these are older than the leader, or do not answer; " + AwaitsUpgrade},
	{"MaintenanceUnfinished", "drover maintain has not finished with it; --resume goes on"},
	{"NoEvictionPolicy", "the ClusterConfig has no eviction policy, so drains and taints cut the power of VMs that set no strategy"},
	{"WatchdogArmed", "the host resets itself if the coordinators lose their quorum for longer than its lease"},
	{"PoolOvercommitted", "its disks could grow to more than it holds; see drover get pools"},
	{"ExtraSpecsIgnored", "its flavor's hw:, quota: and trait: extra specs do not shape it, as it was adopted or predates them"},
	{"VMPaused", "drover resume lets it run"},
	{"VMCannotMigrate", "something has been done to it through libvirt, or it has suspended itself; see drover describe vm"},
}

// reasonOf has the conditions of VMs that are reported. The others are brief or harmless.
var reasonOf = map[droverv1.ConditionType]Reason{
	droverv1.ConditionType_CONDITION_TYPE_PAUSED:             "VMPaused",
	droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT:  "VMCannotMigrate",
	droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR: "VMPausedByIOError",
	droverv1.ConditionType_CONDITION_TYPE_FROZEN:             "VMFrozen",
	droverv1.ConditionType_CONDITION_TYPE_CRASHED:            "VMCrashed",
	droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE:       "VMUnresponsive",
	droverv1.ConditionType_CONDITION_TYPE_DRIVE_CHANGED:      "DriveChanged",
	droverv1.ConditionType_CONDITION_TYPE_SUSPENDED:          "VMCannotMigrate",
	droverv1.ConditionType_CONDITION_TYPE_DEVICE_CHANGED:     "VMCannotMigrate",
	droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB:          "VMCannotMigrate",
	droverv1.ConditionType_CONDITION_TYPE_SNAPSHOTS:          "VMCannotMigrate",
	droverv1.ConditionType_CONDITION_TYPE_LEFT:               "VMLeft",
	droverv1.ConditionType_CONDITION_TYPE_SAVED:              "VMLeft",
	droverv1.ConditionType_CONDITION_TYPE_CONFLICT:           "VMConflict",
}

// findings has the names of the objects that each reason applies to.
type findings map[Reason][]string

// note records that a reason applies to an object, if it holds. It ignores a repeat of the last name, so an object's reasons
// must be noted together.
func (f findings) note(reason Reason, holds bool, name string) {
	if names := f[reason]; holds && (len(names) == 0 || names[len(names)-1] != name) {
		f[reason] = append(names, name)
	}
}

func (f findings) concerns(kinds []Kind) (concerns []*droverv1.Concern) {
	for _, kind := range kinds {
		if names := f[kind.Reason]; len(names) > 0 {
			concerns = append(concerns, &droverv1.Concern{
				Reason: string(kind.Reason), Count: uint32(len(names)), Names: names[:min(len(names), maxNames)], Message: kind.Message,
			})
		}
	}
	return concerns
}

func (f findings) host(h *state.Host) {
	_, inMaintenance := h.Label(state.MaintenanceLabel)
	f.note("HostNotReady", !h.Ready(), h.Name)
	f.note("FenceFailed", h.Status().GetFence().GetPhase() == droverv1.FencePhase_FENCE_PHASE_FAILED, h.Name)
	f.note("MaintenanceUnfinished", inMaintenance, h.Name)
	f.note(UpgradeIncomplete, h.Level() < version.CurrentLevel(), h.Name)
	if !h.Ready() {
		return // its last report may be long out of date
	}
	watchdog := h.Status().GetWatchdog().GetPhase()
	f.note("WatchdogArmed", watchdog == droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED, h.Name)
	f.note("WatchdogUnusable", watchdog == droverv1.WatchdogPhase_WATCHDOG_PHASE_UNUSABLE, h.Name)
	f.note("StrayDomain", len(h.Status().GetStrayDomains()) > 0, h.Name)
	for _, problem := range h.Status().GetPoolProblems() {
		f.note(Reason(spelling.Of(problem.GetFault())), true, h.Name+"/"+problem.GetPool())
	}
}

func (f findings) vm(vm *droverv1.VirtualMachine) {
	name, status := vm.GetMetadata().GetName(), vm.GetStatus()
	// A VM whose boot keeps failing counts as pending while it tries again too.
	retrying := status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING && len(status.GetFailedTargets()) > 0
	f.note("VMFailed", status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED, name)
	f.note("VMPending", status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING || retrying, name)
	for _, c := range status.GetConditions() {
		f.note(reasonOf[c.GetType()], true, name)
	}
}

// flavors notes the VMs that do not get what their flavors ask for.
func (f findings) flavors(s *state.State) {
	shapes := map[string]bool{}
	for flavor := range state.All[*droverv1.Flavor](s) {
		shapes[flavor.GetMetadata().GetName()] = len(hardware.ShapeOf(flavor.GetSpec()).Honoured) > 0
	}
	for vm := range s.VMs() {
		f.note("ExtraSpecsIgnored", shapes[vm.GetSpec().GetFlavor()] && !hardware.TakesShape(vm), vm.GetMetadata().GetName())
	}
}

// storage notes the backups that need attention, and each overcommitted pool once.
func (f findings) storage(s *state.State) {
	f["BackupOverdue"] = backups.Overdue(s, time.Now())
	for backup := range state.All[*droverv1.Backup](s) {
		f.note("BackupDamaged", backup.GetStatus().GetPhase() == droverv1.BackupPhase_BACKUP_PHASE_DAMAGED, backup.GetMetadata().GetName())
	}
	seen := map[string]bool{}
	for h := range s.Hosts() {
		for _, pool := range h.Status().GetPools() {
			if promised := s.Promised(pool.GetId()); promised > 0 && !seen[pool.GetId()] {
				seen[pool.GetId()] = true
				capacity, err := quantity.ParseBytes(pool.GetCapacity())
				f.note("PoolOvercommitted", err == nil && promised > capacity, h.Name+"/"+pool.GetName())
			}
		}
	}
}
