// Package scheduler chooses hosts: a VM's first, the targets of its migrations, and the VMs that
// must make way for it.
//
// Every host is passed through the filters, and those that are left are ranked by the scores. The
// same two lists answer placement, migration, preemption, explanation and dry runs, so they cannot
// disagree. Each rule has a file, and words its reasons only when someone asks. The package only
// proposes: state.Apply checks the room again when it commits a choice.
//
// A decision looks at every host, and is fast because little is left to do for each:
//
//   - A static rule depends only on the host and on the VM's shape. Its verdicts are kept in a profile, which all VMs of
//     that shape share.
//   - Package index counts other VMs as they come and go. A rule about them becomes one number for each domain.
//   - For a VM without preferences, the scores are cached too.
package scheduler

import (
	"cmp"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Rule is the name of a filter or a score, as explanations give it.
type Rule string

// Rejects reports whether the rule is among the reasons for a rejection.
func (r Rule) Rejects(rejection *droverv1.Rejection) bool {
	return slices.ContainsFunc(rejection.GetReasons(), func(reason *droverv1.Reason) bool { return Rule(reason.GetRule()) == r })
}

// filter is a rule that a host must pass.
type filter struct {
	rule Rule
	// lasting is set if the rule says where a VM belongs, and is not about load, cordons or outages.
	// Only such rules narrow a baseline and measure mobility.
	lasting bool
	// static is set if the verdict depends only on the host and on the VM's shape.
	static bool
	// applies, if it is set, spares the scan a rule that every host would pass.
	applies func(*subject) bool
	passes  func(*subject, *host) bool

	// reasons and brief are called for a host that does not pass. A reason is a clause about that host, as in
	// "it is cordoned". A brief follows a number of hosts, as in "3 are cordoned".
	reasons func(*subject, *host) []string
	brief   func(*subject, *host) string
	// named replaces reasons in a filter that stands for several rules, each with its own name.
	named func(*subject, *host) []*droverv1.Reason
}

func (f *filter) appliesTo(v *subject) bool { return f.applies == nil || f.applies(v) }

// In a count of hosts, each goes under the first filter that it fails.
var filters = []*filter{
	&currentHostFilter,
	&guestFilter,
	&restartHostFilter,
	&readyFilter,
	&cordonFilter,
	&closedFilter,
	&taintFilter,
	&selectorFilter,
	&nodeAffinityFilter,
	&aggregateFilter,
	&traitFilter,
	&vcpusFilter,
	&layoutFilter,
	&cpuFilter,
	&vetoFilter,
	&acceleratorFilter,
	&machineFilter,
	&devicesFilter,
	&firmwareFilter,
	&storageFilter,
	&networkFilter,
	&hazardFilter,
	&closedPairFilter,
	&rehearsalFilter,
	&agentLevelFilter,
	&uuidFilter,
	&pauseFilter,
	&unsettledFilter,
	&heldFilter,
	&resourcesFilter,
	&partsFilter,
	&poolSpaceFilter,
	&spreadFilter,
	&affinityFilter,
	&antiAffinityFilter,
}

// score rates feasible hosts from 0 to maxScore. It gets them all at once, as most scores are relative.
type score struct {
	rule   Rule
	weight int64
	// absolute is set if a rating depends only on the host, the VM's profile and its size.
	absolute bool
	applies  func(*subject) bool
	rate     func(v *subject, hosts []*host, ratings []int64)
}

const maxScore = 1000

// What it costs to prepare a subject, and to find why one host rejects it. See Fleet.Work.
const subjectWork, rejectionWork = 600, 20

// One point in a tier outweighs all that the tiers below it can give.
const (
	tieBreak   = 1
	balance    = 10 * maxScore * tieBreak
	preference = 10 * maxScore * balance
	experience = 100 * maxScore * preference
)

// The preferences have the weights that they have in Kubernetes.
var scores = []score{
	{FailedTarget, experience, false, hasFailed, rateFailedTargets},
	{Taints, 3 * preference, false, meetsSoftTaints, rateTaints},
	{NodeAffinity, 2 * preference, false, prefersHosts, rateNodeAffinity},
	{PodAffinity, 2 * preference, false, hasPreferredAffinity, ratePodAffinity},
	{TopologySpread, 2 * preference, false, prefersSpread, rateSpread},
	{Hazards, preference, false, meetsHazards, rateHazards},
	{Heat, 8 * balance, false, avoidsHeat, rateHeat},
	{Balance, balance, true, func(*subject) bool { return true }, rateBalance},
	{Mobility, tieBreak, true, takesHostsCPU, rateMobility},
}

// feasible returns, by name, the hosts that pass every filter. The slice is valid until the next call.
func (v *subject) feasible() []*host { return v.passing(anyFilter) }

// passing is feasible with only those of the dynamic filters that are in a class.
func (v *subject) passing(class func(*filter) bool) []*host {
	v.fleet.scratch.hosts = append(v.fleet.scratch.hosts[:0], v.profile.suitable.Hosts...)
	hosts := v.fleet.scratch.hosts
	for _, f := range filters {
		if f.static || !class(f) || !f.appliesTo(v) {
			continue
		}
		v.fleet.index.Work += len(hosts)
		kept := 0
		for _, h := range hosts {
			if f.passes(v, h) {
				hosts[kept] = h
				kept++
			}
		}
		hosts = hosts[:kept]
	}
	return hosts
}

// firstBroken returns the first of the filters in a class that a host fails, or nil.
func (v *subject) firstBroken(h *host, class func(*filter) bool) *filter {
	for _, f := range filters {
		if class(f) && f.appliesTo(v) && !f.passes(v, h) {
			return f
		}
	}
	return nil
}

func anyFilter(*filter) bool   { return true }
func isLasting(f *filter) bool { return f.lasting }
func isStatic(f *filter) bool  { return f.static }
func isDynamic(f *filter) bool { return !f.static }

// totals returns the weighted score of each host, and shows each rule's ratings to the observer.
func (v *subject) totals(hosts []*host, observe func(Rule, []int64)) []int64 {
	return v.totalsOf(hosts, func(*score) bool { return true }, observe)
}

func (v *subject) totalsOf(hosts []*host, chosen func(*score) bool, observe func(Rule, []int64)) []int64 {
	totals, ratings := zeroed(&v.fleet.scratch.totals, len(hosts)), zeroed(&v.fleet.scratch.ratings, len(hosts))
	for i := range scores {
		s := &scores[i]
		if !chosen(s) || !s.applies(v) {
			continue
		}
		v.fleet.index.Work += len(hosts)
		s.rate(v, hosts, ratings)
		for i, rating := range ratings {
			totals[i] += s.weight * rating
		}
		observe(s.rule, ratings)
	}
	return totals
}

func zeroed(buffer *[]int64, n int) []int64 {
	*buffer = slices.Grow((*buffer)[:0], n)[:n]
	clear(*buffer)
	return *buffer
}

// stretch turns any numbers into scores: 0 for the least, and maxScore for the most. Where Kubernetes
// would round a small difference away, this keeps at least the order of the best.
func stretch(ratings []int64) {
	least, most := slices.Min(ratings), slices.Max(ratings)
	for i, rating := range ratings {
		ratings[i] = maxScore
		if rating < most {
			ratings[i] = (rating - least) * maxScore / (most - least)
		}
	}
}

func (v *subject) bestOf(hosts []*host) *host {
	if len(hosts) == 0 {
		return nil
	}
	totals := v.totals(hosts, func(Rule, []int64) {})
	return hosts[slices.Index(totals, slices.Max(totals))]
}

func (v *subject) reasons(h *host, class func(*filter) bool) []*droverv1.Reason {
	var reasons []*droverv1.Reason
	for _, f := range filters {
		if !class(f) || !f.appliesTo(v) || f.passes(v, h) {
			continue
		}
		if f.named != nil {
			reasons = append(reasons, f.named(v, h)...)
			continue
		}
		for _, message := range f.reasons(v, h) {
			reasons = append(reasons, &droverv1.Reason{Rule: string(f.rule), Message: message})
		}
		if f.rule == CurrentHost {
			break // the rest would judge the VM against itself
		}
	}
	return reasons
}

func (v *subject) rejections(class func(*filter) bool) (rejected []*droverv1.Rejection) {
	for _, h := range v.fleet.index.Hosts {
		if reasons := v.reasons(h, class); len(reasons) > 0 {
			rejected = append(rejected, &droverv1.Rejection{Host: h.Name, Reasons: reasons})
		}
	}
	return rejected
}

// Target returns the best host to migrate a running VM to, or "".
func (f *Fleet) Target(vm *droverv1.VirtualMachine) string {
	if h := f.subject(vm).best(); h != nil {
		return h.Name
	}
	return ""
}

// TargetSoon reports whether a host is closed to a VM only by a preemption or a migration that is under way.
func (f *Fleet) TargetSoon(vm *droverv1.VirtualMachine) bool {
	v := f.subject(vm)
	return slices.ContainsFunc(v.profile.suitable.Hosts, func(h *host) bool {
		return v.firstBroken(h, func(f *filter) bool { return !f.static && f.rule != Held && f.rule != Unsettled }) == nil
	})
}

// Judge returns every reason why a VM cannot go to a host, which must exist.
func (f *Fleet) Judge(vm *droverv1.VirtualMachine, host string) []*droverv1.Reason {
	v := f.subject(vm)
	return v.reasons(f.index.Host(host), anyFilter)
}

// Explain judges every host: as a target for a VM that has a host, and otherwise as its first.
func (f *Fleet) Explain(vm *droverv1.VirtualMachine) *droverv1.Explanation {
	v := f.subject(vm)
	explanation := &droverv1.Explanation{Rejected: v.rejections(anyFilter)}
	hosts := v.feasible()
	if len(hosts) == 0 {
		return explanation
	}
	ratings, order := make([]*droverv1.Rating, len(hosts)), make([]int, len(hosts))
	for i, h := range hosts {
		advice := v.adviseByDefault(h)
		ratings[i] = &droverv1.Rating{Host: h.Name, Warnings: reasonsFor(advice.Findings), Unjudged: advice.UnjudgedNames()}
		ratings[i].Rehearsal = v.rehearsalOn(h).GetMetadata().GetName()
		ratings[i].Reasoned = v.migrating() && ratings[i].GetRehearsal() == ""
		order[i] = i
	}
	totals := v.totals(hosts, func(rule Rule, scores []int64) {
		for i, score := range scores {
			ratings[i].Scores = append(ratings[i].Scores, &droverv1.Score{Rule: string(rule), Score: new(int32(score))})
		}
	})
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(totals[b], totals[a]) })
	for _, i := range order {
		explanation.Feasible = append(explanation.Feasible, hosts[i].Name)
		explanation.Ratings = append(explanation.Ratings, ratings[i])
	}
	return explanation
}

func one(reason string) []string { return []string{reason} }

// because and briefly are for filters that always say the same.
func because(reason string) func(*subject, *host) []string {
	return func(*subject, *host) []string { return one(reason) }
}

func briefly(phrase string) func(*subject, *host) string {
	return func(*subject, *host) string { return phrase }
}
