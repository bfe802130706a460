package diskimage_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/diskimage"
)

// qcow2 returns the header of a version 3 image of 1 MiB, with one byte changed.
func qcow2(at int, to byte) []byte {
	header := append([]byte("QFI\xfb\x00\x00\x00\x03"), make([]byte, 100)...)
	header[29], header[at] = 0x10, to
	return header
}

func TestInspect(t *testing.T) {
	for want, header := range map[string][]byte{
		"DISK_FORMAT_RAW 0 <nil>":         []byte("x"),
		"DISK_FORMAT_QCOW2 1048576 <nil>": qcow2(79, 1), // only dirty
		"a backing file":                  qcow2(14, 1),
		"a data file":                     qcow2(79, 4),
		"corrupt":                         qcow2(79, 2),
		"encrypted":                       qcow2(35, 2),
		"version 1":                       qcow2(7, 1),
		"cut short":                       qcow2(79, 0)[:20],
		"empty":                           nil,
		"unpack it":                       []byte("\xfd7zXZ\x00"),
		"VMDK":                            []byte("# Disk DescriptorFile\n"),
	} {
		if got := fmt.Sprintln(diskimage.Inspect(header)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
