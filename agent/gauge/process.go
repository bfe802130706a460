package gauge

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	// A mapping below leastRegion is taken for a device's memory or QEMU's own.
	leastRegion = 32 << 20
	// slack is how far a guest's mappings may be from the size that libvirt gives, which QEMU rounds.
	slack = 2 << 20
)

// region is a mapping of a process.
type region struct{ start, size uint64 }

// guestRegions finds a guest's memory in its QEMU: the largest mappings that can be written and not executed, and that add up to its
// size. There are several if the guest has NUMA nodes or memory modules.
func guestRegions(pid int, size uint64) ([]region, error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	var candidates []region
	for line := range strings.Lines(string(maps)) {
		span, rest, _ := strings.Cut(line, " ")
		from, to, _ := strings.Cut(span, "-")
		start, errStart := strconv.ParseUint(from, 16, 64)
		end, errEnd := strconv.ParseUint(to, 16, 64)
		if errStart == nil && errEnd == nil && strings.HasPrefix(rest, "rw-") && end-start >= min(leastRegion, size/2) {
			candidates = append(candidates, region{start, end - start})
		}
	}
	slices.SortStableFunc(candidates, func(a, b region) int { return cmp.Compare(b.size, a.size) })
	var regions []region
	var found uint64
	for _, r := range candidates {
		if found+r.size <= size+slack {
			regions = append(regions, r)
			found += r.size
		}
	}
	if regions == nil || found+slack < size {
		return nil, fmt.Errorf("process %d has no mappings that add up to the guest's %d MiB", pid, size>>20)
	}
	return regions, nil
}

// Resident returns the memory that a process has been given, which needs no privilege. For a QEMU that is the most that its guest can be
// using: it includes QEMU's own, and pages that hold only zeros.
func Resident(pid int) (uint64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	var total uint64
	for line := range strings.Lines(string(status)) {
		fields := strings.Fields(line)
		if len(fields) == 3 && slices.Contains([]string{"RssAnon:", "RssShmem:", "HugetlbPages:", "VmSwap:"}, fields[0]) {
			kibibytes, _ := strconv.ParseUint(fields[1], 10, 64)
			total += kibibytes << 10
		}
	}
	return total, err
}
