package cpu

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/bits-and-blooms/bitset"

	"github.com/drover-kvm/drover/pkg/spelling"
)

// Set is an immutable set of features. The zero value is empty.
type Set struct{ bits bitset.BitSet }

// numbers gives each feature a bit when it is first seen. It only grows, and no result depends on
// the order in which it did.
var numbers struct {
	sync.RWMutex
	byName map[string]uint
	names  []string
	// sorted has the numbers in the order of their names.
	sorted []uint
	// nesting has nestingOf each name.
	nesting []string
}

func numberOf(name string) (uint, bool) {
	numbers.RLock()
	defer numbers.RUnlock()
	n, ok := numbers.byName[name]
	return n, ok
}

func intern(name string) uint {
	canonical := FeatureName(name)
	numbers.Lock()
	defer numbers.Unlock()
	n, ok := numbers.byName[canonical]
	if !ok {
		if numbers.byName == nil {
			numbers.byName = map[string]uint{}
		}
		n = uint(len(numbers.names))
		numbers.byName[canonical], numbers.names = n, append(numbers.names, canonical)
		numbers.nesting = append(numbers.nesting, nestingOf(canonical))
		i, _ := slices.BinarySearchFunc(numbers.sorted, canonical, func(n uint, name string) int { return cmp.Compare(numbers.names[n], name) })
		numbers.sorted = slices.Insert(numbers.sorted, i, n)
	}
	return n
}

// NewSet returns the set of the named features, which may be in any spelling.
func NewSet(names ...string) Set {
	var s Set
	var others []string
	numbers.RLock()
	for _, name := range names {
		if n, ok := numbers.byName[name]; ok {
			s.bits.Set(n)
		} else {
			others = append(others, name)
		}
	}
	numbers.RUnlock()
	for _, name := range others {
		s.bits.Set(intern(name))
	}
	return s
}

// Has reports whether s holds the feature that libvirt calls name.
func (s Set) Has(name string) bool {
	n, ok := numberOf(name)
	return ok && s.bits.Test(n)
}

// Len returns the number of features.
func (s Set) Len() int { return int(s.bits.Count()) }

// Empty reports whether s has no feature.
func (s Set) Empty() bool { return s.bits.None() }

// Contains reports whether s has every feature of other.
func (s Set) Contains(other Set) bool { return s.bits.IsSuperSet(&other.bits) }

// Overlaps reports whether s has any feature of other.
func (s Set) Overlaps(other Set) bool { return s.bits.IntersectionCardinality(&other.bits) > 0 }

// Equal reports whether s and other have the same features.
func (s Set) Equal(other Set) bool { return s.Contains(other) && other.Contains(s) }

// Plus returns the features of either.
func (s Set) Plus(other Set) Set { return Set{*s.bits.Union(&other.bits)} }

// Minus returns the features of s that other lacks.
func (s Set) Minus(other Set) Set { return Set{*s.bits.Difference(&other.bits)} }

// Common returns the features of both.
func (s Set) Common(other Set) Set { return Set{*s.bits.Intersection(&other.bits)} }

// excess is s.Minus(other).Len() without the allocation.
func (s Set) excess(other Set) int { return int(s.bits.DifferenceCardinality(&other.bits)) }

// orphans yields the numbers of the sub-features of a vmx or svm that s lacks.
func (s Set) orphans(yield func(uint) bool) {
	lacksVMX, lacksSVM := !s.Has("vmx"), !s.Has("svm")
	numbers.RLock()
	nesting := numbers.nesting // it only grows
	numbers.RUnlock()
	for n := range s.bits.EachSet() {
		orphan := lacksVMX && nesting[n] == "vmx" || lacksSVM && nesting[n] == "svm"
		if orphan && !yield(n) {
			return
		}
	}
}

// Names returns the features in libvirt's spelling, sorted.
func (s Set) Names() []string {
	names := make([]string, 0, s.Len())
	if s.Empty() {
		return names
	}
	numbers.RLock()
	defer numbers.RUnlock()
	for _, n := range numbers.sorted {
		if s.bits.Test(n) {
			names = append(names, numbers.names[n])
		}
	}
	return names
}

// AppendKey appends bytes that, within one run of a program, are the same only for equal sets.
func (s Set) AppendKey(key []byte) []byte {
	words := s.bits.Words()
	for len(words) > 0 && words[len(words)-1] == 0 {
		words = words[:len(words)-1]
	}
	key = binary.AppendUvarint(key, uint64(len(words)))
	for _, word := range words {
		key = binary.LittleEndian.AppendUint64(key, word)
	}
	return key
}

// String names every feature: "avx2, bmi2 and fma".
func (s Set) String() string { return spelling.List(s.Names(), "and") }
