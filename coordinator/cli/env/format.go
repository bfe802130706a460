package env

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SubjectOf names what an event is about, which may be a user, a coordinator or the whole cluster.
func SubjectOf(e *droverv1.Event) string {
	if object.New(e.GetKind()) != nil {
		return Reference(e.GetKind(), e.GetName())
	} else if e.GetName() == "" {
		return "-"
	}
	return e.GetName()
}

// ShownHosts is how many names of a long list are printed.
const ShownHosts = 4

// PairsOf returns the entries of a map as KEY=VALUE, sorted by key.
func PairsOf(m map[string]string) (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pairs = append(pairs, key+"="+m[key])
	}
	return pairs
}

// VMPhase returns a VM's phase, followed by its conditions and by what is being done to it.
func VMPhase(vm *droverv1.VirtualMachine) string {
	phase := spelling.Of(vm.GetStatus().GetPhase())
	for _, c := range vm.GetStatus().GetConditions() {
		phase += "," + cmp.Or(spelling.Of(c.GetType()), c.GetType().String())
	}
	if vm.GetStatus().GetMigration() != "" {
		phase += ",Migrating"
	}
	if vm.GetStatus().GetEviction() != nil {
		phase += ",Evicted"
	}
	if vm.GetMetadata().GetDeletionTimestamp() != nil {
		phase += ",Deleting"
	}
	return phase
}

// HostPhase returns a host's phase, followed by its fence and its cordon.
func HostPhase(host *droverv1.Host) string {
	phase := spelling.Of(host.GetStatus().GetPhase())
	if fence := host.GetStatus().GetFence(); fence != nil {
		phase += "," + spelling.Of(fence.GetPhase())
	}
	if host.GetSpec().GetUnschedulable() {
		phase += ",Cordoned"
	}
	return phase
}

// Downtime returns how long a migration paused its guest, or "" if that is not known.
func Downtime(m *droverv1.Migration) string {
	if m.GetStatus().GetDowntime() == nil {
		return ""
	}
	return m.GetStatus().GetDowntime().AsDuration().String()
}

// Took returns how long a migration took, or "" if it has not ended.
func Took(m *droverv1.Migration) string {
	if m.GetStatus().GetEndTime() == nil {
		return ""
	}
	return m.GetStatus().GetEndTime().AsTime().Sub(m.GetMetadata().GetCreationTimestamp().AsTime()).Round(100 * time.Millisecond).String()
}

// Timestamp formats a time for output. It returns "" for nil.
func Timestamp(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}

// BackupKind says whether a backup is a full one. It returns "" for one that has no files.
func BackupKind(backup *droverv1.Backup) string {
	switch status := backup.GetStatus(); {
	case len(status.GetFiles()) == 0:
		return ""
	case status.GetBase() == "":
		return "full"
	default:
		return "incremental"
	}
}

// BackupNote returns a backup's progress, or what is wrong with it.
func BackupNote(backup *droverv1.Backup) string {
	switch status := backup.GetStatus(); {
	case backup.GetMetadata().GetDeletionTimestamp() != nil:
		return "being deleted"
	case status.GetPhase() == droverv1.BackupPhase_BACKUP_PHASE_RUNNING:
		return DescribeWork(status.GetProgress())
	case status.GetPhase() == droverv1.BackupPhase_BACKUP_PHASE_SUCCEEDED:
		return ""
	default:
		return status.GetMessage()
	}
}
