package env

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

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
)

// Output is the --output flag.
type Output struct {
	Format
	allowed []string
	// Separate is set if the next YAML document has to begin with "---".
	Separate bool
}

// OutputFlag adds --output, which accepts json, yaml and any further formats.
func OutputFlag(command *cobra.Command, more ...Format) *Output {
	o := &Output{allowed: []string{string(FormatJSON), string(FormatYAML)}}
	for _, f := range more {
		o.allowed = append(o.allowed, string(f))
	}
	command.Flags().VarP(o, "output", "o", spelling.List(o.allowed, "or"))
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(o.allowed, cobra.ShellCompDirectiveNoFileComp)))
	return o
}

func (o *Output) String() string { return string(o.Format) }

// Type implements pflag.Value.
func (*Output) Type() string { return "format" }

// Set implements pflag.Value.
func (o *Output) Set(value string) error {
	value = strings.ToLower(value)
	if !slices.Contains(o.allowed, value) {
		return fmt.Errorf("it is not %s", spelling.List(o.allowed, "or"))
	}
	o.Format = Format(value)
	return nil
}

// Structured reports whether the format is JSON or YAML.
func (o *Output) Structured() bool { return o.Format == FormatJSON || o.Format == FormatYAML }

// Write writes data to standard output as it is, unless err is set. It takes the results of an encoder directly.
func (e *Env) Write(data []byte, err error) error {
	if err == nil {
		_, err = e.Stdout.Write(data)
	}
	return err
}

// WriteMessage writes a message of the API as YAML or, for any other format, as JSON.
func (e *Env) WriteMessage(o *Output, message proto.Message) error {
	if o.Format != FormatYAML {
		return e.Write(manifest.JSON(message))
	}
	// Without this, the keys of several messages would run together as one mapping.
	if o.Separate {
		e.Printf("---")
	}
	o.Separate = true
	return e.Write(manifest.YAML(message))
}

// WriteMerged writes the fields of several messages as one object.
func (e *Env) WriteMerged(o *Output, messages ...proto.Message) error {
	merged := map[string]json.RawMessage{}
	for _, message := range messages {
		data, err := manifest.JSON(message)
		if err == nil {
			err = json.Unmarshal(data, &merged)
		}
		if err != nil {
			return err
		}
	}
	return WriteResult(e, o, merged)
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
		return e.Write(escapedYAML(escaped))
	}
	return e.Write(escaped, nil)
}

// Table is rows of cells, written in aligned columns.
type Table struct{ Rows [][]string }

// NewTable returns a table that has only its headings.
func NewTable(headings ...string) Table { return Table{[][]string{headings}} }

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

func (t *Table) Write(w io.Writer) error {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	p := PaletteOf(w)
	for _, row := range t.Rows {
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
func Wrap(words []string) []string {
	var lines []string
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= textWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
