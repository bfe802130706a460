package daemon_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAWatcherThatDoesNotReadHoldsUpNobodyAndIsNotKeptFor(t *testing.T) {
	// The first few fill the stream's buffers, and the rest outrun the changes that are kept.
	const large, batches, each = 40, 20, 500
	c := newCluster(t, 1)
	admin := c.admin()
	request := &droverv1.WatchRequest{Kind: droverv1.Kind_KIND_VIRTUAL_MACHINE}
	stalled := must(c.admin().Objects.Watch(c.Context(), request))
	eager := must(admin.Objects.Watch(c.Context(), request))
	must(stalled.Recv())
	must(eager.Recv())
	apply := func(request *droverv1.ApplyRequest) {
		must(admin.Objects.Apply(c.ctx(), request))
		for left := len(request.GetObjects()); left > 0; {
			if must(eager.Recv()).GetType() == droverv1.ChangeType_CHANGE_TYPE_ADDED {
				left--
			}
		}
	}
	for i := range large {
		apply(bulky(fmt.Sprint("large", i)))
	}
	for i := range batches {
		batch := new(droverv1.ApplyRequest)
		for j := range each {
			batch.Objects = append(batch.Objects, applyOf(fmt.Sprint("vm", i*each+j), "a").GetObjects()...)
		}
		apply(batch)
	}
	for range large + batches*each {
		if _, err := stalled.Recv(); apierror.Reason(err) == apierror.RevisionGone {
			return
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Error("every change was kept for a watcher that did not read")
}

func TestALogOfFewLargeEntriesIsCompacted(t *testing.T) {
	const vms = 300
	c := newCluster(t, 1)
	only := c.members[0]
	c.takeDown(only)
	only.config.SnapshotThreshold = 100 * vms
	c.start(only)
	admin := c.admin()
	for i := range vms {
		must(admin.Objects.Apply(c.ctx(), bulky(fmt.Sprint("vm", i))))
	}
	c.eventually("there is a snapshot", func() bool {
		return len(must(filepath.Glob(filepath.Join(only.config.DataDir, "snapshots", "*[0-9]")))) > 0
	})
	c.start(only)
	if found := must(client.All[*droverv1.VirtualMachine](c.ctx(), admin)); len(found) != vms {
		t.Errorf("a restart has found %d VMs", len(found))
	}
}
