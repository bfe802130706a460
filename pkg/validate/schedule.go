package validate

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // every coordinator must know a schedule's zone, whatever its machine has installed

	"github.com/robfig/cron/v3"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Schedule returns the first of its times after a given one.
type Schedule func(after time.Time) time.Time

// ParseSchedule reads the schedule of a BackupPolicy.
func ParseSchedule(text string) (Schedule, error) {
	text = strings.Join(strings.Fields(text), " ")
	if !strings.HasPrefix(text, "CRON_TZ=") && !strings.HasPrefix(text, "TZ=") {
		text = "CRON_TZ=UTC " + text
	}
	if !strings.Contains(text, " ") { // the parser would panic
		return nil, errors.New("it has only a zone")
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return nil, err
	}
	if spec, ok := schedule.(*cron.SpecSchedule); ok && spec.Location == time.Local {
		return nil, errors.New("each coordinator could have another local zone")
	}
	// The parser takes any interval under a second, even a negative one, for a second.
	if _, every, found := strings.Cut(text, "@every "); found {
		if interval, _ := time.ParseDuration(every); interval < time.Second {
			return nil, errors.New("its interval is less than a second")
		}
	}
	if schedule.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("that day never comes")
	}
	return schedule.Next, nil
}

func (vs *Violations) backupPolicy(spec *droverv1.BackupPolicySpec) {
	vs.labelSelector("spec.selector", spec.GetSelector())
	vs.name("spec.pool", spec.GetPool())
	vs.bytes("spec.bandwidth", spec.GetBandwidth(), 64*quantity.KiB)
	if _, err := ParseSchedule(spec.GetSchedule()); err != nil && spec.GetSchedule() != "" {
		vs.add("spec.schedule", `%.100q is not a schedule such as "0 2 * * *", "@daily" or "@every 6h": %v`, spec.GetSchedule(), err)
	}
}
