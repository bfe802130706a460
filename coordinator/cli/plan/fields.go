package plan

import (
	"context"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/cli/reference"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// parseFieldPath reads KIND[.FIELD...], and reports false if the word does not begin with a kind.
func parseFieldPath(word string) (kind droverv1.Kind, path []string, ok bool) {
	parts := strings.Split(strings.TrimSuffix(word, "."), ".")
	kind, ok = env.LookUpKind(parts[0])
	return kind, parts[1:], ok
}

func (a *app) explainFields(ctx context.Context, o *env.Output, kind droverv1.Kind, path []string, recursive bool) error {
	page, err := reference.Describe(ctx, kind, path, recursive)
	if err != nil {
		return env.WrongCall(err)
	} else if o.Structured() {
		return env.WriteResult(a.Env, o, page)
	}
	a.Printf("KIND:     %s", page.Kind)
	a.Printf("VERSION:  %s", page.APIVersion)
	if page.Path != "" {
		a.Printf("FIELD:    %s", signature(page.Path, page.Field))
	}
	a.Printf("")
	a.Printf("DESCRIPTION:")
	a.writeParagraphs("    ", page.Description)
	if len(page.Values) > 0 {
		a.Printf("")
		a.Printf("VALUES:")
	}
	for _, value := range page.Values {
		a.Printf("  %s", value.Name)
		a.writeParagraphs("    ", value.Description)
	}
	if len(page.Fields) > 0 {
		a.Printf("")
		a.Printf("FIELDS:")
	}
	a.writeFields("  ", page.Fields, recursive)
	return nil
}

// writeFields leaves the descriptions out of a recursive listing, as kubectl does.
func (a *app) writeFields(indent string, fields []reference.Field, recursive bool) {
	for i, field := range fields {
		if i > 0 && !recursive {
			a.Printf("")
		}
		a.Printf("%s%s", indent, signature(field.Name, field))
		if recursive {
			a.writeFields(indent+"  ", field.Fields, true)
			continue
		}
		a.writeParagraphs(indent+"  ", field.Description)
		var words []string
		for _, value := range field.Values {
			words = append(words, value.Name)
		}
		if words != nil {
			a.writeParagraphs(indent+"  ", "One of: "+strings.Join(words, ", "))
		}
	}
}

func signature(name string, field reference.Field) string {
	if field.Required {
		return name + " <" + field.Type + "> -required-"
	}
	return name + " <" + field.Type + ">"
}

func (a *app) writeParagraphs(indent, text string) {
	for paragraph := range strings.Lines(text) {
		for _, line := range env.Wrap(strings.Fields(paragraph)) {
			a.Printf("%s%s", indent, line)
		}
	}
}
