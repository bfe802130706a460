package env

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"
)

// Path is a JSONPath expression that picks fields of a result, as in kubectl.
type Path struct {
	text   string
	parsed *jsonpath.JSONPath
}

// ParsePath reads {.spec.memory}. The braces and the first dot may be left out.
func ParsePath(text string) (Path, error) {
	inner := strings.TrimSpace(text)
	if strings.HasPrefix(inner, "{") {
		inner = strings.TrimSuffix(inner[1:], "}")
	}
	if inner == "" {
		return Path{}, errors.New("the path is empty; give one such as .metadata.name")
	}
	parsed, err := parseTemplate("{." + strings.TrimPrefix(strings.TrimPrefix(inner, "$"), ".") + "}")
	return Path{text, parsed}, err
}

func (p Path) String() string { return p.text }

// Find returns the values that the path picks in a decoded JSON document, each as text.
func (p Path) Find(document any) (values []string, _ error) {
	results, err := p.parsed.FindResults(document)
	if err != nil {
		return nil, WrongCallf("%s: %w", p, err)
	}
	for _, result := range results {
		for i := range result {
			var value strings.Builder
			if err := p.parsed.PrintResults(&value, result[i:i+1]); err != nil {
				return nil, WrongCallf("%s: %w", p, err)
			}
			values = append(values, value.String())
		}
	}
	return values, nil
}

// parseTemplate allows missing keys, because a result leaves out its empty fields.
func parseTemplate(text string) (*jsonpath.JSONPath, error) {
	template := jsonpath.New("").AllowMissingKeys(true)
	if err := template.Parse(text); err != nil {
		return nil, fmt.Errorf("%s is not JSONPath: %w", text, err)
	}
	return template, nil
}

// DecodeJSON decodes a result for a Path. Whole numbers stay whole, so that filters can compare them.
func DecodeJSON(data []byte) (document map[string]any, _ error) {
	err := json.Unmarshal(data, &document)
	return document, err
}

// customColumn is one HEADING:PATH of -o custom-columns.
type customColumn struct {
	heading string
	path    Path
}

func parseColumns(text string) (columns []customColumn, _ error) {
	for column := range strings.SplitSeq(text, ",") {
		heading, expression, found := strings.Cut(column, ":")
		if !found {
			return nil, fmt.Errorf("%q is not HEADING:PATH, as in custom-columns=NAME:.metadata.name,HOST:.status.host", column)
		}
		path, err := ParsePath(expression)
		if err != nil {
			return nil, err
		}
		columns = append(columns, customColumn{strings.TrimSpace(heading), path})
	}
	return columns, nil
}

// writeTemplate parses the template anew, because one with a range cannot be executed twice.
func (e *Env) writeTemplate(text string, document map[string]any) error {
	var out bytes.Buffer
	template, err := parseTemplate(text)
	if err == nil {
		err = template.Execute(&out, document)
	}
	if err != nil {
		return WrongCallf("-o jsonpath: %w", err)
	}
	return e.Write([]byte(EscapeLines(out.String())), nil)
}

func (e *Env) writeColumns(o *Output, document map[string]any) error {
	t := NewTable()
	for _, column := range o.columns {
		t.Rows[0] = append(t.Rows[0], column.heading)
	}
	for _, item := range itemsOf(document) {
		var cells []string
		for _, column := range o.columns {
			values, err := column.path.Find(item)
			if err != nil {
				return err
			}
			cells = append(cells, cmp.Or(strings.Join(values, ","), "<none>"))
		}
		t.Add(cells...)
	}
	t.NoHeadings = o.NoHeaders
	o.NoHeaders = true // any further results are rows of the same table
	return t.Write(e.Stdout)
}

// itemsOf returns the entries of a result that is a list, and otherwise the result itself.
func itemsOf(document map[string]any) []any {
	for _, key := range []string{"items", "events", "steps"} {
		if items, isList := document[key].([]any); isList && document["metadata"] == nil {
			return items
		}
	}
	return []any{document}
}
