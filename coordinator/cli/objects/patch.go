package objects

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/text"
)

// patcher applies a patch to an object's JSON.
type patcher func(document []byte) ([]byte, error)

func (a *app) patchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "patch KIND NAME... -p PATCH|--patch-file FILE",
		Short: "Change some fields of objects",
		Long: "A patch is JSON or YAML. A merge patch (RFC 7386) sets the fields that it gives, removes those that are null, and\n" +
			"replaces a list whole. To change one entry of a list, use a JSON patch (RFC 6902).",
		Example: "  drover patch vm web -p '{\"spec\": {\"memory\": \"4Gi\"}}'\n" +
			"  drover patch vm web --type json -p '[{\"op\": \"replace\", \"path\": \"/spec/disks/0/size\", \"value\": \"40Gi\"}]'",
		Args: cobra.MinimumNArgs(1),
	}
	options, flags := updateFlags(command), command.Flags()
	inline := flags.StringP("patch", "p", "", "the `patch`")
	file := flags.String("patch-file", "", "a `file` that has the patch, or - for standard input")
	patchType := flags.String("type", "merge", "the `type` of patch: merge or json")
	command.MarkFlagsOneRequired("patch", "patch-file")
	command.MarkFlagsMutuallyExclusive("patch", "patch-file")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		kind, names, err := env.ParseObjects(args)
		source, data := "the patch", []byte(*inline)
		if err == nil && flags.Changed("patch-file") {
			source, data, err = a.ReadFile(*file)
		}
		if err != nil {
			return err
		}
		patch, err := parsePatch(*patchType, data)
		if err != nil {
			return env.WrongCallf("cannot read %s: %w", source, err)
		}
		objects, err := a.ChooseSome(ctx, kind, names, *options.selector)
		if err != nil {
			return err
		}
		return a.updateAll(ctx, objects, patch.revise, "patched", options)
	})
	return command
}

func parsePatch(patchType string, data []byte) (patcher, error) {
	data, err := patchJSON(data)
	if err != nil {
		return nil, err
	}
	switch strings.ToLower(patchType) {
	case "merge":
		if data[0] != '{' {
			return nil, errors.New(`a merge patch is a mapping, such as {"spec": {"vcpus": 2}}; a list of operations needs --type json`)
		}
		return func(document []byte) ([]byte, error) { return jsonpatch.MergePatch(document, data) }, nil
	case "json":
		operations, err := jsonpatch.DecodePatch(data)
		if err != nil || data[0] != '[' {
			return nil, errors.New(`a JSON patch is a list of operations, such as [{"op": "replace", "path": "/spec/vcpus", "value": 2}]`)
		}
		return operations.Apply, checkOperations(operations)
	default:
		return nil, fmt.Errorf("--type is merge or json, and not %q", patchType)
	}
}

// checkOperations finds the mistakes that the library would report only later, as if the object were at fault.
func checkOperations(operations jsonpatch.Patch) error {
	known := []string{"add", "remove", "replace", "move", "copy", "test"}
	for i, operation := range operations {
		if !slices.Contains(known, operation.Kind()) {
			return fmt.Errorf("operation %d: op must be %s", i+1, spelling.List(known, "or"))
		}
		if path, err := operation.Path(); err != nil || path != "" && path[0] != '/' {
			return fmt.Errorf("operation %d: path must be one such as /spec/vcpus", i+1)
		}
	}
	return nil
}

// patchJSON converts a patch to JSON, which is never empty.
func patchJSON(data []byte) ([]byte, error) {
	data, err := text.Decode(data)
	if err != nil || json.Valid(data) {
		return bytes.TrimSpace(data), err
	}
	var patch, more *literal
	documents := yaml.NewDecoder(bytes.NewReader(data))
	if err := documents.Decode(&patch); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, err
	}
	if err := documents.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("it has more than one document")
	}
	return json.Marshal(patch)
}

// literal is YAML as JSON, with each scalar as it was written. The usual converters would make "true" of the label's value yes, and
// 1.1 of 1.10, which a manifest keeps.
type literal struct{ json.RawMessage }

func (l *literal) UnmarshalYAML(node *yaml.Node) (err error) {
	var value any
	switch {
	case node.Kind == yaml.MappingNode:
		value = new(map[string]*literal)
		err = node.Decode(value)
	case node.Kind == yaml.SequenceNode:
		value = new([]*literal)
		err = node.Decode(value)
	case node.ShortTag() != "!!str" && json.Valid([]byte(strings.ToLower(node.Value))):
		value = json.RawMessage(strings.ToLower(node.Value))
	default:
		value = node.Value
	}
	if err == nil {
		l.RawMessage, err = json.Marshal(value)
	}
	return err
}

// revise is the patch as a revision.
func (patch patcher) revise(stored object.Typed) (object.Typed, error) {
	name := env.ReferenceTo(stored)
	data, err := manifest.JSON(stored)
	if err == nil {
		data, err = patch(data)
	}
	if err != nil {
		return nil, fmt.Errorf("the patch does not fit %s: %w", name, err)
	}
	documents, err := env.ParseManifest(name, data)
	if err != nil {
		return nil, env.WrongCall(withoutPositions(err))
	}
	if len(documents) != 1 || env.ReferenceTo(documents[0].Object) != name {
		return nil, env.WrongCallf("a patch cannot change the kind or the name of %s", name)
	}
	patched := documents[0].Object
	was, is := stored.GetMetadata(), patched.GetMetadata()
	switch {
	case is.GetResourceVersion() != 0 && is.GetResourceVersion() != was.GetResourceVersion():
		return nil, fmt.Errorf("%s is at version %d, and the patch is for %d", name, was.GetResourceVersion(), is.GetResourceVersion())
	case is.GetUid() != "" && is.GetUid() != was.GetUid():
		return nil, fmt.Errorf("%s has the UID %s, and the patch is for %s", name, was.GetUid(), is.GetUid())
	case !proto.Equal(env.Part(stored, "status"), env.Part(patched, "status")):
		return nil, env.WrongCallf("a patch cannot change the status of %s, which only the cluster writes", name)
	}
	return patched, nil
}

// withoutPositions drops the lines and columns from errors about a document that the user has never seen.
func withoutPositions(err error) error {
	var several interface{ Unwrap() []error }
	if errors.As(err, &several) {
		var each []error
		for _, one := range several.Unwrap() {
			each = append(each, withoutPositions(one))
		}
		return errors.Join(each...)
	}
	if mistake, ok := errors.AsType[*manifest.Error](err); ok {
		return fmt.Errorf("%s: %s", strings.TrimSuffix(mistake.Position.File+": "+mistake.Field, ": "), mistake.Message)
	}
	return err
}
