package objects

import (
	"context"
	"fmt"
	"strings"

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
	options := applyFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		batches, err := a.prepareApply(ctx, options)
		if err != nil {
			return err
		}
		var answer error
		if err := a.dryRun(ctx, batches, func(result *droverv1.Applied) error {
			if result.GetEffect() == droverv1.Effect_EFFECT_UNCHANGED {
				return nil
			}
			answer = env.ErrAnswerIsNo
			return a.writeDiff(ctx, result)
		}); err != nil {
			return err
		}
		return answer
	})
	return command
}

// writeDiff compares the result of a dry run with what is stored.
func (a *app) writeDiff(ctx context.Context, result *droverv1.Applied) error {
	typed := object.Unwrap(result.GetObject())
	var before []byte
	after, err := userFieldsYAML(typed)
	if err == nil && result.GetEffect() != droverv1.Effect_EFFECT_CREATED {
		var stored []object.Typed
		stored, err = a.GetNamed(ctx, object.KindOf(typed), []string{typed.GetMetadata().GetName()})
		if err == nil {
			before, err = userFieldsYAML(stored[0])
		}
	}
	if err != nil {
		return err
	}
	colours := map[byte]env.Colour{'-': env.Red, '+': env.Green, ' ': env.Ordinary, '@': env.Ordinary, '\\': env.Ordinary}
	p := env.PaletteOf(a.Stdout)
	diff := udiff.Unified("live/"+env.ReferenceTo(typed), "applied/"+env.ReferenceTo(typed), string(before), string(after))
	for line := range strings.Lines(diff) {
		fmt.Fprintln(a.Stdout, p.Paint(colours[line[0]], strings.TrimSuffix(line, "\n")))
	}
	return nil
}

// userFieldsYAML returns the YAML of an object's name, labels, annotations and spec.
func userFieldsYAML(typed object.Typed) ([]byte, error) {
	meta, bare := typed.GetMetadata(), proto.CloneOf(typed)
	if status := bare.ProtoReflect().Descriptor().Fields().ByName("status"); status != nil {
		bare.ProtoReflect().Clear(status)
	}
	proto.Reset(bare.GetMetadata())
	proto.Merge(bare.GetMetadata(), &droverv1.ObjectMeta{Name: meta.GetName(), Labels: meta.GetLabels(), Annotations: meta.GetAnnotations()})
	return manifest.YAML(bare)
}
