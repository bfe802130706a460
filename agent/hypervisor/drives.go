package hypervisor

import (
	"context"
)

// ProfilePrefix is followed by a UUID. libvirt keeps the AppArmor profile of every domain that has ever run.
const ProfilePrefix = "/etc/apparmor.d/libvirt/libvirt-"

// Drives works on the drives of running domains, which it names by their targets. A call that gets no answer may still take effect.
// The next call about that domain waits for it.
type Drives interface {
	Resize(ctx context.Context, uuid, target string, size uint64) error
	Plug(ctx context.Context, uuid, deviceXML string) error
	// Unplug asks the guest to let go of a device. The device may still be there when it returns.
	Unplug(ctx context.Context, uuid, deviceXML string) error
	// ChangeDisc opens the tray even if the guest has locked it.
	ChangeDisc(ctx context.Context, uuid, deviceXML string) error

	// Snapshot switches drives to new heads that exist, all at one instant or not at all. libvirt keeps no record of it,
	// as it would then refuse to migrate the domain.
	Snapshot(ctx context.Context, uuid, snapshotXML string) error
	// DropUnknownHead takes back what QEMU has done of a Snapshot that libvirt, which died in it, has not recorded. QEMU closes
	// the head, if it has it open. If the guest writes to it, it is first merged into base, which libvirt takes for the head,
	// and beforeSwitch is called once that has caught up. It can be repeated.
	DropUnknownHead(ctx context.Context, uuid, head, base string, beforeSwitch func() error) error
	// Copy begins to mirror a drive into a target that exists. If shallow is set, it copies only the head.
	Copy(ctx context.Context, uuid, target, targetXML string, shallow bool, bandwidth uint64) error
	// Commit begins to merge a file of a drive's chain into the one below it. above is the file on top of it, or "" if it is
	// the head.
	Commit(ctx context.Context, uuid, target, above, top, base string, bandwidth uint64) error
	// BlockJob says how far a drive's copy, merge or backup has come.
	BlockJob(ctx context.Context, uuid, target string) (Job, error)
	// LimitJob sets the bandwidth of a drive's job. Every bandwidth is in bytes a second, and 0 is no limit.
	LimitJob(ctx context.Context, uuid, target string, bandwidth uint64) error
	// Pivot ends a copy or a merge of the head that has caught up, and switches the drive over. AbortJob ends it without that.
	Pivot(ctx context.Context, uuid, target string) error
	AbortJob(ctx context.Context, uuid, target string) error
	// AgreesWithQEMU reports false if QEMU has a drive on another source than libvirt says. It taints the domain.
	AgreesWithQEMU(ctx context.Context, uuid string) (bool, error)

	// BeginBackup begins to copy drives as they are at this instant. checkpointXML may be "".
	BeginBackup(ctx context.Context, uuid, backupXML, checkpointXML string) error
	// Backup says how far that has come. Once the job is over, it returns the error that ended it, if any.
	Backup(ctx context.Context, uuid string) (Job, error)
	// AbortBackup ends a backup whose XML contains some text, and leaves any other.
	AbortBackup(ctx context.Context, uuid, containing string) error
	// DefineCheckpoint tells libvirt of bitmaps that the drives already have. With check set, it fails unless they have missed no write.
	DefineCheckpoint(ctx context.Context, uuid, checkpointXML string, check bool) error
	// ForgetCheckpoint removes libvirt's record of a checkpoint, if it has one, and with bitmaps set those too.
	ForgetCheckpoint(ctx context.Context, uuid, name string, bitmaps bool) error
}

// Job is the progress of a job on drives, in bytes.
type Job struct {
	Running     bool
	Done, Total uint64
}
