package cli

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// needOneMatch has the commands that make no sense for several objects. Their selector must match exactly one.
var needOneMatch = []string{"console", "vnc", "screenshot", "clone", "restore", "resolve", "attach"}

// needNames has the commands that get no selector. The names given to confirm are the operator's own list, against which the cluster's
// is checked. Those given to groups grant rights, which must not depend on labels that an operator can set.
var needNames = []string{"confirm", "groups"}

// operand is the place in a usage line where objects are named.
type operand struct {
	position int
	// kind is unspecified if the operand before gives it.
	kind    droverv1.Kind
	several bool
}

// operandOf finds the operand that a selector can stand for: one that takes several objects, or else the first that takes one.
func operandOf(use string) (found operand, ok bool) {
	words := placeholders(use)
	for i, word := range words {
		word, several := strings.CutSuffix(word, "...")
		alternatives := strings.Split(word, "|")
		kind, isKind := env.LookUpKind(alternatives[0])
		switch {
		case slices.Contains(alternatives, "VM"):
			kind, isKind = state.KindVM, true
		case word == "NAME" && i > 0:
			kind, isKind = env.LookUpKind(words[i-1])
			isKind = isKind && words[i-1] == strings.ToLower(words[i-1]) || words[i-1] == "KIND"
		case word != strings.ToUpper(word):
			isKind = false
		}
		if isKind && (!ok || several) {
			found, ok = operand{i, kind, several}, true
		}
	}
	return found, ok
}

// addSelectors gives -l to each command whose usage line names objects, unless it has its own. The command then runs as if the names
// had been typed: once if it takes several, and otherwise once for each.
func (a *app) addSelectors(command *cobra.Command) {
	for _, child := range command.Commands() {
		a.addSelectors(child)
	}
	at, takesNames := operandOf(command.Use)
	if !takesNames || command.HasSubCommands() || command.Flags().ShorthandLookup("l") != nil || slices.Contains(needNames, command.Name()) {
		return
	}
	what := "objects"
	if at.kind != droverv1.Kind_KIND_UNSPECIFIED {
		what = object.Noun(at.kind) + "s"
	}
	selector, run := env.SelectorFlag(command, what), command.RunE
	accepts := command.Args
	if accepts == nil {
		accepts = cobra.ArbitraryArgs
	}
	command.Args = func(command *cobra.Command, args []string) error {
		if *selector == "" {
			return accepts(command, args)
		}
		switch args := at.withoutKind(args); {
		case len(args) < at.position:
			return errors.New("an operand is missing before the names that -l stands for")
		case len(args) >= len(placeholders(command.Use)) && !strings.HasSuffix(command.Use, "...]"), at.several && len(args) > at.position:
			return errors.New("give names or a selector, not both")
		default:
			return accepts(command, at.insert(args, "NAME"))
		}
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if *selector == "" {
			return run(command, args)
		}
		a.Ran = true
		return a.runSelected(command, at, *selector, at.withoutKind(args), run)
	}
}

// withoutKind drops the kind from "stop vms -l app=web".
func (at operand) withoutKind(args []string) []string {
	if len(args) != at.position+1 {
		return args
	}
	if kind, _ := env.LookUpKind(args[at.position]); kind == at.kind && kind != droverv1.Kind_KIND_UNSPECIFIED {
		return args[:at.position]
	}
	return args
}

func (at operand) insert(args []string, names ...string) []string {
	return slices.Concat(args[:at.position], names, args[at.position:])
}

func (a *app) runSelected(
	command *cobra.Command, at operand, selector env.Selector, args []string, run func(*cobra.Command, []string) error,
) (failures error) {
	objects, err := a.selectFor(command, at, selector, args)
	if err != nil {
		return err
	}
	names := env.NamesOf(objects)
	if at.several || at.position > 0 { // there, a bare name could be taken for a kind or a file
		for i, typed := range objects {
			names[i] = env.ReferenceTo(typed)
		}
	}
	switch {
	case at.several:
		return run(command, at.insert(args, names...))
	case len(names) > 1 && slices.Contains(needOneMatch, command.Name()):
		return env.WrongCallf("%s takes one %s, and the selector matches %s",
			command.CommandPath(), object.Noun(object.KindOf(objects[0])), spelling.Some(names, env.ShownHosts))
	}
	a.Selected = false // each run has one result
	var answer error
	for i, name := range names {
		if len(names) > 1 {
			a.Notef("[%d/%d] %s", i+1, len(names), env.ReferenceTo(objects[i]))
		}
		switch err := run(command, at.insert(args, name)); {
		case errors.As(err, new(env.WrongCallError)) || command.Context().Err() != nil:
			return errors.Join(failures, err) // the others would end the same way
		case errors.Is(err, env.ErrAnswerIsNo):
			answer = err
		case err != nil:
			failures = errors.Join(failures, errors.New(a.ExplainError(err)))
		}
	}
	return cmp.Or(failures, answer)
}

func (a *app) selectFor(command *cobra.Command, at operand, selector env.Selector, args []string) (_ []object.Typed, err error) {
	if at.kind == droverv1.Kind_KIND_UNSPECIFIED {
		at.kind, err = env.ParseKind(args[at.position-1])
		if err != nil {
			return nil, err
		}
	}
	if files, _ := command.Flags().GetStringArray("from"); len(files) > 0 { // most commands have no such flag
		return a.ChooseInFiles(command.Context(), files, at.kind, selector)
	}
	return a.ChooseSome(command.Context(), at.kind, nil, selector)
}
