package migration

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// gigabit is the rate, in bytes a second, that is assumed until a migration has measured one.
	gigabit = 117 << 20
	// leastSample is how much a migration must have sent for its rate to say anything.
	leastSample = 64 << 20
	// convergent is the highest ratio of dirty rate to link rate at which each pass is still shorter than the last.
	convergent = 0.9
)

// Estimate says how a migration from a dry run would go. dirty is nil if it was not measured.
func Estimate(s *state.State, m *droverv1.Migration, dirty *uint64) *droverv1.Estimate {
	status, vm := m.GetStatus(), s.VM(m.GetSpec().GetVm())
	e := &droverv1.Estimate{Bytes: uint64(bytesToCopy(s, vm, status.GetCopiedPools())), DirtyBytesPerSecond: dirty}
	e.BytesPerSecond, e.Basis = linkRate(s, status)
	memory := float64(bytesToCopy(s, vm, nil))
	rate := float64(e.GetBytesPerSecond())
	settings := status.GetSettings()
	dirtying := float64(e.GetDirtyBytesPerSecond())

	// The passes are a geometric series. Throttling and post-copy end it after about three.
	seconds := (float64(e.GetBytes()) + 2*memory) / rate
	e.Converges = dirtying < convergent*rate
	if e.GetConverges() {
		seconds = (float64(e.GetBytes())-memory)/rate + memory/(rate-dirtying)
	}
	inTime := seconds < settings.GetCompletionTimeout().AsDuration().Seconds()
	if (e.GetConverges() || settings.GetAllowThrottling()) && inTime || settings.GetAllowPostCopy() {
		e.Duration = durationpb.New(time.Duration(seconds * float64(time.Second)).Round(100 * time.Millisecond))
	}
	return e
}

func linkRate(s *state.State, status *droverv1.MigrationStatus) (rate uint64, basis string) {
	rate, basis = gigabit, "a link of 1 Gbit/s is assumed"
	history, _ := s.History()
	for m := range history {
		earlier := m.GetStatus()
		limit, _ := quantity.ParseBytes(earlier.GetSettings().GetBandwidth())
		progress := earlier.GetProgress()
		sent := progress.GetSentBytes() + progress.GetDiskSentBytes()
		if earlier.GetSource() == status.GetSource() && limit == 0 && sent >= leastSample && progress.GetElapsed().AsDuration() > 0 {
			rate = uint64(float64(sent) / progress.GetElapsed().AsDuration().Seconds())
			basis = "as in migration " + m.GetMetadata().GetName()
		}
	}
	if limit, _ := quantity.ParseBytes(status.GetSettings().GetBandwidth()); limit > 0 && uint64(limit) < rate {
		return uint64(limit), "the limit on bandwidth"
	}
	return max(rate, 1), basis
}
