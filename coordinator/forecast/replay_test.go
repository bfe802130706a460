package forecast_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var recording = flag.String("moves", "testdata/forecast.jsonl", "what drover-lab bench forecast --profiles has recorded")

// score is how well some forecasts did.
type score struct {
	errors, widths []float64
	within         int
}

func (s *score) add(likely time.Duration, r *droverv1.Range, outcome float64) (mark string) {
	low, high := r.GetLow().AsDuration().Seconds(), r.GetHigh().AsDuration().Seconds()
	s.errors, s.widths = append(s.errors, math.Abs(likely.Seconds()/outcome-1)), append(s.widths, (high-low)/outcome)
	mark = "!"
	if low <= outcome && outcome <= high {
		s.within++
		mark = " "
	}
	return fmt.Sprintf("%6.3f (%6.3f to %6.3f) was %6.3f%s", likely.Seconds(), low, high, outcome, mark)
}

func middle(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (s *score) String() string {
	return fmt.Sprintf("error %.1f%%, %d of %d within, width %.0f%%", 100*middle(s.errors), s.within, len(s.errors), 100*middle(s.widths))
}

// The model was tuned on these moves, so this guards it against changes, and is no measure of it. With -v it shows each forecast.
func TestRecordedMovesAreForecast(t *testing.T) {
	data, err := os.ReadFile(*recording)
	must(t, err)
	w := newWorld(t)
	var times, pauses score
	for line := range bytes.Lines(data) {
		var record struct {
			Seconds           float64
			DryRun, Migration json.RawMessage
		}
		measured, m := new(droverv1.Estimate), new(droverv1.Migration)
		must(t, json.Unmarshal(line, &record))
		must(t, protojson.Unmarshal(record.DryRun, measured))
		must(t, protojson.Unmarshal(record.Migration, m))
		status := m.GetStatus()
		move := w.move(status.GetSource(), status.GetTarget())
		move.Memory = quantity.Bytes(status.GetProgress().GetTotalBytes())
		move.DiskSize = quantity.Bytes(status.GetProgress().GetDiskTotalBytes())
		move.Copied, move.Settings = status.GetCopiedPools(), status.GetSettings()
		move.Reading, move.Probed = measured.GetReading(), measured.GetProbedBytesPerSecond()
		e := w.history().Estimate(move)
		if len(w.past) >= 3 {
			t.Logf("%-6s at %3d MiB/s: %s  %s", m.GetSpec().GetVm(), e.GetBytesPerSecond()>>20,
				times.add(e.GetDuration().AsDuration(), e.GetDurationRange(), record.Seconds),
				pauses.add(e.GetDowntime().AsDuration(), e.GetDowntimeRange(), status.GetDowntime().AsDuration().Seconds()))
		}
		status.Estimate = e
		w.past = append(w.past, m)
	}
	t.Logf("times: %s; pauses: %s", &times, &pauses)
	if nineInTen := len(times.errors) * 9 / 10; middle(times.errors) >= 0.15 || times.within < nineInTen || pauses.within < nineInTen {
		t.Error("the forecasts miss their goal")
	}
}
