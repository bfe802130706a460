package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Pools and volumes are not stored objects. The cluster asks the hosts for them at each call.

func isWord(word, singular string) bool {
	return strings.TrimSuffix(strings.ToLower(word), "s") == singular
}

func (a *app) getPools(ctx context.Context, names []string, options *getOptions) error {
	if len(names) > 1 || options.watch || options.byField+options.byLabel != "" || options.pool != "" || options.orphans {
		return env.WrongCallf("get pools takes at most one name, and --host")
	}
	c, err := a.Connect()
	if err != nil {
		return err
	}
	response, err := c.Volumes.ListPools(ctx, &droverv1.ListPoolsRequest{Pool: strings.Join(names, ""), Host: options.host})
	if err == nil {
		err = sortBy(response.GetItems(), options.sortBy)
	}
	if err != nil {
		return err
	} else if options.output.Structured() {
		return a.WriteMessage(options.output, response)
	}
	t := env.NewTable("NAME", "TYPE", "HOSTS", "SIZE", "FREE", "USED", "PROMISED", "VOLUMES", "NOTE")
	for _, pool := range response.GetItems() {
		sizes := []string{env.Size(pool.GetCapacity()), env.Size(pool.GetFree()), env.Size(pool.GetUsed()), env.Size(pool.GetPromised())}
		if pool.GetCapacity() == 0 {
			sizes[0], sizes[1] = "-", "-"
		}
		note, count := pool.GetProblem(), fmt.Sprint(pool.GetVolumes())
		if note != "" {
			sizes, count = slices.Repeat([]string{"-"}, len(sizes)), "-"
		} else if pool.GetOvercommitted() {
			note = "overcommitted"
		}
		kind := spelling.Of(pool.GetType())
		if pool.GetType() == droverv1.PoolType_POOL_TYPE_DIRECTORY {
			kind = map[bool]string{true: "local", false: "shared"}[pool.GetLocal()]
		}
		hosts := spelling.SomeOf(env.InOrder(pool.GetHosts()), env.ShownHosts, int(pool.GetHostCount()))
		t.Add(slices.Concat([]string{pool.GetName(), cmp.Or(kind, "-"), hosts}, sizes, []string{count, note})...)
	}
	if options.sortBy == "" {
		t.SortBy(0, 2)
	}
	return a.WriteTable(options.output, t, 0)
}

func (a *app) getVolumes(ctx context.Context, names []string, options *getOptions) error {
	if len(names) > 1 || options.watch || options.byField+options.byLabel != "" {
		return env.WrongCallf("get volumes takes at most one name, and --pool, --host and --orphans")
	}
	request := &droverv1.ListVolumesRequest{Pool: options.pool, Host: options.host, Name: strings.Join(names, "")}
	if pool, volume, qualified := strings.Cut(request.GetName(), "/"); qualified {
		request.Pool, request.Name = pool, volume
	}
	response, err := a.ListVolumes(ctx, request)
	if err != nil {
		return err
	} else if len(names) == 1 && len(response.GetItems()) == 0 {
		return fmt.Errorf("volume %q not found", names[0])
	}
	response.Items = slices.DeleteFunc(response.Items, func(volume *droverv1.VolumeInfo) bool {
		return options.orphans && volume.GetState() != droverv1.VolumeState_VOLUME_STATE_ORPHAN
	})
	if err := sortBy(response.GetItems(), options.sortBy); err != nil {
		return err
	} else if options.output.Structured() {
		return a.WriteMessage(options.output, response)
	}
	t := env.NewTable("VOLUME", "HOST", "FORMAT", "SIZE", "USED", "SNAPSHOTS", "STATE", "VM", "GROUP", "NOTE")
	for _, v := range response.GetItems() {
		t.Add(v.GetPool()+"/"+v.GetName(), cmp.Or(v.GetHost(), "-"), spelling.Of(v.GetFormat()), env.Size(v.GetSize()), env.Size(v.GetUsed()),
			fmt.Sprint(v.GetSnapshots()), spelling.Of(v.GetState()), cmp.Or(v.GetVm(), "-"), cmp.Or(v.GetGroup(), "-"), v.GetMessage())
	}
	if options.sortBy == "" {
		t.SortBy(0, 1)
	}
	return a.WriteTable(options.output, t, 0)
}

func (a *app) deleteVolumes(ctx context.Context, names []string, options *deleteOptions) (failures error) {
	if len(names) == 0 || options.byLabel != "" || len(options.files.Paths) > 0 {
		return env.WrongCallf("name the volumes, each as POOL/VOLUME")
	}
	var requests []*droverv1.DeleteVolumeRequest
	for _, name := range names {
		volume, err := env.ParseVolume(name)
		if err != nil {
			return err
		}
		requests = append(requests, &droverv1.DeleteVolumeRequest{Pool: volume.GetPool(), Volume: volume.GetVolume(), Host: options.host})
	}
	c, err := a.Connect()
	if err != nil {
		return err
	}
	for i, request := range requests {
		switch _, err := c.Volumes.DeleteVolume(ctx, request); {
		case err == nil:
			a.Sayf(options.output, "volume %s deleted", names[i])
			options.outcomes = append(options.outcomes, env.NewOutcome("Volume", names[i], names[i], "deleted"))
		case apierror.Reason(err) == apierror.Invalid && options.host == "":
			failures = errors.Join(failures, errors.New(apierror.Message(err)+", with --host"))
		case apierror.Reason(err) == 0:
			return errors.Join(failures, err)
		case apierror.Reason(err) != apierror.NotFound || !options.ignoreNotFound:
			failures = errors.Join(failures, errors.New(apierror.Message(err)))
		}
	}
	return failures
}

// followChanges lists the changes to disks that apply has asked for and, if wait is set, follows them. The stored spec shows a new
// size or pool only once the volume has it.
func (a *app) followChanges(ctx context.Context, vms []*droverv1.VirtualMachine, wait bool) (failures error) {
	for _, vm := range vms {
		for _, action := range vm.GetStatus().GetStorage().GetPending() {
			a.Notef("pending: %s", vmctl.DescribeAction(action, vm.GetMetadata().GetName()))
		}
	}
	for _, vm := range vms {
		if wait && ctx.Err() == nil {
			failures = errors.Join(failures, a.awaitChanges(ctx, vm))
		}
	}
	return failures
}

// awaitChanges follows the changes to disks that apply has asked for, and returns an error if one has failed.
func (a *app) awaitChanges(ctx context.Context, applied *droverv1.VirtualMachine) error {
	name := applied.GetMetadata().GetName()
	if !hasChanges(applied) {
		return nil
	}
	var failures error
	waitsFor := ""
	for vm := applied; ; {
		if operation := vm.GetStatus().GetOperation(); state.WorkOf(vm).GetPending() {
			_, err := a.FollowWork(ctx, vm, operation.GetId(), vmctl.DescribeAction(operation.GetAction(), name))
			failures = errors.Join(failures, err)
		} else if !hasChanges(vm) {
			break
		} else if message := vm.GetStatus().GetHotPlug().GetMessage(); message != waitsFor && message != "" {
			waitsFor = message
			a.Notef("%s: %s", name, message)
		} else {
			time.Sleep(100 * time.Millisecond) // its turn has yet to come
		}
		var err error
		vm, err = client.Get[*droverv1.VirtualMachine](ctx, a.Client, name)
		if err != nil {
			return errors.Join(failures, err)
		}
	}
	// A change can also fail before it has been seen under way.
	events, err := a.Client.ListEvents(ctx, &droverv1.ListEventsRequest{Kind: state.KindVM, Uid: applied.GetMetadata().GetUid()})
	for _, event := range slices.Backward(events) {
		if event.GetReason() == "ChangesPending" || failures != nil {
			break // the events before that are about earlier work
		} else if event.GetReason() == "OperationFailed" {
			return fmt.Errorf("%s: %s", name, event.GetMessage())
		}
	}
	return errors.Join(failures, err)
}

// hasChanges reports whether a VM has yet to be given something that apply has asked for, and that takes no restart.
func hasChanges(vm *droverv1.VirtualMachine) bool {
	return len(vmctl.DueChanges(vm))+len(vm.GetStatus().GetHotPlug().GetPending()) > 0
}

// storage adds to the description of a VM its snapshots, and the work on its disks.
func (s *sheet) storage(vm *droverv1.VirtualMachine) {
	record := vm.GetStatus().GetStorage()
	var pending, snapshots []string
	for _, action := range record.GetPending() {
		pending = append(pending, vmctl.DescribeAction(action, "it"))
	}
	for _, snapshot := range record.GetSnapshots() {
		snapshots = append(snapshots, snapshot.GetName()+", taken "+env.Timestamp(snapshot.GetTime()))
	}
	s.Line("Progress", env.DescribeWork(vm.GetStatus().GetOperation().GetProgress()))
	s.Line("Pending", pending...)
	s.Line("Snapshots", snapshots...)
}
