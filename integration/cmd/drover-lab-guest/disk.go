package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// disk is the path of a block device.
type disk string

// orOther returns the disk beside d that a request names, such as vdb, or else d.
func (d disk) orOther(r *http.Request) disk {
	if name := r.URL.Query().Get("device"); name != "" {
		return disk(filepath.Join(filepath.Dir(string(d)), filepath.Base(name)))
	}
	return d
}

func (d disk) size() (int64, error) {
	device, err := os.Open(string(d))
	if err != nil {
		return 0, err
	}
	size, err := device.Seek(0, io.SeekEnd)
	return size, errors.Join(err, device.Close())
}

func (d disk) write(offset int64, data []byte) error {
	device, err := d.open(os.O_WRONLY, offset, int64(len(data)))
	if err != nil {
		return err
	}
	_, err = device.WriteAt(data, offset)
	return errors.Join(err, device.Sync(), device.Close())
}

// read bypasses the page cache, which moves with the guest and would hide a disk that did not.
func (d disk) read(offset, length int64) ([]byte, error) {
	if length == 0 {
		return nil, badRequest("length must say how many bytes to read")
	}
	device, err := d.open(os.O_RDONLY|unix.O_DIRECT, offset, length)
	if err != nil {
		return nil, err
	}
	defer func() { _ = device.Close() }()

	// Direct I/O takes only aligned offsets, lengths and buffers.
	lead := offset % pageSize
	buffer, err := pages(lead + length)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Munmap(buffer) }()
	if n, err := device.ReadAt(buffer, offset-lead); int64(n) < lead+length {
		return nil, err
	}
	return bytes.Clone(buffer[lead : lead+length]), nil
}

// open opens d for a transfer, if that lies within it.
func (d disk) open(flags int, offset, length int64) (*os.File, error) {
	if length > maxTransfer {
		return nil, badRequest(fmt.Sprintf("one request can transfer at most %d bytes", maxTransfer))
	}
	device, err := os.OpenFile(string(d), flags, 0)
	if err != nil {
		return nil, err
	}
	size, err := device.Seek(0, io.SeekEnd)
	if err == nil && offset+length > size {
		err = badRequest(fmt.Sprintf("%d bytes at offset %d do not fit on a disk of %d bytes", length, offset, size))
	}
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}
