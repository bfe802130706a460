package session

import (
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAWholeReportIsSentOnlyWhenItHasChanged(t *testing.T) {
	type message = nodev1.ConnectRequest
	report, progress := &nodev1.Report{Epoch: 1}, map[string]*droverv1.MigrationProgress{"m": {Pass: 2}}
	changed := &message{Report: &nodev1.Report{Epoch: 2}, RollCall: 4}
	withCatalog := &message{Report: report, RollCall: 4, CpuCatalog: new(droverv1.CPUCatalog)}
	for name, c := range map[string]struct{ now, want *message }{
		"nothing new":     {&message{Report: proto.CloneOf(report), RollCall: 4}, nil},
		"a new report":    {changed, changed},
		"a catalog":       {withCatalog, withCatalog},
		"a roll call":     {&message{Report: report, RollCall: 5}, &message{RollCall: 5}},
		"a new migration": {&message{Report: report, RollCall: 4, Progress: progress}, &message{RollCall: 4, Progress: progress}},
	} {
		if got := news(&message{Report: report, RollCall: 4}, c.now); !proto.Equal(got, c.want) {
			t.Errorf("%s: it sends %v, want %v", name, got, c.want)
		}
	}
}
