// Package summary puts the scheduler's rejections into a sentence.
package summary

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fvbommel/sortorder"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// CurrentHost is the rule that rejects a VM's own host, which a summary leaves out.
const CurrentHost = "current-host"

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

// Of says in a line why hosts were rejected, putting together those with the same reasons.
func Of(rejected []*droverv1.Rejection) string {
	hosts := map[string][]string{}
	var sentences []string
	for _, rejection := range rejected {
		if slices.ContainsFunc(rejection.GetReasons(), func(reason *droverv1.Reason) bool { return reason.GetRule() == CurrentHost }) {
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
			slices.SortFunc(hosts[sentence], sortorder.NaturalCompare)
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
