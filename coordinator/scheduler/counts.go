package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// singular has the verb that a brief begins with when it is about one host.
var singular = map[string]string{"are": "is", "have": "has", "lack": "lacks"}

// countRejections says why no host is feasible, as Kubernetes does: "0/5 hosts are available: 3 are
// cordoned, 2 lack avx2". Unlike a summary it names no amounts, so it seldom changes.
func (v *subject) countRejections() string {
	p, x := v.profile, v.fleet.index
	briefs, changed := p.briefs.Values(x, func(h *host) string {
		if f := v.firstBroken(h, isStatic); f != nil {
			return f.brief(v, h)
		}
		return ""
	})
	if changed {
		p.rejectionCounts = map[string]int{}
		for _, brief := range briefs {
			p.rejectionCounts[brief]++
		}
		delete(p.rejectionCounts, "")
	}
	x.Work += rejectionWork * len(p.suitable.Hosts)
	counts := maps.Clone(p.rejectionCounts)
	for _, h := range p.suitable.Hosts {
		counts[v.firstBroken(h, isDynamic).brief(v, h)]++
	}
	var parts []string
	commonestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) }
	for _, brief := range slices.SortedFunc(maps.Keys(counts), commonestFirst) {
		n := counts[brief]
		if verb, rest, _ := strings.Cut(brief, " "); n == 1 && singular[verb] != "" {
			brief = singular[verb] + " " + rest
		}
		parts = append(parts, fmt.Sprint(n, " ", brief))
	}
	if len(parts) == 0 {
		parts = one("the cluster has no hosts")
	}
	return fmt.Sprintf("0/%d hosts are available: %s", len(v.fleet.index.Hosts), strings.Join(parts, ", "))
}

// whyNoHost is countRejections for a placement. Many pending VMs often lack room alike, so the answer is kept for all of
// one shape and size until some host's room changes.
func (v *subject) whyNoHost() string {
	if slices.ContainsFunc(filters, func(f *filter) bool { return !f.static && f != &resourcesFilter && f.appliesTo(v) }) {
		return v.countRejections()
	}
	cache := v.cachedScores()
	if cache.whyNoHost == "" {
		cache.whyNoHost = v.countRejections()
	}
	return cache.whyNoHost
}
