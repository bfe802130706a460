package env

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Expected describes a forecast with its range, as in "2.4s (1.9s to 3.1s)". It returns "" for none.
func Expected(likely *durationpb.Duration, expected *droverv1.Range) string {
	switch {
	case likely == nil:
		return ""
	case expected == nil: // an older leader gives none
		return roughly(likely).String()
	}
	return fmt.Sprintf("%s (%s to %s)", roughly(likely), roughly(expected.GetLow()), roughly(expected.GetHigh()))
}

func roughly(d *durationpb.Duration) time.Duration {
	if d.AsDuration() < time.Second {
		return d.AsDuration()
	}
	return d.AsDuration().Round(100 * time.Millisecond)
}

// DescribeEstimate returns the lines of a migration's forecast: what it goes by and how it ends, the pause, and what was not known.
func DescribeEstimate(status *droverv1.MigrationStatus) (lines []string) {
	e := status.GetEstimate()
	if e == nil {
		return nil
	}
	size := Mebibytes(e.GetBytes())
	if e.GetReading() != nil && e.Reading.UsedBytes != nil {
		size += ", with " + Mebibytes(e.GetReading().GetUsedBytes()) + " of memory in use,"
	}
	dirtying := ""
	if e.DirtyBytesPerSecond != nil {
		dirtying = ", and the guest writes " + Mebibytes(e.GetDirtyBytesPerSecond()) + "/s"
	}
	rate := Mebibytes(e.GetBytesPerSecond())
	lines = append(lines, fmt.Sprintf("%s at %s/s (%s)%s: %s", size, rate, e.GetBasis(), dirtying, endingOf(status)))
	if e.GetDowntime() != nil {
		lines = append(lines, "The guest is paused for about "+Expected(e.GetDowntime(), e.GetDowntimeRange())+".")
	}
	if e.GetUnknown() != nil {
		lines = append(lines, "Not known: "+spelling.List(e.GetUnknown(), "and")+".")
	}
	return lines
}

// endingOf also reads the estimate of an older leader, which has no ending.
func endingOf(status *droverv1.MigrationStatus) string {
	e := status.GetEstimate()
	takes := Expected(e.GetDuration(), e.GetDurationRange())
	switch {
	case e.GetDuration() == nil && (e.GetConverges() || e.GetEnding() == forecast.Late):
		return "it would not finish by its deadline"
	case e.GetDuration() == nil && status.GetSettings().GetAllowThrottling():
		return "it does not converge even with throttling, and would be given up; allow post-copy"
	case e.GetDuration() == nil:
		return "it does not converge, and would be given up; allow throttling or post-copy"
	case e.GetEnding() == forecast.PostCopy && e.GetConverges():
		return "it ends in post-copy to keep its deadline, and takes about " + takes
	case e.GetConverges():
		return "it converges in about " + takes
	case e.GetEnding() != forecast.PostCopy && status.GetSettings().GetAllowThrottling():
		return "it does not converge without throttling, and takes about " + takes
	default:
		return "it does not converge without post-copy, and takes about " + takes
	}
}
