package objects

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) diffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "diff -f FILE|DIR|-",
		Short:   "Show what apply would change, and exit with status 1 if it would change anything",
		Example: "  drover diff -R -f manifests/",
		Args:    cobra.NoArgs,
	}
	options, o := applyFlags(command), env.OutputFlag(command)
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		batches, err := a.prepareApply(ctx, options)
		if err != nil {
			return err
		}
		var answer error
		differences := []difference{}
		if err := a.dryRun(ctx, batches, func(result *droverv1.Applied) error {
			if result.GetEffect() == droverv1.Effect_EFFECT_UNCHANGED {
				return nil
			}
			answer = env.ErrAnswerIsNo
			if !o.Structured() {
				return a.writeDiff(ctx, result)
			}
			diff, err := a.diff(ctx, result)
			typed := object.Unwrap(result.GetObject())
			outcome := env.OutcomeOf(object.KindOf(typed), typed.GetMetadata().GetName(), spelling.Of(result.GetEffect()))
			differences = append(differences, difference{outcome, diff})
			return err
		}); err != nil {
			return err
		}
		if o.Structured() {
			return cmp.Or(env.WriteResult(a.Env, o, map[string][]difference{"items": differences}), answer)
		}
		return answer
	})
	return command
}

// difference is what apply would do to one object.
type difference struct {
	env.Outcome
	Diff string `json:"diff"`
}

// diff compares the result of a dry run with what is stored.
func (a *app) diff(ctx context.Context, result *droverv1.Applied) (string, error) {
	typed := object.Unwrap(result.GetObject())
	var before []byte
	after, err := manifest.YAML(userFields(typed))
	if err == nil && result.GetEffect() != droverv1.Effect_EFFECT_CREATED {
		var stored []object.Typed
		stored, err = a.GetNamed(ctx, object.KindOf(typed), []string{typed.GetMetadata().GetName()})
		if err == nil {
			before, err = manifest.YAML(userFields(stored[0]))
		}
	}
	return udiff.Unified("live/"+env.ReferenceTo(typed), "applied/"+env.ReferenceTo(typed), string(before), string(after)), err
}

func (a *app) writeDiff(ctx context.Context, result *droverv1.Applied) error {
	diff, err := a.diff(ctx, result)
	if err != nil {
		return err
	}
	colours := map[byte]env.Colour{'-': env.Red, '+': env.Green, ' ': env.Ordinary, '@': env.Ordinary, '\\': env.Ordinary}
	p := env.PaletteOf(a.Stdout)
	for line := range strings.Lines(diff) {
		fmt.Fprintln(a.Stdout, p.Paint(colours[line[0]], strings.TrimSuffix(line, "\n")))
	}
	return nil
}

// userFields returns a copy of an object's name, labels, annotations and spec.
func userFields(typed object.Typed) object.Typed {
	meta, bare := typed.GetMetadata(), withoutStatus(typed)
	proto.Reset(bare.GetMetadata())
	proto.Merge(bare.GetMetadata(), &droverv1.ObjectMeta{Name: meta.GetName(), Labels: meta.GetLabels(), Annotations: meta.GetAnnotations()})
	return bare
}
