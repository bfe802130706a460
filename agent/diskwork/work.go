// Package diskwork carries out the operations on a VM's disks: it grows, moves, attaches and detaches them, changes discs, takes,
// reverts and deletes snapshots, clones, backs up and restores. A running guest's disks are worked on through libvirt, and a
// stopped one's with qemu-img and rbd.
//
// Each kind of work is a task with two halves. do attempts it from the start. settle looks at the pools and at libvirt, and
// brings whatever an attempt has left to one of two ends: done, or undone with nothing left behind. settle runs before the first
// attempt and after each, so a failure, a cancellation, a restart of the agent and a change of host are all the same case.
//
// It guarantees that at every instant a boot of the VM, on any host that has its storage, would find every write that the guest
// has flushed. Where that needs a drive and a pool to change together, the guest is paused until both have.
package diskwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/agent/backupfiles"
	"github.com/drover-kvm/drover/agent/guestagent"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// maxTries bounds the attempts at work that the agent's or libvirt's death keeps interrupting.
	maxTries      = 3
	retryInterval = time.Second
)

// Config is what work needs of the agent.
type Config struct {
	Hypervisor hypervisor.Hypervisor
	Host       *host.Host
	Store      *storage.Store
	Journal    *journal.Journal
	Guests     *guestagent.Agents
	Logger     hclog.Logger
	// BeforeStep, if it is set, is called at each point where a test may want to stop the agent.
	BeforeStep func(ctx context.Context, step string)
	// Changed is called when the progress has changed.
	Changed func()
}

// task is one kind of work.
type task struct {
	// do may stop anywhere. The context ends when the work is called off.
	do func(*Work, context.Context) error
	// settle reports whether the work is done. After an error it is called again.
	settle func(*Work, context.Context) (done bool, err error)
}

// tasks has an entry for each kind of OperationAction that is work on disks.
var tasks = map[protoreflect.Name]task{
	"grow_disk":       {(*Work).grow, (*Work).settleGrowth},
	"move_disk":       {(*Work).move, (*Work).settleMove},
	"attach_disk":     {(*Work).attach, (*Work).settleAttachment},
	"detach_disk":     {(*Work).detach, (*Work).settleDetachment},
	"change_disc":     {(*Work).changeDisc, (*Work).settleDisc},
	"create_snapshot": {(*Work).createSnapshot, (*Work).settleSnapshot},
	"revert_snapshot": {(*Work).revert, (*Work).settleRevert},
	"delete_snapshot": {(*Work).deleteSnapshot, (*Work).settleDeletion},
	"clone":           {(*Work).clone, (*Work).settleClone},
	"back_up":         {(*Work).backUp, (*Work).settleBackup},
	"restore_backup":  {(*Work).restore, (*Work).settleCopies},
}

// Knows reports whether a kind of action is work that this package does.
func Knows(kind protoreflect.Name) bool { return tasks[kind].do != nil }

// Work is one operation on the disks of one VM.
type Work struct {
	config Config
	store  *storage.Store
	// drives is nil if the hypervisor cannot work on drives.
	drives hypervisor.Drives
	// alive ends with the agent. Calls that change a domain get it, because libvirt would go on with one that was given up.
	alive context.Context
	vm    *nodev1.Assignment
	uid   string
	order *nodev1.WorkOrder
	plan  *droverv1.DiskWork
	tag   uuid.UUID
	// record is a copy of what the journal holds.
	record *storev1.WorkRecord
	// live is the guest's domain when it was last looked at, or nil if there was none.
	live *liveDomain
	// notes is what the user should know even if the work succeeds.
	notes []string

	meter meter
}

// New returns the work of an assignment that has some.
func New(config Config, vm *nodev1.Assignment) *Work {
	w := &Work{config: config, store: config.Store, vm: vm, uid: vm.GetUid(), order: vm.GetWork(), plan: vm.GetOperation().GetWork()}
	w.drives, _ = config.Hypervisor.(hypervisor.Drives)
	w.meter.changed = config.Changed
	return w
}

// Run does the work until it is done, has failed, or wanted ends, and then settles it. It returns nil if the agent's context, alive,
// ends first. The next agent then settles it.
func (w *Work) Run(alive, wanted context.Context) (*droverv1.OperationResult, *nodev1.WorkResult) {
	w.alive = alive
	failure := w.run(wanted)
	if alive.Err() != nil {
		return nil, nil
	}
	result := &droverv1.OperationResult{
		Id: w.vm.GetOperation().GetId(), Outcome: droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED, Message: strings.Join(w.notes, "; "),
	}
	if failure != nil {
		result.Outcome = droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED
		result.Message = strings.Join(append([]string{failure.Error()}, w.notes...), "; ")
	}
	return result, w.findings(failure)
}

var errGuestGone = errors.New("the guest has stopped")

func (w *Work) run(wanted context.Context) (failure error) {
	t := tasks[object.ActionKind(w.vm.GetOperation().GetAction())]
	if t.do == nil {
		return errors.New("this agent does not know the operation; upgrade it")
	}
	if err := w.loadRecord(); err != nil {
		return err
	}
	for !w.settleFully(t) {
		switch stopped := w.vm.GetAction() == nodev1.Action_ACTION_WORK; {
		case w.live == nil && !stopped:
			return errGuestGone
		case wanted.Err() != nil:
			return context.Cause(wanted)
		case w.live != nil && stopped:
			return errors.New("a domain with the VM's UUID runs here, and may be writing to its disks")
		case failure != nil && !errors.Is(failure, hypervisor.ErrUnavailable) && !errors.As(failure, new(errAgain)):
			return failure
		case w.record.GetTries() >= maxTries:
			return fmt.Errorf("it was given up after %d tries: %w", maxTries, cmp.Or(failure, errors.New("the agent has restarted")))
		}
		failure = w.attempt(wanted, t)
		w.config.Logger.Debug("an attempt at work on disks has ended", "error", failure)
	}
	return nil
}

func (w *Work) loadRecord() (err error) {
	w.tag, err = uuid.Parse(w.plan.GetTag())
	if err == nil {
		w.record, err = w.config.Journal.Work(w.uid)
	}
	if w.record.GetTag() != w.plan.GetTag() {
		w.record = &storev1.WorkRecord{Tag: w.plan.GetTag()}
	}
	w.meter.notePause(w.record.GetPaused())
	return err
}

// remember changes the record, and returns once that is in the journal.
func (w *Work) remember(change func(*storev1.WorkRecord)) error {
	record := proto.CloneOf(w.record)
	change(record)
	if !proto.Equal(record, w.record) {
		if err := w.config.Journal.RecordWork(w.uid, record); err != nil {
			return err
		}
	}
	w.record = record
	return nil
}

// commit records that the work is past undoing.
func (w *Work) commit() error {
	w.reach("commit")
	defer w.reach("committed")
	return w.remember(func(r *storev1.WorkRecord) { r.Committed = true })
}

func (w *Work) reach(step string) {
	if w.config.BeforeStep != nil {
		w.config.BeforeStep(w.alive, "work-"+step)
	}
}

func (w *Work) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(w.notes, text) {
		w.notes = append(w.notes, text)
	}
}

// attempt checks that the VM is as the leader believes, and calls the task.
func (w *Work) attempt(ctx context.Context, t task) error {
	if err := w.remember(func(r *storev1.WorkRecord) { r.Tries++ }); err != nil {
		return err
	}
	w.meter.begin("preparing")
	if err := w.checkDisks(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go w.watchRoom(ctx, cancel)
	err := t.do(w, ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return cmp.Or(err, errors.New("it has had no effect")) // which counts only if settle agrees
}

// settleFully reports whether the work is done. It waits for libvirt and for storage however long they are away, because until then
// nobody knows what the VM's disks are. If the agent stops, it reports true to end the work.
func (w *Work) settleFully(t task) bool {
	for {
		err := w.look()
		done := false
		if err == nil {
			done, err = t.settle(w, w.alive)
		}
		if err == nil {
			err = w.resume()
		}
		if err == nil && done {
			err = w.remark()
		}
		if err == nil {
			return done
		}
		w.meter.begin("waiting to clear up: " + err.Error())
		if !wait.Sleep(w.alive, retryInterval) {
			return true
		}
	}
}

// findings measures the VM's volumes as the work has left them.
func (w *Work) findings(failure error) *nodev1.WorkResult {
	result, spec := &nodev1.WorkResult{Interrupted: errors.Is(failure, errGuestGone)}, w.vm.GetSpec()
	ctx, cancel := context.WithTimeout(w.alive, storage.AnswerTimeout)
	defer cancel()
	if damage, isDamage := errors.AsType[*backupfiles.Damage](failure); isDamage {
		result.Damaged, result.Damage = damage.Backup, damage.What
	} else if failure == nil {
		spec, result.Backup, result.Frozen = w.order.GetSpec(), w.record.GetBackup(), w.record.GetFrozen()
		if w.vm.GetOperation().GetAction().GetClone() != nil {
			result.ClonePools = w.store.DescribeStorage(ctx, w.order.GetResults())
		}
	}
	// The leader drops what it has reserved, and goes by the host's free space, as soon as it hears the result.
	_ = w.config.Host.AwaitExactSpace(ctx)
	disks, layered := object.Written(spec), false
	if w.store.CheckPools(w.alive, disks) != nil {
		return result
	}
	for _, disk := range disks {
		layers, err := w.store.Layers(disk)
		if _, errSize := w.store.DiskSize(w.alive, disk); errSize == nil {
			result.Volumes = append(result.Volumes, storage.Name(disk))
		} else if err != nil || !errors.Is(errSize, fs.ErrNotExist) {
			return result
		}
		layered = layered || layers.Layered()
	}
	result.Layered, result.Pools = &layered, w.store.DescribeStorage(w.alive, disks)
	return result
}
