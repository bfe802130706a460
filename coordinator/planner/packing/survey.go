package packing

import (
	"math"
	"slices"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// outlook is what is known of a position before anything is tried in it.
type outlook struct {
	// position has only the bins that can still take something.
	position
	// homes has the bins for each item, and guests the items for each bin.
	homes, guests [Limit]Set
	// room is what each bin could be given, and slack how much of that it may leave unused.
	room, slack [Limit]quantity.Resources
	// spare is how many of each tier may be left out, beyond those that have no home.
	spare []int
}

// survey reports false if it can tell that a position has no packing.
func (s *search) survey(left, open Set) (*outlook, bool) {
	s.effort -= 50 + Effort(left.len()*open.len())
	here := position{left, open}
	o := &outlook{position: position{left: left}, spare: slices.Clone(s.Spare)}
	for b := range open.all() {
		for i := range (s.takes[b] & left).all() {
			if !s.tied.has(i) || s.welcome(i, b, here) {
				o.homes[i] |= Only(b)
				o.guests[b] |= Only(i)
				o.open |= Only(b)
			}
		}
		o.room[b] = s.Bins[b].AtMost(s.sizeOf(o.guests[b]))
		o.slack[b] = o.room[b]
	}
	for t := range s.Ties {
		if tie := &s.Ties[t]; s.where[tie.Item] != Out && s.doomed(tie, s.where[tie.Item], o.position) {
			return nil, false
		}
	}
	regions := []Set{o.open}
	for i := range left.all() {
		if tier := s.Items[i].Tier; o.homes[i] == 0 {
			o.spare[tier]--
			if o.spare[tier] < 0 {
				return nil, false
			}
		} else if !slices.Contains(regions, o.homes[i]) {
			regions = append(regions, o.homes[i])
		}
	}
	if slices.ContainsFunc(s.cliques, func(clique Set) bool { return s.outnumbers(o, clique&left) }) {
		return nil, false
	}
	return o, !slices.ContainsFunc(regions, func(bins Set) bool { return !s.weigh(o, bins) })
}

// outnumbers reports whether some items that need a bin each have too few.
func (s *search) outnumbers(o *outlook, items Set) bool {
	var homes, hopeful Set
	for i := range items.all() {
		if o.homes[i] != 0 {
			homes, hopeful = homes|o.homes[i], hopeful|Only(i)
		}
	}
	needed := 0
	for tier, spare := range o.spare {
		needed += max((hopeful&s.tiers[tier]).len()-spare, 0)
	}
	return needed > homes.len()
}

func (s *search) welcome(i, bin int, p position) bool {
	s.put(i, bin)
	defer s.take(i)
	return !s.crowded(i) && !slices.ContainsFunc(s.tiesOf[i], func(tie *Tie) bool { return tie.Item == i && s.doomed(tie, bin, p) })
}

// weigh compares some bins with the items that can go nowhere else, and limits the bins' slack to
// the difference. It reports false if the items are too much.
func (s *search) weigh(o *outlook, bins Set) bool {
	s.effort -= Effort(o.left.len())
	var confined Set
	for i := range o.left.all() {
		if o.homes[i] != 0 && o.homes[i]&^bins == 0 {
			confined |= Only(i)
		}
	}
	var slack quantity.Resources
	for b := range bins.all() {
		slack = slack.Plus(o.room[b])
	}
	slack = slack.Minus(s.sizeOf(confined))
	for tier, n := range o.spare {
		slack = slack.Plus(s.largest(confined&s.tiers[tier], n))
	}
	for b := range bins.all() {
		o.slack[b] = o.slack[b].AtMost(slack)
	}
	return slack.CPU >= 0 && slack.Memory >= 0
}

// largest returns the most of each resource that n of the items add up to.
func (s *search) largest(items Set, n int) (sum quantity.Resources) {
	n = min(n, items.len())
	if n == 0 {
		return sum
	}
	s.effort -= 4 * Effort(items.len())
	cpus, memories := make([]quantity.MilliCPU, 0, Limit), make([]quantity.Bytes, 0, Limit)
	for i := range items.all() {
		cpus, memories = append(cpus, s.Items[i].Size.CPU), append(memories, s.Items[i].Size.Memory)
	}
	slices.Sort(cpus)
	slices.Sort(memories)
	for k := len(cpus) - n; k < len(cpus); k++ {
		sum = sum.Plus(quantity.Resources{CPU: cpus[k], Memory: memories[k]})
	}
	return sum
}

// tightest returns the bin that seems to have the fewest fillings.
func (s *search) tightest(o *outlook) int {
	best, least := 0, math.Inf(1)
	for b := range o.open.all() {
		guests, all := float64(o.guests[b].len()), s.sizeOf(o.guests[b])
		holds := guests * min(float64(o.room[b].CPU+1)/float64(all.CPU+1), float64(o.room[b].Memory+1)/float64(all.Memory+1))
		if ways := holds * math.Log(guests+1) * s.jitter(); ways < least {
			best, least = b, ways
		}
	}
	return best
}

// jitter returns a factor that makes each try differ from the last.
func (s *search) jitter() float64 {
	if s.random == nil {
		return 1
	}
	return 1 + s.random.Float64()
}
