package object

import (
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SnapshotID returns what the pools call the snapshot, the layers or the checkpoint that some work makes.
func SnapshotID(work *droverv1.DiskWork) string {
	const digits = 12
	tag := work.GetTag()
	return tag[max(len(tag)-digits, 0):]
}

// MisreadWarning is the warning for a qcow2 file that a VM has as a raw disk.
func MisreadWarning(volume string) string {
	return "the volume " + volume + " looks like a qcow2 file, and is attached as raw, so the guest sees the file and not the disk in it; " +
		"if it is one, give the disk format: qcow2"
}
