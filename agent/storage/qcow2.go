package storage

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/drover-kvm/drover/pkg/diskimage"
)

// CheckAlone returns an error unless a qcow2 file holds all of its disk.
func CheckAlone(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	header, err := io.ReadAll(io.LimitReader(f, diskimage.HeaderSize))
	if err = errors.Join(err, f.Close()); err == nil {
		_, _, err = diskimage.Inspect(header)
	}
	return err
}

// backingFile returns the path that a file names as its base if it looks like qcow2, or "".
func backingFile(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()                   // it was only read
	header, _ := io.ReadAll(io.LimitReader(f, 64<<10)) // what cannot be read names nothing
	name := diskimage.BackingFile(header)
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(path), name)
}
