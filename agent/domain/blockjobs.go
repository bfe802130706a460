package domain

import (
	"fmt"

	"libvirt.org/go/libvirtxml"
)

// This file has the XML of the calls that work on the drives of a running domain.

// NewDisk returns the device for a disk that is plugged in.
func NewDisk(drive Drive, source Source) (string, error) {
	element := writableDrive(drive)
	source.attach(&element)
	return element.Marshal()
}

// DriveWith returns one of a domain's drives with another source in it. With no path, that ejects a disc.
// It also serves to name the drive that is to be unplugged.
func DriveWith(live, target string, source Source) (string, error) {
	d, err := parse(live)
	if err != nil {
		return "", err
	}
	for _, element := range d.Devices.Disks {
		if element.Target.Dev == target {
			source.attach(&element)
			return element.Marshal()
		}
	}
	return "", fmt.Errorf("the guest has no drive %s", target)
}

// CopyTarget returns the destination of a block copy. The source must have its format.
func CopyTarget(source Source) (string, error) {
	var element libvirtxml.DomainDisk
	source.attach(&element)
	return element.Marshal()
}

// Snapshot returns a snapshot that puts a new qcow2 head on some drives of a domain, and leaves the others.
// heads has the path of each, by the drive's target.
func Snapshot(live Devices, heads map[string]string) (string, error) {
	snapshot := libvirtxml.DomainSnapshot{Disks: new(libvirtxml.DomainSnapshotDisks)}
	for _, drive := range live.Drives {
		element := libvirtxml.DomainSnapshotDisk{Name: drive.Target, Snapshot: "no"}
		if path, listed := heads[drive.Target]; listed {
			element.Snapshot, element.Source = "external", fileSource(path)
			element.Driver = &libvirtxml.DomainDiskDriver{Type: "qcow2"}
		}
		snapshot.Disks.Disks = append(snapshot.Disks.Disks, element)
	}
	return snapshot.Marshal()
}

// BackedUp is one drive of a backup.
type BackedUp struct {
	Target string
	// Path is that of the qcow2 file to write to.
	Path string
	// Since is the checkpoint since which the drive's changes are copied, or "" to copy all of it.
	Since string
}

// Backup returns a backup that QEMU writes to files which exist.
func Backup(drives []BackedUp) (string, error) {
	disks := new(libvirtxml.DomainBackupPushDisks)
	for _, drive := range drives {
		element := libvirtxml.DomainBackupPushDisk{
			Name: drive.Target, Backup: "yes", BackupMode: "full",
			Driver: &libvirtxml.DomainBackupDiskDriver{Type: "qcow2"}, Target: fileSource(drive.Path),
		}
		if drive.Since != "" {
			element.BackupMode, element.Incremental = "incremental", drive.Since
		}
		disks.Disks = append(disks.Disks, element)
	}
	return (&libvirtxml.DomainBackup{Push: &libvirtxml.DomainBackupPush{Disks: disks}}).Marshal()
}

// Checkpoint returns a checkpoint of some drives, each of which has a bitmap of the same name.
func Checkpoint(name string, targets ...string) (string, error) {
	// libvirt needs a time to define a checkpoint again, and does nothing with it.
	checkpoint := libvirtxml.DomainCheckpoint{Name: name, CreationTime: "1", Disks: new(libvirtxml.DomainCheckpointDisks)}
	for _, target := range targets {
		checkpoint.Disks.Disks = append(checkpoint.Disks.Disks, libvirtxml.DomainCheckpointDisk{Name: target, Checkpoint: "bitmap", Bitmap: name})
	}
	return checkpoint.Marshal()
}
