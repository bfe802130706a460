package env

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// workInterval is how often the progress of work on disks is asked for. The first questions come sooner, as most work is quick.
const firstWorkInterval, workInterval = 10 * time.Millisecond, 100 * time.Millisecond

// WorkBar shows the steps of long work: as a bar on a terminal, and elsewhere as a line for each step.
type WorkBar struct {
	display *Display
	title   string
	bar     *mpb.Bar
	step    string
	detail  atomic.Pointer[string]
}

// NewWorkBar returns a bar, which the caller must close.
func (e *Env) NewWorkBar(title string) *WorkBar {
	return &WorkBar{display: e.NewDisplay(), title: title}
}

// Show takes the latest progress, which may be nil.
func (b *WorkBar) Show(p *droverv1.OperationProgress) {
	switch {
	case p == nil:
	case b.display.Bars == nil:
		if p.GetStep() != b.step {
			b.display.Notef("%s: %s", b.title, p.GetStep())
		}
		b.step = p.GetStep()
	default:
		b.detail.Store(new(" " + Escape(DescribeWork(p))))
		if b.bar == nil {
			b.bar = b.display.Bars.AddBar(barSteps, mpb.PrependDecorators(decor.Name(Escape(b.title))),
				mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return *b.detail.Load() })))
		}
		b.bar.SetCurrent(min(int64(float64(p.GetDone())/float64(max(p.GetTotal(), 1))*barSteps), barSteps-1))
	}
}

// Close removes the bar.
func (b *WorkBar) Close() {
	if b.bar != nil {
		b.bar.Abort(true)
	}
	b.display.Close()
}

// DescribeWork describes the progress of work on disks in one line.
func DescribeWork(p *droverv1.OperationProgress) string {
	if p.GetTotal() == 0 {
		return p.GetStep()
	}
	return fmt.Sprintf("%s, %s of %s", p.GetStep(), Mebibytes(p.GetDone()), Mebibytes(p.GetTotal()))
}

// FollowWork shows the progress of an operation on a VM until it has a result, and returns an error unless it has succeeded.
// Ctrl-C cancels the operation and waits until it has been undone. what completes the sentence "cannot ...".
func (e *Env) FollowWork(ctx context.Context, vm *droverv1.VirtualMachine, id, what string) (*droverv1.OperationResult, error) {
	name, uid := vm.GetMetadata().GetName(), vm.GetMetadata().GetUid()
	bar := e.NewWorkBar(name)
	defer bar.Close()
	interrupted, ctx := ctx.Done(), context.WithoutCancel(ctx)
	for pause := firstWorkInterval; ; pause = min(pause*5/4, workInterval) {
		if result := vmctl.ResultOf(vm, id); result.GetOutcome() == droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED {
			return result, nil
		} else if result != nil {
			return result, fmt.Errorf("cannot %s: %s", what, result.GetMessage())
		}
		progress := vm.GetStatus().GetOperation().GetProgress()
		if state.WorkOf(vm).GetHost() == "" {
			progress = &droverv1.OperationProgress{Step: vmctl.Busy(vm).GetMessage()}
		}
		bar.Show(progress)
		select {
		case <-time.After(pause):
		case <-interrupted:
			interrupted = nil
			bar.display.Notef("cancelling; press Ctrl-C again to leave that to the cluster")
			if _, err := e.Client.VMs.CancelOperation(ctx, &droverv1.CancelOperationRequest{Vm: name, Operation: id}); err != nil {
				return nil, err
			}
		}
		latest, err := client.Get[*droverv1.VirtualMachine](ctx, e.Client, name)
		if apierror.Reason(err) == apierror.NotFound || err == nil && latest.GetMetadata().GetUid() != uid {
			return nil, e.whyRemoved(ctx, vm, what)
		} else if err != nil {
			return nil, err
		}
		vm = latest
	}
}

// whyRemoved explains work whose VM is gone, as that of a restore is if it fails.
func (e *Env) whyRemoved(ctx context.Context, vm *droverv1.VirtualMachine, what string) error {
	events, _ := e.Client.ListEvents(ctx, &droverv1.ListEventsRequest{Kind: state.KindVM, Uid: vm.GetMetadata().GetUid()}) // it is only a hint
	for _, event := range slices.Backward(events) {
		if event.GetReason() == "OperationFailed" {
			_, why, _ := strings.Cut(event.GetMessage(), ": ")
			return fmt.Errorf("cannot %s: %s", what, why)
		}
	}
	return fmt.Errorf("cannot %s: %s has been deleted", what, object.Describe(vm))
}

// Size writes a number of bytes for a table, such as 1.5Gi.
func Size(bytes uint64) string {
	value, units := float64(bytes), []string{"", "Ki", "Mi", "Gi", "Ti", "Pi"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + units[0]
}

// ListVolumes returns all pages of a listing as one, and prints its warnings.
func (e *Env) ListVolumes(ctx context.Context, request *droverv1.ListVolumesRequest) (all *droverv1.ListVolumesResponse, err error) {
	c, err := e.Connect()
	all = new(droverv1.ListVolumesResponse)
	for more := err == nil; more; more = request.GetPageToken() != "" {
		page, err := c.Volumes.ListVolumes(ctx, request)
		if err != nil {
			return nil, err
		}
		all.Items, request.PageToken = append(all.Items, page.GetItems()...), page.GetNextPageToken()
		for _, warning := range page.GetWarnings() {
			e.Notef("warning: %s", warning)
		}
		all.Warnings = append(all.Warnings, page.GetWarnings()...)
	}
	return all, err
}

// ParseVolume reads POOL/VOLUME.
func ParseVolume(text string) (*droverv1.Volume, error) {
	pool, volume, _ := strings.Cut(text, "/")
	if !object.IsPlainName(pool) || !object.IsPlainName(volume) {
		return nil, WrongCallf("%q is not POOL/VOLUME", text)
	}
	return &droverv1.Volume{Pool: pool, Volume: volume}, nil
}
