package vms

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/forecast"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var compressions = map[string]droverv1.Compression{"zstd": forecast.Zstd, "none": forecast.Uncompressed}

// tuningFlags adds the flags that tune a migration. The function that it returns gives their values after parsing.
func tuningFlags(command *cobra.Command) func() (*droverv1.MigrationSettings, error) {
	flags := command.Flags()
	bandwidth := flags.String("bandwidth", "", "the most `bytes` to send in a second, such as 10Mi, or 0 for no limit")
	downtime := flags.Duration("max-downtime", 0, "the longest that the last copy may pause the guest (default: the cluster's, else 500ms)")
	completion := flags.Duration("completion-timeout", 0, "when to give up (default: the cluster's, else 150s for each GiB)")
	stall := flags.Duration("stall-timeout", 0, "how long it may make no progress (default: the cluster's, else 150s)")
	parallel := flags.Int32("parallel", 0, "how many `connections` carry the memory (default: the cluster's, else from 2 to 8)")
	compression := flags.String("compression", "", "how to compress the memory: zstd or none (default: the cluster's, else chosen)")
	throttle := flags.Bool("allow-throttling", false, "slow the guest's CPUs if the copying cannot catch up")
	postCopy := flags.Bool("allow-post-copy", false, "as a last resort, move the guest before its memory; a host that fails then loses it")
	return func() (*droverv1.MigrationSettings, error) {
		duration := func(name string, d *time.Duration) *durationpb.Duration {
			if !flags.Changed(name) {
				return nil
			}
			return durationpb.New(*d)
		}
		method, known := compressions[*compression]
		if !known && flags.Changed("compression") {
			return nil, env.WrongCallf("--compression must be zstd or none, and not %q", *compression)
		}
		return &droverv1.MigrationSettings{
			Bandwidth: *bandwidth, MaxDowntime: duration("max-downtime", downtime),
			CompletionTimeout: duration("completion-timeout", completion), StallTimeout: duration("stall-timeout", stall),
			ParallelConnections: env.IfGiven(command, "parallel", parallel),
			AllowThrottling:     env.IfGiven(command, "allow-throttling", throttle),
			AllowPostCopy:       env.IfGiven(command, "allow-post-copy", postCopy),
			Compression:         method,
		}, nil
	}
}
