package env

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fvbommel/sortorder"
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Selector is the -l flag of a command that otherwise takes names. It is empty only if the flag was not given.
type Selector string

// SelectorFlag adds --selector. what is the plural of what it chooses.
func SelectorFlag(command *cobra.Command, what string) *Selector {
	s := new(Selector)
	command.Flags().VarP(s, "selector", "l", "in place of names, the "+what+" with these labels, such as app=api")
	return s
}

func (s *Selector) String() string { return string(*s) }

// Type implements pflag.Value.
func (*Selector) Type() string { return "labels" }

// Set implements pflag.Value. It refuses a blank selector, which is usually a shell variable that was not set.
func (s *Selector) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("the selector is blank, and would match everything")
	}
	*s = Selector(text)
	return nil
}

// SortByName sorts objects as people count: h1, h2, h10.
func SortByName(objects []object.Typed) {
	slices.SortStableFunc(objects, func(a, b object.Typed) int {
		return sortorder.NaturalCompare(a.GetMetadata().GetName(), b.GetMetadata().GetName())
	})
}

// NamesOf returns the names of objects.
func NamesOf(objects []object.Typed) (names []string) {
	for _, typed := range objects {
		names = append(names, typed.GetMetadata().GetName())
	}
	return names
}

// Choose returns the objects that have some names or, if there are none, those that a selector matches. The empty selector matches all.
func (e *Env) Choose(ctx context.Context, kind droverv1.Kind, names []string, s Selector) ([]object.Typed, error) {
	if len(names) > 0 && s != "" {
		return nil, WrongCallf("give names or a selector, not both")
	} else if len(names) > 0 {
		return e.GetNamed(ctx, kind, names)
	}
	c, err := e.ConnectFor(ctx, kind)
	if err != nil {
		return nil, err
	}
	e.Selected = true
	objects, err := c.List(ctx, &droverv1.ListRequest{Kind: kind, LabelSelector: string(s)})
	SortByName(objects)
	return objects, err
}

// ChooseSome is Choose for a command that needs names or a selector, and at least one object to work on.
func (e *Env) ChooseSome(ctx context.Context, kind droverv1.Kind, names []string, s Selector) ([]object.Typed, error) {
	if len(names) == 0 && s == "" {
		return nil, WrongCallf("name the %s, or give a selector with -l", object.Noun(kind))
	}
	objects, err := e.Choose(ctx, kind, names, s)
	if err == nil && len(objects) == 0 {
		err = noMatch(kind, s)
	}
	return objects, err
}

// ChooseInFiles is ChooseSome for the cluster that the files of --from describe.
func (e *Env) ChooseInFiles(ctx context.Context, files []string, kind droverv1.Kind, s Selector) (objects []object.Typed, _ error) {
	if slices.Contains(files, "-") {
		return nil, WrongCallf("-l does not go with --from -; save the cluster to a file first")
	}
	selector, err := object.ParseSelector(kind, string(s), "")
	if err != nil {
		return nil, WrongCall(err)
	}
	cluster, err := e.ClusterState(ctx, &Planning{from: files})
	if err != nil {
		return nil, err
	}
	for typed := range cluster.List(kind, "") {
		if selector.Matches(cluster.Present(typed)) {
			objects = append(objects, typed)
		}
	}
	if len(objects) == 0 {
		return nil, noMatch(kind, s)
	}
	SortByName(objects)
	return objects, nil
}

// noMatch is an error, because a script that drains hosts and then reboots them must not go on after a mistyped label.
func noMatch(kind droverv1.Kind, s Selector) error {
	return fmt.Errorf("no %s matches the selector %s", object.Noun(kind), s)
}
