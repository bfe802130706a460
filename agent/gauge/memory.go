// Package gauge takes the measurements that forecasts need: how much memory a guest uses and writes to, and how fast a link is.
//
// It changes nothing in a guest, and neither pauses nor slows it. Of what it reads of a guest's memory, only counts leave the package.
package gauge

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/wait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// One page is sampled in each stretch of memory, within these bounds on their number.
	stretch                   = 512 << 10
	leastSamples, mostSamples = 1024, 16384

	// A guest is watched for at least this part of the caller's patience, and after that only while it writes to new pages.
	leastWatched = 0.2

	// The bits of an entry of /proc/PID/pagemap.
	pagePresent, pageSwapped = 1 << 63, 1 << 62
)

// looks has the times after the first look at which the pages are looked at again.
var looks = []time.Duration{
	40 * time.Millisecond, 200 * time.Millisecond, 500 * time.Millisecond, time.Second, 2 * time.Second, 3 * time.Second,
}

// fingerprint is equal for pages with equal content.
type fingerprint uint64

const (
	emptyPage fingerprint = iota
	swappedPage
)

// Memory watches a sample of the pages of a guest, whose QEMU is a process, for at most as long as patience.
//
// QEMU's own sampling cannot stand in for this. It takes a second or more, has one page in 2 MiB, and gives one rate, which does not
// tell a guest that rewrites a few pages very fast from one that no link can keep up with.
func Memory(ctx context.Context, pid int, size uint64, patience time.Duration) (*droverv1.Reading, error) {
	s, err := openSample(pid, size)
	if err != nil {
		return nil, err
	}
	defer s.close()
	began := time.Now()
	first, err := s.look()
	if err != nil {
		return nil, err
	}
	used := 0
	for _, page := range first {
		if page != emptyPage {
			used++
		}
	}
	reading := &droverv1.Reading{UsedBytes: new(s.scale(used))}
	written, count := make([]bool, len(first)), 0
	for _, due := range looks {
		if due > patience || !wait.Sleep(ctx, due-time.Since(began)) {
			break
		}
		within, before := time.Since(began).Round(time.Millisecond), count
		now, err := s.look()
		if err != nil {
			break // the guest has left, and the looks so far still hold
		}
		for i := range now {
			if !written[i] && now[i] != first[i] {
				written[i] = true
				count++
			}
		}
		reading.Written = append(reading.Written, &droverv1.Written{Within: durationpb.New(within), Bytes: s.scale(count)})
		if due.Seconds() >= leastWatched*patience.Seconds() && count <= before+before/10+2 {
			break
		}
	}
	return reading, nil
}

// sample is some pages of a process, spread evenly over its guest's memory.
type sample struct {
	memory, pagemap *os.File
	size            uint64
	addresses       []int64
	seed            maphash.Seed
	page, zeros     []byte
}

func openSample(pid int, size uint64) (*sample, error) {
	regions, err := guestRegions(pid, size)
	if err != nil {
		return nil, err
	}
	pageSize := os.Getpagesize()
	s := &sample{size: size, seed: maphash.MakeSeed(), page: make([]byte, pageSize), zeros: make([]byte, pageSize)}
	step := max(size/min(max(size/stretch, leastSamples), mostSamples)/uint64(pageSize), 1) * uint64(pageSize)
	for _, r := range regions {
		for at := r.start; at+step <= r.start+r.size; at += step {
			s.addresses = append(s.addresses, int64(at+rand.N(step))&^int64(pageSize-1))
		}
	}
	var errMemory, errPagemap error
	s.memory, errMemory = os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	s.pagemap, errPagemap = os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err := errors.Join(errMemory, errPagemap); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *sample) close() {
	_ = s.memory.Close() // nothing was written, and a file that did not open is nil
	_ = s.pagemap.Close()
}

func (s *sample) scale(pages int) uint64 { return s.size * uint64(pages) / uint64(len(s.addresses)) }

// look reads only the pages that are present. To read another would make the host allocate it, or fetch it from swap.
func (s *sample) look() ([]fingerprint, error) {
	prints := make([]fingerprint, len(s.addresses))
	var entry [8]byte
	for i, address := range s.addresses {
		if _, err := s.pagemap.ReadAt(entry[:], address/int64(len(s.page))*int64(len(entry))); err != nil {
			return nil, err
		}
		switch bits := binary.NativeEndian.Uint64(entry[:]); {
		case bits&pagePresent != 0:
			if _, err := s.memory.ReadAt(s.page, address); err != nil {
				return nil, err
			}
			if !bytes.Equal(s.page, s.zeros) {
				prints[i] = fingerprint(maphash.Bytes(s.seed, s.page))
			}
		case bits&pageSwapped != 0:
			prints[i] = swappedPage
		}
	}
	return prints, nil
}
