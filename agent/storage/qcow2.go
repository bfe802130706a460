package storage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/drover-kvm/drover/pkg/diskimage"
)

func readHeader(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	header, err := io.ReadAll(io.LimitReader(f, diskimage.HeaderSize))
	return header, errors.Join(err, f.Close())
}

// CheckSelfContained returns an error if a qcow2 file keeps part of its disk in another file.
func (d Directory) CheckSelfContained(path string) error {
	header, err := withAccess(d, func() ([]byte, error) { return readHeader(path) })
	if err == nil {
		_, _, err = diskimage.Inspect(header)
	}
	return err
}

// Extras is what a qcow2 file holds beside its disk.
type Extras struct {
	// Snapshots counts the internal ones, which libvirt's copy of the disk leaves out.
	Snapshots int
	// MayHaveBitmaps is set for the version of qcow2 that can store them.
	MayHaveBitmaps bool
}

// ReadExtras reads the header of a qcow2 file.
func (d Directory) ReadExtras(path string) (Extras, error) {
	// Where QEMU's specification of qcow2 puts things.
	const versionAt, snapshotsAt, end = 4, 60, 72
	header, err := withAccess(d, func() ([]byte, error) { return readHeader(path) })
	if err != nil {
		return Extras{}, err
	} else if len(header) < end {
		return Extras{}, errors.New("its qcow2 header is cut short")
	}
	return Extras{
		Snapshots:      int(binary.BigEndian.Uint32(header[snapshotsAt:])),
		MayHaveBitmaps: binary.BigEndian.Uint32(header[versionAt:]) > 2,
	}, nil
}

// Bases returns the files that a qcow2 file is based on, nearest first. It reads the header of a base only if the file above
// records that base as qcow2. A raw base may have been a guest's disk, so a header in it could name any file on the host.
func (d Directory) Bases(path string) (bases []string, err error) {
	const longestChain = 200 // libvirt's own limit
	for range longestChain {
		base, format := d.base(path)
		if base != "" {
			bases = append(bases, base)
		}
		if base == "" || format != "qcow2" {
			return bases, nil
		}
		path = base
	}
	return nil, fmt.Errorf("it is based on more than %d files", longestChain)
}

// base returns the path and the format of a file's backing file. The path is "" if there is none, or if the file is not qcow2.
func (d Directory) base(path string) (base, format string) {
	f, err := withAccess(d, func() (*os.File, error) { return os.Open(path) })
	if err != nil {
		return "", ""
	}
	defer func() { _ = f.Close() }()                   // it was only read
	header, _ := io.ReadAll(io.LimitReader(f, 64<<10)) // what cannot be read names nothing
	base = diskimage.BackingFile(header)
	if base != "" && !filepath.IsAbs(base) {
		base = filepath.Join(filepath.Dir(path), base)
	}
	return base, diskimage.BackingFormat(header)
}
