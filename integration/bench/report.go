package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// Report is what a suite has found.
type Report struct {
	Suite string `json:"suite"`
	// Hosts and VMs are set if they were simulated, Engine if they were real, and Replay if they were neither.
	Hosts   int      `json:"hosts,omitempty"`
	VMs     int      `json:"vms,omitempty"`
	Shape   Shape    `json:"shape,omitempty"`
	Engine  string   `json:"engine,omitempty"`
	Replay  string   `json:"replay,omitempty"`
	Figures []Figure `json:"-"`
}

// Figure is one number.
type Figure struct {
	// Key names it in JSON, and Label to people.
	Key, Label string
	Value      float64
	Unit       Unit
	// Goal is nil if it has none.
	Goal *Goal
}

// Unit is what a figure counts.
type Unit string

const (
	number       Unit = ""
	perSecond    Unit = "/s"
	times        Unit = "times"
	seconds      Unit = "s"
	milliseconds Unit = "ms"
	microseconds Unit = "µs"
	mebibytes    Unit = "MiB"
	kibibytes    Unit = "KiB"
	cores        Unit = "cores"
	cpuHours     Unit = "CPU-hours"
)

func (u Unit) format(value float64) string {
	decimals := 0
	if size := math.Abs(value); size < 100 && value != math.Trunc(value) {
		decimals = min(2-int(math.Floor(math.Log10(size))), 3)
	}
	return strings.TrimSpace(strconv.FormatFloat(value, 'f', decimals, 64) + " " + string(u))
}

// Goal is a bound, and whether a figure keeps it.
type Goal struct {
	Relation string
	Bound    float64
	Met      bool
}

func (r *run) add(key, label string, value float64, unit Unit) *Figure {
	r.report.Figures = append(r.report.Figures, Figure{Key: key, Label: label, Value: value, Unit: unit})
	return &r.report.Figures[len(r.report.Figures)-1]
}

func (f *Figure) under(bound float64)   { f.Goal = &Goal{"under", bound, f.Value < bound} }
func (f *Figure) atMost(bound float64)  { f.Goal = &Goal{"at most", bound, f.Value <= bound} }
func (f *Figure) atLeast(bound float64) { f.Goal = &Goal{"at least", bound, f.Value >= bound} }

// MarshalJSON writes one flat object: the size, each figure by its key, and the keys of the goals that are missed.
func (r Report) MarshalJSON() ([]byte, error) {
	type size Report
	head, err := json.Marshal(struct {
		size
		Missed []string `json:"missed"`
	}{size(r), r.Missed()})
	if err != nil {
		return nil, err
	}
	head = head[:len(head)-1]
	for _, f := range r.Figures {
		value, err := json.Marshal(math.Round(f.Value*1000) / 1000)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Key, err)
		}
		head = fmt.Appendf(head, ",%q:%s", f.Key, value)
	}
	return append(head, '}'), nil
}

// Missed returns the keys of the figures that fall short.
func (r Report) Missed() []string {
	keys := []string{}
	for _, f := range r.Figures {
		if f.Goal != nil && !f.Goal.Met {
			keys = append(keys, f.Key)
		}
	}
	return keys
}

// WriteText writes a heading and a table.
func (r Report) WriteText(w io.Writer) error {
	heading := fmt.Sprintf("%s: real hosts, %s", r.Suite, r.Engine)
	if r.Hosts > 0 {
		heading = strings.TrimSuffix(fmt.Sprintf("%s: %d simulated hosts, %d VMs, %s", r.Suite, r.Hosts, r.VMs, r.Shape), ", ")
	} else if r.Replay != "" {
		heading = r.Suite + ": " + r.Replay
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, heading)
	for _, f := range r.Figures {
		fmt.Fprintf(table, "  %s\t%s", f.Label, f.Unit.format(f.Value))
		if g := f.Goal; g != nil {
			fmt.Fprintf(table, "   (goal: %s %s, %s)", g.Relation, f.Unit.format(g.Bound), map[bool]string{true: "met", false: "MISSED"}[g.Met])
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func median[T time.Duration | float64](samples []T) T {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func inMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
