package objects

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
)

const editHeader = "# Save and quit to apply your changes. To change nothing, leave this file as it is, or empty it.\n"

func (a *app) editCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "edit KIND [NAME...]",
		Short: "Change objects in an editor",
		Long: "The editor is $DROVER_EDITOR, $KUBE_EDITOR, $EDITOR or vi. An edit is refused if someone else has changed the\n" +
			"object's labels, annotations or spec meanwhile. Whatever is not applied is kept in a file.",
		Example: "  drover edit vm web\n  EDITOR=nano drover edit clusterconfig",
		Args:    cobra.MinimumNArgs(1),
	}
	options := updateFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		kind, names, err := env.ParseObjects(args)
		if err != nil {
			return err
		}
		objects, err := a.Choose(ctx, kind, names, *options.selector)
		if err != nil {
			return err
		} else if len(objects) == 0 {
			return fmt.Errorf("there is no %s to edit", object.Noun(kind))
		}
		session := &editing{app: a, options: options, objects: objects}
		if err := session.run(ctx); err != nil {
			return err
		}
		return a.WriteChosen(options.output, session.objects)
	})
	return command
}

// editing is one use of drover edit.
type editing struct {
	*app
	options *updateOptions
	// objects are the versions on which the text of the file is based.
	objects []object.Typed
	path    string
}

func (e *editing) run(ctx context.Context) error {
	original, err := e.writeFile()
	if err != nil {
		return err
	}
	for {
		err := e.runEditor()
		edited, errRead := os.ReadFile(e.path)
		untouched := bytes.Equal(edited, original) || isBlank(edited)
		switch {
		case errRead != nil:
			return errors.Join(err, errRead)
		case untouched:
			e.Notef("Edit cancelled, no changes made.")
			return errors.Join(err, os.Remove(e.path))
		case err == nil:
			err = e.apply(ctx, edited)
		}
		if err == nil {
			return os.Remove(e.path)
		}
		invalid := errors.As(err, new(env.WrongCallError)) || status.Code(err) == codes.InvalidArgument
		if !invalid || !e.offerAnotherTry(ctx, err) {
			err = fmt.Errorf("%s\nyour edit is kept in %s", e.ExplainError(err), e.path)
			if invalid {
				return env.WrongCall(err)
			}
			return err
		}
	}
}

// offerAnotherTry asks only a person, as an editor that is a script would make the same mistake for ever.
func (e *editing) offerAnotherTry(ctx context.Context, mistake error) bool {
	if !e.AtTerminal() {
		return false
	}
	fmt.Fprintln(e.Stderr, env.EscapeLines(e.ExplainError(mistake)))
	return e.Ask(ctx, "Edit it again?")
}

// writeFile makes a file that only this user can read, since a VM's spec may have secrets.
func (e *editing) writeFile() (content []byte, _ error) {
	content = []byte(editHeader)
	for i, typed := range e.objects {
		document, err := manifest.YAML(editable(typed))
		if err != nil {
			return nil, err
		} else if i > 0 {
			content = append(content, "---\n"...)
		}
		content = append(content, document...)
	}
	file, err := os.CreateTemp("", "drover-edit-*.yaml")
	if err != nil {
		return nil, err
	}
	e.path = file.Name()
	_, err = file.Write(content)
	return content, errors.Join(err, file.Close())
}

// editable returns what the user can change of an object. It has the version too, which guards a later apply of a file that was kept.
func editable(typed object.Typed) object.Typed {
	bare := userFields(typed)
	bare.GetMetadata().Labels = ownLabels(typed)
	bare.GetMetadata().ResourceVersion = typed.GetMetadata().GetResourceVersion()
	return bare
}

// runEditor goes through the shell, as git does, so that the variable can have arguments and quotes.
func (e *editing) runEditor() error {
	editor := cmp.Or(os.Getenv("DROVER_EDITOR"), os.Getenv("KUBE_EDITOR"), os.Getenv("EDITOR"), "vi")
	command := exec.Command("sh", "-c", editor+` "$@"`, "sh", e.path)
	command.Stdin, command.Stdout, command.Stderr = e.Keyboard, e.Stdout, e.Stderr
	if e.options.output.Format != "" {
		command.Stdout = e.Stderr
	}
	if err := command.Run(); err != nil {
		return fmt.Errorf("the editor %s failed: %w", editor, err)
	}
	return nil
}

func isBlank(content []byte) bool {
	for line := range bytes.Lines(content) {
		if line := bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			return false
		}
	}
	return true
}

// apply stores the objects of the file. One that has been taken out of the file stays as it is.
func (e *editing) apply(ctx context.Context, content []byte) error {
	documents, err := env.ParseManifest(e.path, content)
	if err != nil {
		return err
	}
	var positions []int
	for _, document := range documents {
		name := env.ReferenceTo(document.Object)
		i := slices.IndexFunc(e.objects, func(typed object.Typed) bool { return env.ReferenceTo(typed) == name })
		if i < 0 {
			return env.WrongCall(document.Error("metadata.name", name+" is not being edited; a kind or a name cannot be changed"))
		} else if slices.Contains(positions, i) {
			return env.WrongCall(document.Error("metadata.name", name+" is given twice"))
		}
		positions = append(positions, i)
	}
	for n, i := range positions {
		base, edited := e.objects[i], documents[n].Object
		if proto.Equal(userFields(editable(base)), userFields(edited)) {
			e.Sayf(e.options.output, "%s unchanged", env.ReferenceTo(base))
			continue
		}
		result, err := e.update(ctx, base, func(stored object.Typed) (object.Typed, error) {
			// A new status also makes a new version, and is no reason to refuse.
			if !proto.Equal(userFields(editable(base)), userFields(editable(stored))) {
				return nil, fmt.Errorf("%s has been changed by someone else since it was opened; edit it again", object.Describe(base))
			}
			return edited, nil
		}, e.options.dryRun)
		if err != nil {
			return err
		}
		e.objects[i] = e.reportUpdate(ctx, base, result, "edited", e.options)
	}
	return nil
}
