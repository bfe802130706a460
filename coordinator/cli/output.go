package cli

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

// format is a value of --output. The empty one is for people.
type format string

const (
	formatJSON format = "json"
	formatYAML format = "yaml"
	formatName format = "name"
	formatWide format = "wide"
	formatXML  format = "xml"
)

// output is the --output flag.
type output struct {
	format
	allowed []string
	// separate is set once the next YAML document has to begin with "---".
	separate bool
}

func outputFlag(command *cobra.Command, more ...format) *output {
	o := &output{allowed: []string{string(formatJSON), string(formatYAML)}}
	for _, f := range more {
		o.allowed = append(o.allowed, string(f))
	}
	command.Flags().VarP(o, "output", "o", spelling.List(o.allowed, "or"))
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(o.allowed, cobra.ShellCompDirectiveNoFileComp)))
	return o
}

func (o *output) String() string { return string(o.format) }
func (*output) Type() string     { return "format" }

func (o *output) Set(value string) error {
	if value = strings.ToLower(value); !slices.Contains(o.allowed, value) {
		return fmt.Errorf("it is not %s", spelling.List(o.allowed, "or"))
	}
	o.format = format(value)
	return nil
}

func (o *output) structured() bool { return o.format == formatJSON || o.format == formatYAML }

func (a *app) write(data []byte, err error) error {
	if err == nil {
		_, err = a.stdout.Write(data)
	}
	return err
}

func (a *app) writeMessage(o *output, message proto.Message) error {
	if o.format != formatYAML {
		return a.write(manifest.JSON(message))
	}
	// Without this, the keys of several messages would run together as one mapping.
	if o.separate {
		a.printf("---")
	}
	o.separate = true
	return a.write(manifest.YAML(message))
}

// writeMerged writes the fields of several messages as one object.
func (a *app) writeMerged(o *output, messages ...proto.Message) error {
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
	return writeResult(a, o, merged)
}

// writeResult is writeMessage for a result that is worked out here and is no part of the API.
func writeResult[T any](a *app, o *output, result T) error {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(result); err != nil {
		return err
	}
	escaped := text.EscapeQuoted(out.Bytes())
	if o.format == formatYAML {
		return a.write(escapedYAML(escaped))
	}
	return a.write(escaped, nil)
}

// table aligns rows of cells.
type table struct{ rows [][]string }

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) write(w io.Writer) error {
	var aligned bytes.Buffer
	columns, p := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0), paletteOf(w)
	for _, row := range t.rows {
		for i, cell := range row {
			judged := i < len(t.rows[0]) && slices.Contains([]string{"PHASE", "HEALTH", "TYPE"}, t.rows[0][i])
			fmt.Fprint(columns, (p && palette(judged)).paint(colourOf(cell), cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	err, out := columns.Flush(), bufio.NewWriter(w)
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
	return errors.Join(err, out.Flush())
}

// writeTable writes rows under their headings or, for -o name, one column of them.
func (a *app) writeTable(o *output, t table, names int) error {
	if len(t.rows) == 1 {
		a.notef("Nothing found.")
	} else if o.format != formatName {
		return t.write(a.stdout)
	}
	for _, row := range t.rows[1:] {
		a.printf("%s", row[names])
	}
	return nil
}

func age(since *timestamppb.Timestamp) string {
	if since == nil {
		return ""
	}
	return duration.HumanDuration(max(time.Since(since.AsTime()), 0))
}

const textWidth = 90

// wrap breaks words into lines.
func wrap(words []string) []string {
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
