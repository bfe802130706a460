// Package diskimage tells from its first bytes what a disk image is, and whether it stands alone.
//
// It reads the header itself because qemu-img would open the files that an image names, and a
// downloaded image can name any file of the host.
package diskimage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// HeaderSize is how much of a file Inspect needs.
const HeaderSize = 512

// The formats, by shorter names.
const (
	Raw   = droverv1.DiskFormat_DISK_FORMAT_RAW
	QCOW2 = droverv1.DiskFormat_DISK_FORMAT_QCOW2
)

// Where QEMU's specification of qcow2 puts things.
const (
	versionAt      = 4
	backingFileAt  = 8
	backingSizeAt  = 16
	sizeAt         = 24
	encryptionAt   = 32
	incompatibleAt = 72
	qcow2Header    = 80
	headerLengthAt = 100
	version2Header = 72

	backingFormatExtension = 0xe2792aca

	corruptBit  = 1 << 1
	dataFileBit = 1 << 2
)

const qcow2Magic = "QFI\xfb"

const (
	convert = "convert it with qemu-img convert -O qcow2"
	unpack  = "unpack it first"
)

// others are the files that would otherwise pass for raw disks, and never boot.
var others = []struct {
	at                  int
	magic, what, remedy string
}{
	{0, "KDMV", "a VMDK image", convert},
	{0, "# Disk DescriptorFile", "a VMDK descriptor", convert},
	{0, "vhdxfile", "a VHDX image", convert},
	{0, "conectix", "a VHD image", convert},
	{0, "QED\x00", "a QED image", convert},
	{64, "\x7f\x10\xda\xbe", "a VDI image", convert},
	{0, "\x1f\x8b\x08", "compressed with gzip", unpack},
	{0, "\xfd7zXZ\x00", "compressed with xz", unpack},
	{0, "\x28\xb5\x2f\xfd", "compressed with zstd", unpack},
	{0, "BZh9", "compressed with bzip2", unpack},
	{0, "PK\x03\x04", "a zip archive", unpack},
	{257, "ustar", "a tar archive", unpack},
}

// Inspect returns a file's format, and the size of the disk in it if that is not the file's own.
func Inspect(header []byte) (format droverv1.DiskFormat, size uint64, err error) {
	if len(header) == 0 {
		return 0, 0, errors.New("it is empty")
	}
	for _, other := range others {
		if bytes.HasPrefix(header[min(other.at, len(header)):], []byte(other.magic)) {
			return 0, 0, fmt.Errorf("it is %s; %s", other.what, other.remedy)
		}
	}
	if !bytes.HasPrefix(header, []byte(qcow2Magic)) {
		return Raw, 0, nil
	}
	if len(header) < qcow2Header {
		return 0, 0, errors.New("its qcow2 header is cut short")
	}
	version, incompatible := binary.BigEndian.Uint32(header[versionAt:]), uint64(0)
	if version == 3 {
		incompatible = binary.BigEndian.Uint64(header[incompatibleAt:])
	}
	switch {
	case version != 2 && version != 3:
		err = fmt.Errorf("it is qcow version %d; %s", version, convert)
	case binary.BigEndian.Uint64(header[backingFileAt:]) != 0:
		err = errors.New("it refers to a backing file; if you trust it, " + convert + ", which takes that in")
	case incompatible&dataFileBit != 0:
		err = errors.New("it refers to a data file; if you trust it, " + convert + ", which takes that in")
	case binary.BigEndian.Uint32(header[encryptionAt:]) != 0:
		err = errors.New("it is encrypted")
	case incompatible&corruptBit != 0:
		err = errors.New("it is marked as corrupt; repair it with qemu-img check -r all")
	}
	return QCOW2, binary.BigEndian.Uint64(header[sizeAt:]), err
}

// BackingFile returns the name of a qcow2 image's base, if that is within the bytes given, or "".
func BackingFile(start []byte) string {
	if len(start) < qcow2Header || !bytes.HasPrefix(start, []byte(qcow2Magic)) {
		return ""
	}
	name := start[min(binary.BigEndian.Uint64(start[backingFileAt:]), uint64(len(start))):]
	return string(name[:min(int(binary.BigEndian.Uint32(start[backingSizeAt:])), len(name))])
}

// BackingFormat returns QEMU's name for the format that a qcow2 image records for its base, or "".
func BackingFormat(start []byte) string {
	if len(start) < headerLengthAt+4 || !bytes.HasPrefix(start, []byte(qcow2Magic)) {
		return ""
	}
	at := uint64(version2Header)
	if binary.BigEndian.Uint32(start[versionAt:]) > 2 {
		at = uint64(binary.BigEndian.Uint32(start[headerLengthAt:]))
	}
	// Each extension has a type, a length, and data that is padded to eight bytes. Type 0 ends the list.
	for at+8 <= uint64(len(start)) {
		kind, length := binary.BigEndian.Uint32(start[at:]), uint64(binary.BigEndian.Uint32(start[at+4:]))
		at += 8
		if kind == 0 || at+length > uint64(len(start)) {
			break
		}
		if kind == backingFormatExtension {
			return string(start[at : at+length])
		}
		at += (length + 7) &^ 7
	}
	return ""
}

// RefersOnlyTo reports whether a file is qcow2 and refers to one backing file of that format, or to none if base is "".
func RefersOnlyTo(start []byte, base string) bool {
	if BackingFile(start) != base || base != "" && BackingFormat(start) != "qcow2" || len(start) < qcow2Header {
		return false
	}
	alone := bytes.Clone(start[:qcow2Header])
	if base != "" {
		binary.BigEndian.PutUint64(alone[backingFileAt:], 0)
	}
	format, _, err := Inspect(alone)
	return err == nil && format == QCOW2
}
