package storage

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	maxDigests = 1024
	// digestRetry is how long a file that could not be read is left alone.
	digestRetry = time.Minute
)

// Digests has the checksums of files, each of which it reads once for as long as the file stays the same.
type Digests struct {
	// Done, if it is set, is called whenever a checksum has become known.
	Done func()

	mu    sync.Mutex
	known map[fileVersion]*digest
	// reading lets one file be read at a time on each device, as guests are using the same storage.
	// A server that hangs thus holds up only its own files.
	reading map[uint64]*sync.Mutex
}

type fileVersion struct {
	device, inode  uint64
	size, modified int64
}

type digest struct {
	// sum is set before done is closed, unless the file could not be read.
	sum  string
	done chan struct{}
}

// Of returns the SHA-256 of a file, or "" if that is not known by the time that ctx ends. The reading then goes on.
func (d *Digests) Of(ctx context.Context, info fs.FileInfo, open func() (*os.File, error)) string {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.Mode().IsRegular() {
		return ""
	}
	entry := d.entry(fileVersion{stat.Dev, stat.Ino, info.Size(), info.ModTime().UnixNano()}, open)
	select {
	case <-entry.done:
	case <-ctx.Done():
	}
	select {
	case <-entry.done:
		return entry.sum
	default:
		return ""
	}
}

func (d *Digests) entry(version fileVersion, open func() (*os.File, error)) *digest {
	d.mu.Lock()
	defer d.mu.Unlock()
	if entry := d.known[version]; entry != nil {
		return entry
	}
	if d.known == nil || len(d.known) == maxDigests {
		d.known = map[fileVersion]*digest{}
	}
	entry := &digest{done: make(chan struct{})}
	d.known[version] = entry
	turn := d.turnOn(version.device)
	go func() {
		turn.Lock()
		entry.sum = readSum(open)
		turn.Unlock()
		close(entry.done)
		if entry.sum == "" {
			time.AfterFunc(digestRetry, func() { d.forget(version) })
		} else if d.Done != nil {
			d.Done()
		}
	}()
	return entry
}

// turnOn is called with the lock held.
func (d *Digests) turnOn(device uint64) *sync.Mutex {
	if d.reading == nil {
		d.reading = map[uint64]*sync.Mutex{}
	}
	if d.reading[device] == nil {
		d.reading[device] = new(sync.Mutex)
	}
	return d.reading[device]
}

func (d *Digests) forget(version fileVersion) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.known, version)
}

func readSum(open func() (*os.File, error)) string {
	f, err := open()
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }() // it was only read
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}
