package packing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// family is a kind of hard problem: 30 items, and 8 bins that were cut to fit a hidden packing.
type family struct {
	sizes string
	// slack is the room that each bin has to spare, in parts of a thousand.
	slack int64
	// generations is how many kinds of bin there are. An item fits those from some kind on.
	generations int
}

var sizes = map[string]func(*rand.Rand) quantity.Resources{
	"flavors": func(r *rand.Rand) quantity.Resources {
		cpus := int64(1) << r.IntN(4)
		return size(1000*cpus, cpus*1024<<r.IntN(3)+200+8*cpus)
	},
	"whole": func(r *rand.Rand) quantity.Resources { return size(1000*(1+r.Int64N(16)), 1024*(1+r.Int64N(64))) },
	"fine":  func(r *rand.Rand) quantity.Resources { return size(0, 1024+r.Int64N(31*1024)) },
	"alike": func(r *rand.Rand) quantity.Resources { return size(0, 8192+r.Int64N(4096)) },
}

func size(cpu, mib int64) quantity.Resources {
	return quantity.Resources{CPU: quantity.MilliCPU(cpu), Memory: quantity.Bytes(mib) * quantity.MiB}
}

func (f family) problem(seed uint64) Problem {
	r := rand.New(rand.NewPCG(seed, 7))
	p := Problem{Bins: make([]quantity.Resources, 3+seed%6), Spare: []int{0}, Accept: func(Packing) bool { return true }}
	for range 30 {
		item, home := Item{Size: sizes[f.sizes](r)}, r.IntN(len(p.Bins))
		needs := r.IntN(home%f.generations + 1)
		for b := range p.Bins {
			if b%f.generations >= needs {
				item.Bins |= Only(b)
			}
		}
		p.Items, p.Bins[home] = append(p.Items, item), p.Bins[home].Plus(item.Size)
	}
	for b, bin := range p.Bins {
		p.Bins[b] = bin.Plus(quantity.Resources{
			CPU: bin.CPU * quantity.MilliCPU(f.slack) / 1000, Memory: bin.Memory * quantity.Bytes(f.slack) / 1000,
		})
	}
	return p
}

func families() (all []family) {
	for _, sizes := range []string{"flavors", "whole", "fine", "alike"} {
		for _, slack := range []int64{0, 1, 10, 30, 100} {
			all = append(all, family{sizes, slack, 1}, family{sizes, slack, 3})
		}
	}
	return all
}

// valid judges a packing by the definitions alone.
func valid(p Problem, where Packing) bool {
	free, spare := slices.Clone(p.Bins), slices.Clone(p.Spare)
	for i, item := range p.Items {
		switch b := where[i]; {
		case b == Out:
			spare[item.Tier]--
		case !item.Bins.has(b) || !item.Size.FitsIn(free[b]):
			return false
		default:
			free[b] = free[b].Minus(item.Size)
		}
	}
	return slices.Min(spare) >= 0 && !slices.ContainsFunc(p.Ties, func(tie Tie) bool { return broken(tie, where) })
}

func broken(tie Tie, where Packing) bool {
	if where[tie.Item] == Out {
		return false
	}
	within := func(bins Set) (n int) {
		for j := range tie.Others.all() {
			if where[j] != Out && bins.has(where[j]) {
				n++
			}
		}
		return n
	}
	in := tie.In[where[tie.Item]]
	near := within(in.Bins)
	for other, lead := range in.Lead {
		if near-within(tie.In[other].Bins) > lead {
			return true
		}
	}
	return near > in.Most || near < in.Least && (!tie.MayBeFirst || within(^Set(0)) > 0)
}

func exists(p Problem, where Packing) bool {
	if len(where) == len(p.Items) {
		return valid(p, where)
	}
	for b := Out; b < len(p.Bins); b++ {
		if exists(p, append(where, b)) {
			return true
		}
	}
	return false
}

func smallProblem(r *rand.Rand) Problem {
	p := Problem{Spare: []int{r.IntN(2), r.IntN(3)}}
	for range 1 + r.IntN(3) {
		p.Bins = append(p.Bins, size(r.Int64N(9), r.Int64N(9)))
	}
	for range 1 + r.IntN(6) {
		p.Items = append(p.Items, Item{size(1+r.Int64N(2), 1+r.Int64N(3)), Set(r.Uint64()|r.Uint64()) & firstOf(len(p.Bins)), r.IntN(2)})
	}
	for range r.IntN(3) {
		tie := Tie{Item: r.IntN(len(p.Items)), MayBeFirst: r.IntN(2) == 0}
		tie.Others = Set(r.Uint64()) & firstOf(len(p.Items)) &^ Only(tie.Item)
		for b := range p.Bins {
			in := Neighbourhood{Bins: Set(r.Uint64())&firstOf(len(p.Bins)) | Only(b), Least: r.IntN(2), Most: r.IntN(4) - 1}
			for range len(p.Bins) * r.IntN(2) {
				in.Lead = append(in.Lead, r.IntN(4)-1)
			}
			tie.In = append(tie.In, in)
		}
		p.Ties = append(p.Ties, tie)
	}
	for i := range len(p.Items) * (r.IntN(6) / 5) {
		tie := Tie{Item: i, Others: firstOf(len(p.Items)) &^ Only(i) &^ 1}
		for b := range p.Bins {
			tie.In = append(tie.In, Neighbourhood{Bins: Only(b)})
		}
		p.Ties = append(p.Ties, tie)
	}
	p.Accept = func(Packing) bool { return true }
	return p
}

func TestAgreesWithBruteForce(t *testing.T) {
	results := map[Result]int{}
	for seed := range uint64(4000) {
		p := smallProblem(rand.New(rand.NewPCG(seed, 1)))
		where, result := Solve(p, new(firstTry))
		results[result]++
		if (result == Found) != exists(p, nil) || result == Found && !valid(p, where) {
			t.Fatalf("seed %d: result %d with %v for %+v", seed, result, where, p)
		}
	}
	if results[Found] < 1000 || results[Impossible] < 1000 || results[GaveUp] > 0 {
		t.Errorf("the problems are one-sided: %v", results)
	}
}

const budget Effort = 100_000_000

func TestFindsHiddenPackings(t *testing.T) {
	for _, f := range families() {
		for seed := range uint64(6) {
			p := f.problem(seed)
			if where, result := Solve(p, new(budget)); result != Found || !valid(p, where) {
				t.Errorf("%+v, seed %d: result %d with %v", f, seed, result, where)
			}
		}
	}
}

func TestGivesUpRatherThanClaimAProof(t *testing.T) {
	left := Effort(500)
	if _, result := Solve(family{"fine", 0, 1}.problem(5), &left); result != GaveUp || left > 0 {
		t.Errorf("result %d with %d of the budget left", result, left)
	}
}

// BenchmarkHiddenPackings takes a new problem each time, and reports how many it did not solve.
func BenchmarkHiddenPackings(b *testing.B) {
	for _, f := range families() {
		b.Run(fmt.Sprintf("%s/slack=%d/generations=%d", f.sizes, f.slack, f.generations), func(b *testing.B) {
			missed, worst, seed := 0, Effort(0), uint64(0)
			for ; b.Loop(); seed++ {
				left := budget
				if _, result := Solve(f.problem(seed), &left); result != Found {
					missed++
				}
				worst = max(worst, budget-left)
			}
			b.ReportMetric(float64(missed), "missed")
			b.ReportMetric(100*float64(worst)/float64(budget), "worst-%-of-budget")
		})
	}
}
