package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/integration/lab"
)

// scribe has a guest write to its disk, and knows what the disk has held at every instant.
// Each write has a number that no other has, and that says which block it goes to.
type scribe struct {
	boot

	mu   sync.Mutex
	disk written
	// last is the number of the last write that was acknowledged.
	last int
}

// written has the number of the last write to each block, or 0.
type written [blocks]int

func blockOf(write int) int { return write * 97 % blocks }

func bytesOf(write int) []byte {
	if write == 0 {
		return make([]byte, blockSize)
	}
	return content(blockOf(write), write)
}

// writeNext makes one write. If its answer is lost it is made again, even to another boot.
func (s *scribe) writeNext(ctx context.Context) {
	write := s.last + 1
	for ctx.Err() == nil {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := s.WriteDisk(attempt, int64(blockOf(write)*blockSize), bytesOf(write))
		cancel()
		if err == nil {
			s.mu.Lock()
			s.disk[blockOf(write)], s.last = write, write
			s.mu.Unlock()
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// span is a time in which the guest wrote: what its disk held at first, and the writes that followed.
type span struct {
	first    written
	from, to int
}

// scribbling has the guest write before, during and after something else, and then checks its disk.
func (c cluster) scribbling(s *scribe, meanwhile func()) span {
	c.Helper()
	ctx := c.ctx()
	s.writeNext(ctx)
	during := span{first: s.disk, from: s.last}
	writing, stop := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; writing.Err() == nil; time.Sleep(10 * time.Millisecond) {
			s.writeNext(ctx)
		}
	})
	func() {
		defer writer.Wait()
		defer stop()
		meanwhile()
		s.mu.Lock()
		defer s.mu.Unlock()
		during.to = s.last
	}()
	s.writeNext(ctx)
	c.findsOnItsDisk(s, s.now())
	return during
}

// now is the span of a guest that is not writing.
func (s *scribe) now() span { return span{s.disk, s.last, s.last - 1} }

// instant returns what a disk holds if that is how it was at one instant of the span. A write that was under way then, whose
// number it also returns, may be there in part.
func (during span) instant(disk []byte) (state written, torn int, ok bool) {
	state = during.first
	holds := func(block, write int) bool { return bytes.Equal(disk[block*blockSize:][:blockSize], bytesOf(write)) }
	var wrong []int
	for block, write := range state {
		if !holds(block, write) {
			wrong = append(wrong, block)
		}
	}
	for next := during.from + 1; len(wrong) > 0 && next <= during.to+1; next++ {
		block := blockOf(next)
		if len(wrong) == 1 && wrong[0] == block && !holds(block, next) && isMixture(disk[block*blockSize:], state[block], next) {
			return state, next, true
		}
		state[block], wrong = next, slices.DeleteFunc(wrong, func(other int) bool { return other == block })
		if !holds(block, next) {
			wrong = append(wrong, block)
		}
	}
	return state, 0, len(wrong) == 0
}

// isMixture reports whether each sector of a block is from one of two writes.
func isMixture(block []byte, one, other int) bool {
	const sector = 512
	a, b := bytesOf(one)[:sector], bytesOf(other)[:sector]
	for part := range slices.Chunk(block[:blockSize], sector) {
		if !bytes.Equal(part, a) && !bytes.Equal(part, b) {
			return false
		}
	}
	return true
}

func (c cluster) isFrom(during span, what string, disk []byte) (state written, torn int) {
	c.Helper()
	state, torn, ok := during.instant(disk)
	if !ok {
		c.Fatalf("%s is not the disk as it was at any instant from write %d to write %d", what, during.from, during.to)
	}
	return state, torn
}

// findsOnItsDisk checks what the guest reads, and goes on from that.
func (c cluster) findsOnItsDisk(s *scribe, during span) {
	c.Helper()
	disk, err := s.ReadDisk(c.ctx(), 0, blocks*blockSize)
	c.check(err)
	state, torn := c.isFrom(during, "what the guest reads", disk)
	s.disk = state
	if torn != 0 {
		c.check(s.WriteDisk(c.ctx(), int64(blockOf(torn)*blockSize), bytesOf(state[blockOf(torn)])))
	}
}

// rebooted waits for the guest's next boot.
func (c cluster) rebooted(s *scribe) {
	c.Helper()
	c.await(s.name, "Running")
	before := s.id
	s.id = c.awaitGuest(s.name).id
	if s.id == before {
		c.Fatalf("%s has not booted again", s.name)
	}
}

// newScribe boots a guest on a with a disk in some pool and format.
func (c cluster) newScribe(name, pool, format string) *scribe {
	c.Helper()
	vm := c.guestWith(name, "restartPolicy: OnFailure, disks: [{pool: "+pool+", volume: "+name+".img, size: 32Mi, format: "+format+"}]")
	vm.Spec.Disks = vm.GetSpec().GetDisks()[len(vm.GetSpec().GetDisks())-1:]
	c.place(vm, "a")
	return &scribe{boot: c.awaitGuest(name)}
}

// readImage has qemu-img alone read a disk.
func (c cluster) readImage(path, format string) []byte {
	c.Helper()
	raw := filepath.Join(c.TempDir(), "raw")
	c.run("qemu-img", "convert", "-f", format, "-O", "raw", path, raw)
	disk, err := os.ReadFile(raw)
	c.check(err)
	c.check(os.Remove(raw))
	return disk
}

// copyIsFrom runs a command that makes the VM copy in the shared pool, checks that VM's first disk, and deletes it.
func (c cluster) copyIsFrom(during span, format string, args ...any) {
	c.Helper()
	command := fmt.Sprintf(format, args...)
	c.drover("%s --pool %s", command, lab.Pool)
	c.takeCopy(during, command)
}

func (c cluster) takeCopy(during span, what string) {
	c.Helper()
	disk := c.vm("copy").GetSpec().GetDisks()[0]
	c.isFrom(during, what, c.readImage(filepath.Join(c.lab.PoolDir(), disk.GetVolume()), domain.FormatName(disk.GetFormat())))
	c.drover("delete vm copy --disks")
}

// awaitWebIdle waits until web has no work on its disks.
func (c cluster) awaitWebIdle() {
	c.Helper()
	c.eventually("the work on web is over", func() bool {
		status := c.vm("web").GetStatus()
		working := status.GetOperation() != nil && status.GetOperation().GetResult() == nil
		return !working && len(status.GetStorage().GetPending()) == 0
	})
}

// sharedHolds checks the files in the shared pool beside the lab's own.
func (c cluster) sharedHolds(want string) {
	c.Helper()
	if got := c.sharedFiles(); got != want {
		c.Fatalf("the shared pool holds %q, want %q", got, want)
	}
}

func (c cluster) sharedFiles() string {
	c.Helper()
	entries, err := os.ReadDir(c.lab.PoolDir())
	c.check(err)
	var found []string
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains([]string{".drover-pool-id", "drover-backups", "vmlinuz", "initrd"}, name) {
			found = append(found, name)
		}
	}
	drafts, _ := filepath.Glob(filepath.Join(c.lab.PoolDir(), "drover-backups", ".*")) // the pattern is sound
	return strings.Join(append(found, drafts...), " ")
}
