package env

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Sayf writes a line that tells a person what has been done. If -o asks for a document, the line is only progress.
func (e *Env) Sayf(o *Output, format string, args ...any) {
	if o.Structured() {
		e.Notef(format, args...)
	} else if o.Format != FormatName {
		e.Printf(format, args...)
	}
}

// Reportf writes a command's one result: the message if -o asks for it, and otherwise a line.
func (e *Env) Reportf(o *Output, result proto.Message, format string, args ...any) error {
	if o.Structured() {
		return e.WriteMessage(o, result)
	}
	e.Printf(format, args...)
	return nil
}

// WriteList writes objects as one List, or their names for -o name. It writes nothing for other formats.
func (e *Env) WriteList(o *Output, objects []object.Typed) error {
	switch {
	case o.Format == FormatYAML:
		return e.Write(manifest.ListYAML(objects))
	case o.Structured():
		data, err := manifest.ListJSON(objects)
		if err != nil {
			return err
		}
		return e.writeJSON(o, data)
	case o.Format == FormatName:
		for _, typed := range objects {
			e.Printf("%s", ReferenceTo(typed))
		}
	}
	return nil
}

// WriteChosen is WriteList, except that one object which the user has named is written by itself. What a selector chose is always a
// List, so that a script need not know how many there are.
func (e *Env) WriteChosen(o *Output, objects []object.Typed) error {
	if len(objects) == 1 && !e.Selected && o.Structured() {
		return e.WriteMessage(o, objects[0])
	}
	return e.WriteList(o, objects)
}

// WriteLatest is WriteChosen for objects that a command has changed, as they are now.
func (e *Env) WriteLatest(ctx context.Context, o *Output, kind droverv1.Kind, names ...string) error {
	if o.Format == "" {
		return nil
	}
	objects, err := e.GetNamed(ctx, kind, names)
	if err != nil {
		return err
	}
	return e.WriteChosen(o, objects)
}

// Outcome is what became of something that may no longer exist, so that it cannot be written in full.
type Outcome struct {
	Kind     string `json:"kind"`
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Outcome string `json:"outcome"`

	reference string
}

// OutcomeOf returns the outcome for an object.
func OutcomeOf(kind droverv1.Kind, name, outcome string) Outcome {
	return NewOutcome(spelling.Of(kind), name, Reference(kind, name), outcome)
}

// NewOutcome returns the outcome for something that is not a stored object. reference is what -o name prints.
func NewOutcome(kind, name, reference, outcome string) Outcome {
	result := Outcome{Kind: kind, Outcome: outcome, reference: reference}
	result.Metadata.Name = name
	return result
}

// WriteOutcomes is WriteList for outcomes.
func (e *Env) WriteOutcomes(o *Output, outcomes ...Outcome) error {
	if o.Structured() {
		return WriteResult(e, o, map[string][]Outcome{"items": append([]Outcome{}, outcomes...)})
	} else if o.Format == FormatName {
		for _, outcome := range outcomes {
			e.Printf("%s", outcome.reference)
		}
	}
	return nil
}
