package scheduler

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The limits of a summary, which has to fit in a status or an error whatever the size of the fleet.
const (
	summaryGroups = 5
	summaryHosts  = 3
)

// Clauses joins one host's reasons into a sentence.
func Clauses(reasons []*droverv1.Reason) string {
	clauses := make([]string, len(reasons))
	for i, reason := range reasons {
		clauses[i] = reason.GetMessage()
	}
	return strings.Join(clauses, "; ")
}

// Summarize says in a line why hosts were rejected, putting together those with the same reasons.
func Summarize(rejected []*droverv1.Rejection) string {
	hosts := map[string][]string{}
	var sentences []string
	for _, rejection := range rejected {
		if CurrentHost.Rejects(rejection) {
			continue
		}
		sentence := Clauses(rejection.GetReasons())
		if hosts[sentence] == nil {
			sentences = append(sentences, sentence)
		}
		hosts[sentence] = append(hosts[sentence], rejection.GetHost())
	}
	switch {
	case len(rejected) == 0:
		return "the cluster has no hosts"
	case len(sentences) == 0:
		return "the cluster has no other host"
	}
	slices.SortStableFunc(sentences, func(a, b string) int { return cmp.Compare(len(hosts[b]), len(hosts[a])) })
	var parts []string
	others := 0
	for i, sentence := range sentences {
		if i < summaryGroups {
			parts = append(parts, spelling.Some(hosts[sentence], summaryHosts)+" ("+sentence+")")
		} else {
			others += len(hosts[sentence])
		}
	}
	if others > 0 {
		parts = append(parts, spelling.Count(others, "other host")+" (see drover explain)")
	}
	return "rejected " + strings.Join(parts, ", ")
}
