package env

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fvbommel/sortorder"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/text"
)

// Format is a value of --output. The empty value means text for people.
type Format string

// The formats.
const (
	FormatJSON Format = "json"
	FormatYAML Format = "yaml"
	FormatName Format = "name"
	FormatWide Format = "wide"
	FormatXML  Format = "xml"
	// These two pick fields from what FormatJSON would write.
	FormatJSONPath      Format = "jsonpath"
	FormatCustomColumns Format = "custom-columns"
)

// Output is the --output flag.
type Output struct {
	Format
	allowed []string
	// Separate is set if the next YAML document has to begin with "---".
	Separate bool
	// NoHeaders is the --no-headers flag.
	NoHeaders bool

	template string
	columns  []customColumn
}

// OutputFlag adds --output, which accepts json, yaml, jsonpath, custom-columns and any further formats.
func OutputFlag(command *cobra.Command, more ...Format) *Output {
	o := &Output{allowed: []string{string(FormatJSON), string(FormatYAML)}}
	for _, f := range more {
		o.allowed = append(o.allowed, string(f))
	}
	words := slices.Clone(o.allowed)
	o.allowed = append(o.allowed, "jsonpath=TEMPLATE", "custom-columns=HEADING:PATH,...")
	command.Flags().VarP(o, "output", "o", spelling.List(o.allowed, "or"))
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	return o
}

// ListFlags is OutputFlag for a command that prints a table, and adds --no-headers.
func ListFlags(command *cobra.Command, more ...Format) *Output {
	o := OutputFlag(command, more...)
	command.Flags().BoolVar(&o.NoHeaders, "no-headers", false, "leave out the headings of the table")
	return o
}

func (o *Output) String() string { return string(o.Format) }

// Type implements pflag.Value.
func (*Output) Type() string { return "format" }

// Set implements pflag.Value.
func (o *Output) Set(value string) (err error) {
	name, argument, hasArgument := strings.Cut(value, "=")
	switch format := Format(strings.ToLower(name)); {
	case format == FormatJSONPath && argument != "":
		o.Format, o.template = format, argument
		if !strings.Contains(argument, "{") { // kubectl would print the path itself, which nobody wants
			o.template = "{." + strings.TrimPrefix(argument, ".") + "}"
		}
		_, err = parseTemplate(o.template)
	case format == FormatCustomColumns && argument != "":
		o.Format = format
		o.columns, err = parseColumns(argument)
	case !hasArgument && slices.Contains(o.allowed, string(format)):
		o.Format = format
	default:
		err = fmt.Errorf("it is not %s", spelling.List(o.allowed, "or"))
	}
	return err
}

// Structured reports whether the format is JSON or YAML, or picks fields from those.
func (o *Output) Structured() bool {
	return slices.Contains([]Format{FormatJSON, FormatYAML, FormatJSONPath, FormatCustomColumns}, o.Format)
}

// Write writes data to standard output as it is, unless err is set. It takes the results of an encoder directly.
func (e *Env) Write(data []byte, err error) error {
	if err == nil {
		_, err = e.Stdout.Write(data)
	}
	return err
}

// WriteMessage writes a message of the API in a structured format. For any other, it writes JSON.
func (e *Env) WriteMessage(o *Output, message proto.Message) error {
	if o.Format == FormatYAML {
		e.beginDocument(o)
		return e.Write(manifest.YAML(message))
	}
	data, err := manifest.JSON(message)
	if err != nil {
		return err
	}
	return e.writeJSON(o, data)
}

// beginDocument keeps the keys of several results in YAML from running together as one mapping.
func (e *Env) beginDocument(o *Output) {
	if o.Separate {
		e.Printf("---")
	}
	o.Separate = true
}

// writeJSON writes a result, or the fields of it that the format picks.
func (e *Env) writeJSON(o *Output, data []byte) error {
	if o.Format != FormatJSONPath && o.Format != FormatCustomColumns {
		return e.Write(data, nil)
	}
	document, err := DecodeJSON(data)
	if err != nil {
		return err
	} else if o.Format == FormatJSONPath {
		return e.writeTemplate(o.template, document)
	}
	return e.writeColumns(o, document)
}

// WriteMerged writes the fields of several messages as one object.
func (e *Env) WriteMerged(o *Output, messages ...proto.Message) error {
	merged, err := Merge(messages...)
	if err != nil {
		return err
	}
	return WriteResult(e, o, merged)
}

// Merge returns the fields of several messages.
func Merge(messages ...proto.Message) (map[string]json.RawMessage, error) {
	merged := map[string]json.RawMessage{}
	for _, message := range messages {
		data, err := manifest.JSON(message)
		if err == nil {
			err = json.Unmarshal(data, &merged)
		}
		if err != nil {
			return nil, err
		}
	}
	return merged, nil
}

// WriteResult is WriteMessage for a result that is a Go value with JSON tags.
func WriteResult[T any](e *Env, o *Output, result T) error {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(result); err != nil {
		return err
	}
	escaped := text.EscapeQuoted(out.Bytes())
	if o.Format == FormatYAML {
		e.beginDocument(o)
		return e.Write(escapedYAML(escaped))
	}
	return e.writeJSON(o, escaped)
}

// Table is rows of cells, written in aligned columns.
type Table struct {
	Rows [][]string
	// NoHeadings leaves out the first row.
	NoHeadings bool
}

// NewTable returns a table that has only its headings.
func NewTable(headings ...string) Table { return Table{Rows: [][]string{headings}} }

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// SortBy sorts the rows by the names in some columns, as people count: h1, h2, h10. Rows that are equal there keep their order.
func (t *Table) SortBy(columns ...int) {
	slices.SortStableFunc(t.Rows[1:], func(a, b []string) (order int) {
		for _, i := range columns {
			order = cmp.Or(order, sortorder.NaturalCompare(a[i], b[i]))
		}
		return order
	})
}

// InOrder returns names sorted in the same way.
func InOrder(names []string) []string {
	return slices.SortedFunc(slices.Values(names), sortorder.NaturalCompare)
}

func (t *Table) Write(w io.Writer) error {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	p := PaletteOf(w)
	rows := t.Rows
	if t.NoHeadings {
		rows = rows[1:]
	}
	for _, row := range rows {
		for i, cell := range row {
			coloured := i < len(t.Rows[0]) && slices.Contains([]string{"PHASE", "HEALTH", "TYPE"}, t.Rows[0][i])
			fmt.Fprint(columns, (p && Palette(coloured)).Paint(colourOf(cell), cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	err, out := columns.Flush(), bufio.NewWriter(w)
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
	return errors.Join(err, out.Flush())
}

// WriteTable writes a table. For -o name, it writes only the column with the index names.
func (e *Env) WriteTable(o *Output, t Table, names int) error {
	if len(t.Rows) == 1 {
		e.Notef("Nothing found.")
	} else if o.Format != FormatName {
		t.NoHeadings = o.NoHeaders
		return t.Write(e.Stdout)
	}
	for _, row := range t.Rows[1:] {
		e.Printf("%s", row[names])
	}
	return nil
}

// Age returns the time since a moment in kubectl's style, such as 5m. It returns "" for nil.
func Age(since *timestamppb.Timestamp) string {
	if since == nil {
		return ""
	}
	return duration.HumanDuration(max(time.Since(since.AsTime()), 0))
}

const textWidth = 90

// Wrap joins words into lines that fit a terminal.
func Wrap(words []string) []string { return WrapAt(textWidth, words) }

// WrapAt is Wrap for any width.
func WrapAt(width int, words []string) []string {
	var lines []string
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
