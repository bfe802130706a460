package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// tuningFlags returns a way to get the settings that were given, once the flags are parsed.
func tuningFlags(command *cobra.Command) func() *droverv1.MigrationSettings {
	flags := command.Flags()
	bandwidth := flags.String("bandwidth", "", "the most `bytes` to send in a second, such as 10Mi, or 0 for no limit")
	downtime := flags.Duration("max-downtime", 0, "the longest that the last copy may pause the guest (default: the cluster's, else 500ms)")
	completion := flags.Duration("completion-timeout", 0, "when to give up (default: the cluster's, else 150s for each GiB)")
	stall := flags.Duration("stall-timeout", 0, "how long it may make no progress (default: the cluster's, else 150s)")
	parallel := flags.Int32("parallel", 0, "how many `connections` carry the memory (default: the cluster's, else 1)")
	throttle := flags.Bool("allow-throttling", false, "slow the guest's CPUs if the copying cannot catch up")
	postCopy := flags.Bool("allow-post-copy", false, "as a last resort, move the guest before its memory; a host that fails then loses it")
	return func() *droverv1.MigrationSettings {
		duration := func(name string, d *time.Duration) *durationpb.Duration {
			if !flags.Changed(name) {
				return nil
			}
			return durationpb.New(*d)
		}
		return &droverv1.MigrationSettings{
			Bandwidth: *bandwidth, MaxDowntime: duration("max-downtime", downtime),
			CompletionTimeout: duration("completion-timeout", completion), StallTimeout: duration("stall-timeout", stall),
			ParallelConnections: ifGiven(command, "parallel", parallel),
			AllowThrottling:     ifGiven(command, "allow-throttling", throttle), AllowPostCopy: ifGiven(command, "allow-post-copy", postCopy),
		}
	}
}

func ifGiven[T any](command *cobra.Command, flag string, value *T) *T {
	if !command.Flags().Changed(flag) {
		return nil
	}
	return value
}

func mebibytes(n uint64) string { return fmt.Sprintf("%d MiB", (n+1<<19)>>20) }

// describeProgress puts a sample into a line.
func describeProgress(p *droverv1.MigrationProgress) string {
	if p == nil {
		return ""
	}
	parts := []string{spelling.Of(p.GetActivity())}
	if p.GetThrottlePercent() > 0 {
		parts[0] += fmt.Sprintf(" by %d%%", p.GetThrottlePercent())
	}
	if p.GetPass() > 1 {
		parts = append(parts, fmt.Sprint("pass ", p.GetPass()))
	}
	parts = append(parts, mebibytes(p.GetSentBytes()+p.GetDiskSentBytes())+" sent at "+mebibytes(p.GetBytesPerSecond())+"/s",
		mebibytes(p.GetRemainingBytes()+p.GetDiskRemainingBytes())+" left")
	if p.GetTimeLeft() == nil {
		return strings.Join(append(parts, "not catching up"), ", ")
	}
	return strings.Join(append(parts, "about "+p.GetTimeLeft().AsDuration().Round(time.Second).String()), ", ")
}

func describeEstimate(e *droverv1.Estimate, settings *droverv1.MigrationSettings, cold bool) string {
	dirtying := ""
	if e.DirtyBytesPerSecond != nil {
		dirtying = ", and the guest writes " + mebibytes(e.GetDirtyBytesPerSecond()) + "/s"
	} else if !cold {
		dirtying = ", if the guest is idle, which was not measured"
	}
	outcome := "it converges in about " + e.GetDuration().AsDuration().String()
	switch {
	case e.GetDuration() == nil && e.GetConverges():
		outcome = "it would not finish by its deadline"
	case e.GetDuration() == nil:
		outcome = "it does not converge, and would be given up; allow throttling or post-copy"
	case !e.GetConverges() && settings.GetAllowThrottling():
		outcome = "it does not converge without throttling, and takes about " + e.GetDuration().AsDuration().String()
	case !e.GetConverges():
		outcome = "it does not converge without post-copy, and takes about " + e.GetDuration().AsDuration().String()
	}
	return fmt.Sprintf("%s at %s/s (%s)%s: %s", mebibytes(e.GetBytes()), mebibytes(e.GetBytesPerSecond()), e.GetBasis(), dirtying, outcome)
}

// took returns how long a migration has lasted, or "" until it has ended.
func took(m *droverv1.Migration) string {
	if m.GetStatus().GetEndTime() == nil {
		return ""
	}
	return m.GetStatus().GetEndTime().AsTime().Sub(m.GetMetadata().GetCreationTimestamp().AsTime()).Round(100 * time.Millisecond).String()
}
