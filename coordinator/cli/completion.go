package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// completionTimeout is short, because a shell that waits for a cluster seems to hang.
const completionTimeout = 2 * time.Second

// namingFlags has the flags whose values are names. Each maps to the placeholder that a usage line has for such a name.
var namingFlags = map[string]string{
	"to": "HOST", "on": "HOST", "host": "HOST", "image": "IMAGE", "flavor": "FLAVOR", "group": "GROUP", "priority-class": "PRIORITYCLASS",
	"user": "USER", "context": "CONTEXT",
}

// addCompletion makes the shell complete the names of the cluster's objects. It learns what each operand is from the usage
// line.
func (a *app) addCompletion(command *cobra.Command) {
	for flag, placeholder := range namingFlags {
		if command.LocalFlags().Lookup(flag) != nil {
			cobra.CheckErr(command.RegisterFlagCompletionFunc(flag,
				func(c *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
					return a.complete(c.Context(), placeholder, nil, typed)
				}))
		}
	}
	for _, child := range command.Commands() {
		a.addCompletion(child)
	}
	if !command.HasSubCommands() {
		command.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.complete(command.Context(), placeholderAfter(command.Use, args), args, typed)
		}
	}
}

// placeholders returns the words for the operands in the first form of a usage line.
func placeholders(use string) (words []string) {
	for _, word := range strings.Fields(use)[1:] {
		word = strings.Trim(strings.Replace(word, "[,KIND...]", "", 1), "[]")
		if word == "|" || strings.HasPrefix(word, "-") {
			break
		}
		words = append(words, word)
		if strings.HasSuffix(word, "...") {
			break
		}
	}
	return words
}

// placeholderAfter returns the word of a usage line that stands for the next operand. For NAME, it returns the kind that was
// typed before.
func placeholderAfter(use string, args []string) string {
	words, i := placeholders(use), len(args)
	if last := len(words) - 1; i > last && (last < 0 || !strings.HasSuffix(words[last], "...")) {
		return ""
	}
	word := strings.TrimSuffix(words[min(i, len(words)-1)], "...")
	if word == "NAME" && i > 0 {
		return strings.ToUpper(args[0])
	}
	return word
}

func (a *app) complete(
	ctx context.Context, placeholder string, given []string, typed string,
) (candidates []string, _ cobra.ShellCompDirective) {
	if strings.Contains(placeholder, "FILE") || placeholder == "GUEST" {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	for alternative := range strings.SplitSeq(placeholder, "|") {
		candidates = append(candidates, a.namesFor(ctx, alternative)...)
	}
	return slices.DeleteFunc(candidates, func(name string) bool {
		return name == "" || !strings.HasPrefix(name, typed) || slices.Contains(given, name)
	}), cobra.ShellCompDirectiveNoFileComp
}

// namesFor returns the names that a placeholder stands for. It returns none on an error, which a shell could not show.
func (a *app) namesFor(ctx context.Context, placeholder string) (names []string) {
	switch {
	case placeholder == strings.ToLower(placeholder):
		return []string{placeholder}
	case placeholder == "KIND":
		for _, kind := range state.Kinds() {
			names = append(names, env.KindName(kind))
		}
		return names
	case placeholder == "CONTEXT":
		if all, err := env.ContextsInUse(); err == nil {
			return all.Names()
		}
	}
	c, err := a.Connect()
	if err != nil {
		return nil
	}
	switch kind, isKind := env.LookUpKind(placeholder); {
	case isKind:
		objects, _ := c.List(ctx, &droverv1.ListRequest{Kind: kind})
		return namesOf(objects, func(o object.Typed) string { return o.GetMetadata().GetName() })
	case placeholder == "USER":
		response, _ := c.Access.ListUsers(ctx, new(droverv1.ListUsersRequest))
		return namesOf(response.GetUsers(), (*droverv1.Principal).GetName)
	case placeholder == "COORDINATOR":
		response, _ := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		return namesOf(response.GetMembers(), (*droverv1.Member).GetName)
	default:
		return nil
	}
}

func namesOf[T any](all []T, name func(T) string) (names []string) {
	for _, one := range all {
		names = append(names, name(one))
	}
	return names
}
