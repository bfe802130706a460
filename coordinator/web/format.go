package web

import (
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
)

func (d *Dashboard) functions() template.FuncMap {
	return template.FuncMap{
		"link":   d.link,
		"token":  func() string { return d.token },
		"mayAct": d.mayAct,
		"spell":  spelling.Of,
		"badge":  func(e protoreflect.Enum) badge { return badgeOf(spelling.Of(e)) },
		"count": func(n int, noun string) string {
			return strings.Replace(spelling.Count(n, noun), fmt.Sprint(n), number(n), 1)
		},
		"vcpus":   func(n uint32) string { return spelling.Count(int(n), "vCPU") },
		"number":  number,
		"some":    spelling.Some,
		"bytes":   humanize.IBytes,
		"lasted":  formatDuration,
		"ago":     func(t *timestamppb.Timestamp) string { return humanize.Time(t.AsTime()) },
		"message": apierror.Message,
	}
}

func number(n int) string { return humanize.Comma(int64(n)) }

func formatDuration(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprint(d.Milliseconds(), " ms")
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	default:
		return d.Round(time.Second).String()
	}
}

// badge shows a state as a word. Its colour and its sign both say how good the state is, so that colour is not needed.
type badge struct{ Word, Tone, Sign string }

func badgeOf(word string) badge {
	switch word {
	case "Ready", "Running", "Succeeded", "Done", "Normal", "migrate":
		return badge{word, "good", "●"}
	case "NotReady", "Failed", "Unknown", "Unresolved", "Blocked", "blocked":
		return badge{word, "bad", "✕"}
	case "Pending", "Cordoned", "Warning", "Unconfirmed", "stop", "relocate":
		return badge{word, "warn", "▲"}
	case "Starting", "Stopping", "Migrating":
		return badge{word, "busy", "◐"}
	default:
		return badge{word, "calm", "○"}
	}
}

func percent[T ~int | ~int64 | ~uint64](part, whole T) int {
	if whole <= 0 {
		return 0
	}
	return int(100*float64(part)/float64(whole) + 0.5)
}
