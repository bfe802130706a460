package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// Sync puts on disk what any program has written to a file, or the names in a directory.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Measure returns the size of a file, and the space that it takes.
func Measure(path string) (size, space uint64, err error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return uint64(stat.Size), uint64(stat.Blocks) * 512, nil
}

// SameFile reports whether two paths lead to one file.
func SameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// partSize is how much of a file is sent at once.
const partSize = 256 << 10

// ReadParts calls visit with each part of a file, or with nil for one that is all zeros.
func ReadParts(open func() (*os.File, error), visit func(offset uint64, size int, data []byte) error) error {
	f, err := open()
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // it was only read
	zeros := make([]byte, partSize)
	for offset := uint64(0); ; offset += partSize {
		part := make([]byte, partSize)
		n, err := io.ReadFull(f, part)
		if n == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		part = part[:n]
		if slices.Equal(part, zeros[:n]) {
			part = nil
		}
		if err := visit(offset, n, part); err != nil {
			return err
		}
	}
}

// JoinParts returns a reader of the parts that next returns, up to its first error.
func JoinParts(next func() ([]byte, error)) io.Reader { return &partReader{next: next} }

type partReader struct {
	next func() ([]byte, error)
	rest []byte
}

func (p *partReader) Read(into []byte) (n int, err error) {
	for len(p.rest) == 0 {
		p.rest, err = p.next()
		if err != nil {
			return 0, err
		}
	}
	n = copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}
