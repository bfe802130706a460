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

	"github.com/drover-kvm/drover/agent/wait"
)

const (
	maxDigests = 1024
	// digestRetry is how long a file that could not be read is left alone.
	digestRetry = time.Minute
)

// Digests caches the checksums of files. It reads a file again only when the file has changed.
type Digests struct {
	// Done, if it is set, is called whenever a checksum has become known.
	Done func()

	mu    sync.Mutex
	known map[fileVersion]*digest
	// reading allows one file to be read at a time on each device, because guests are using the same storage. A hung server therefore
	// delays only its own files.
	reading map[uint64]wait.SlowLock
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

// Of returns the SHA-256 of a file, or "" if ctx ends before that is known. The file is then still read in the background.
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
	if !wait.Closed(entry.done) {
		return ""
	}
	return entry.sum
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
	lock := d.readLock(version.device)
	go func() {
		lock.Lock()
		entry.sum = readSum(open)
		lock.Unlock()
		close(entry.done)
		if entry.sum == "" {
			time.AfterFunc(digestRetry, func() { d.forget(version) })
		} else if d.Done != nil {
			d.Done()
		}
	}()
	return entry
}

// readLock returns the lock of a device. The caller holds mu.
func (d *Digests) readLock(device uint64) wait.SlowLock {
	if d.reading == nil {
		d.reading = map[uint64]wait.SlowLock{}
	}
	if d.reading[device] == nil {
		d.reading[device] = wait.NewSlowLock()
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
