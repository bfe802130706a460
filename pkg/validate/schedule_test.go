package validate_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/pkg/validate"
)

func TestAScheduleIsInUTCUnlessItNamesAZone(t *testing.T) {
	after := time.Date(2030, time.July, 1, 12, 30, 0, 0, time.UTC).In(time.FixedZone("the coordinator's", 5*3600))
	for text, want := range map[string]string{
		"0 2 * * *":                     "2030-07-02 02:00:00",
		" 30\t12  * * * ":               "2030-07-02 12:30:00",
		"0 0 * * sun":                   "2030-07-07 00:00:00",
		"0 0 29 2 *":                    "2032-02-29 00:00:00",
		"@daily":                        "2030-07-02 00:00:00",
		"@every 6h":                     "2030-07-01 18:30:00",
		"CRON_TZ=Europe/Oslo 0 2 * * *": "2030-07-02 00:00:00",
		"TZ=Asia/Tokyo @daily":          "2030-07-01 15:00:00",
	} {
		next, err := validate.ParseSchedule(text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := next(after).UTC().Format(time.DateTime); got != want {
			t.Errorf("%q is next due at %s, want %s", text, got, want)
		}
	}
}

func TestWhatIsNoScheduleIsRefused(t *testing.T) {
	for _, text := range []string{
		"", " ", "daily", "* * * *", "* * * * * *", "60 * * * *", "0 0 30 2 *", "@every", "@every soon", "@every 0s", "@every -1h",
		"CRON_TZ=UTC", "TZ=", "TZ=UTC TZ=UTC", "CRON_TZ=Nowhere/Land @daily", "CRON_TZ=Local @daily",
	} {
		if _, err := validate.ParseSchedule(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}
