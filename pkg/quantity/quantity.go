// Package quantity reads and writes amounts of CPU and memory in Kubernetes' notation.
package quantity

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Bytes is an amount of memory or storage.
type Bytes int64

// Binary multiples.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// MilliCPU is an amount of CPU, in thousandths of one.
type MilliCPU int64

// CPU is one whole CPU.
const CPU MilliCPU = 1000

// The limits keep any sum over a host's VMs far from overflow.
const (
	maxBytes = 1024 * TiB
	maxCPU   = 1_000_000 * CPU
)

// notation also bounds the exponent, as the time to parse a quantity grows with it.
var notation = regexp.MustCompile(`^[+-]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([eE][+-]?\d{1,2}|[A-Za-z]{0,2})$`)

// isPlain is a short cut for the usual notation, as every decision reads several quantities.
func isPlain(text string) bool {
	unit := strings.TrimLeft(text, "0123456789")
	return unit != text && len(text) <= 20 && (unit == "" || unit == "m" || unit == "Mi" || unit == "Gi")
}

func parse(text, examples string, limit int64) (resource.Quantity, error) {
	var q resource.Quantity
	err := resource.ErrFormatWrong
	if isPlain(text) || notation.MatchString(text) {
		q, err = resource.ParseQuantity(text)
	}
	switch {
	case err != nil:
		return q, fmt.Errorf("%q is not a quantity such as %s", text, examples)
	case q.Sign() < 0:
		return q, fmt.Errorf("%s is negative", text)
	case q.CmpInt64(limit) > 0:
		return q, fmt.Errorf("%s is too large", text)
	}
	return q, nil
}

var (
	almostBytes = regexp.MustCompile(`(?i)^ *(\d{1,20}(?:\.\d{1,20})?) *([kmgt])i?b? *$`)
	validUnit   = regexp.MustCompile(`\d([KMGT]i|[kMGT])$`)
)

// ParseBytes reads a quantity such as "4Gi" or "500M".
func ParseBytes(text string) (Bytes, error) {
	q, err := parse(text, "512Mi or 4Gi", int64(maxBytes))
	// Kubernetes takes 512m for half a byte, which nobody has ever meant.
	if err == nil && !strings.HasSuffix(text, "m") {
		return Bytes(q.Value()), nil
	}
	if meant := almostBytes.FindStringSubmatch(text); meant != nil && !validUnit.MatchString(text) {
		return 0, fmt.Errorf("%q is not a size such as 512Mi or 4Gi; did you mean %s%si?", text, meant[1], strings.ToUpper(meant[2]))
	}
	if err != nil {
		return 0, err
	}
	return Bytes(q.Value()), nil
}

// ParseCPU reads a quantity such as "2" or "500m".
func ParseCPU(text string) (MilliCPU, error) {
	q, err := parse(text, "2 or 500m", int64(maxCPU/CPU))
	if err != nil {
		return 0, err
	}
	return MilliCPU(q.MilliValue()), nil
}

func (b Bytes) String() string { return resource.NewQuantity(int64(b), resource.BinarySI).String() }

// WholeMiB returns the number of MiB that hold b.
func (b Bytes) WholeMiB() int64 { return int64((b + MiB - 1) / MiB) }

func (c MilliCPU) String() string {
	return resource.NewMilliQuantity(int64(c), resource.DecimalSI).String()
}

// Resources is an amount of a host.
type Resources struct {
	CPU    MilliCPU
	Memory Bytes
}

// Read returns the amounts in r. One that r leaves out, or that is not valid, is taken from defaults.
func Read(r *droverv1.Resources, defaults Resources) Resources {
	if r.GetCpu() != "" {
		if cpu, err := ParseCPU(r.GetCpu()); err == nil {
			defaults.CPU = cpu
		}
	}
	if r.GetMemory() != "" {
		if memory, err := ParseBytes(r.GetMemory()); err == nil {
			defaults.Memory = memory
		}
	}
	return defaults
}

// Proto returns r as the API has it.
func (r Resources) Proto() *droverv1.Resources {
	return &droverv1.Resources{Cpu: r.CPU.String(), Memory: r.Memory.String()}
}

// Plus returns the sum of r and other.
func (r Resources) Plus(other Resources) Resources {
	return Resources{r.CPU + other.CPU, r.Memory + other.Memory}
}

// Minus returns what r exceeds other by, which may be negative.
func (r Resources) Minus(other Resources) Resources {
	return Resources{r.CPU - other.CPU, r.Memory - other.Memory}
}

// AtMost returns the lesser of r and limit in each resource, but never less than nothing.
func (r Resources) AtMost(limit Resources) Resources {
	return Resources{max(min(r.CPU, limit.CPU), 0), max(min(r.Memory, limit.Memory), 0)}
}

// Overhead is the memory that a guest's QEMU takes beyond the guest's own: for itself, the guest's
// page tables, and the threads of its virtual CPUs.
func Overhead(vcpus uint32, memory Bytes) Bytes { return 128*MiB + memory/512 + 8*MiB*Bytes(vcpus) }

// FitsIn reports whether there is room for r in what is free. Nothing always fits, even where less
// than nothing is free.
func (r Resources) FitsIn(free Resources) bool {
	return r.CPU <= max(free.CPU, 0) && r.Memory <= max(free.Memory, 0)
}
