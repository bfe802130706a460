package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/backups"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/inventory"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	removalInterval = 200 * time.Millisecond
	// removalRetry is the wait before the files of a backup are tried again.
	removalRetry         = 10 * time.Second
	backupRemovalTimeout = 10 * time.Minute
)

type backupService struct {
	droverv1.UnsafeBackupServiceServer
	router *router
}

func (backupService) CreateBackup(ctx context.Context, request *droverv1.CreateBackupRequest) (*droverv1.CreateBackupResponse, error) {
	return leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*droverv1.CreateBackupResponse, error) {
		return vmctl.CreateBackup(turn, request, "")
	})
}

// askHolder makes calls to a host that has the storage of a backup.
func (r *router) askHolder(s *state.State, backup *droverv1.Backup, verb string, calls func(nodev1.AgentServiceClient) error) error {
	what := verb + " the backup " + backup.GetMetadata().GetName()
	holder := backups.Holder(s, backup)
	if holder == nil {
		return apierror.New(apierror.WrongPhase, "cannot %s: no host has its storage; if that has been moved, run drover backup scan", what)
	}
	return r.askOfStore(s, holder, what, calls)
}

type backupRequest interface {
	proto.Message
	GetBackup() string
}

// findBackup returns a state that has a backup with files. It looks in the pools for one that the cluster does not know.
func (b backupService) findBackup(ctx context.Context, term *leader.Term, request backupRequest) (*state.State, error) {
	name := request.GetBackup()
	s, err := readFor(ctx, term, request)
	if err == nil && s.Backup(name) == nil {
		b.scan(ctx, term, s, inventory.Stores(s, "", ""), name)
		s, err = term.Read()
	}
	if err != nil {
		return nil, err
	}
	return s, vmctl.CheckRestorable(s, name)
}

func (b backupService) VerifyBackup(request *droverv1.VerifyBackupRequest, out droverv1.BackupService_VerifyBackupServer) error {
	ctx := out.Context()
	return routeStream(b.router, request, out, func(term *leader.Term, send func(*droverv1.VerifyBackupResponse) error) error {
		s, err := b.findBackup(ctx, term, request)
		if err != nil {
			return err
		}
		backup, last := s.Backup(request.GetBackup()), new(nodev1.CheckBackupResponse)
		if err := b.router.askHolder(s, backup, "verify", func(agent nodev1.AgentServiceClient) error {
			in, err := agent.CheckBackup(ctx, &nodev1.CheckBackupRequest{Backup: backup})
			if err != nil {
				return err
			}
			return pump(in.Recv, func(answer *nodev1.CheckBackupResponse) error {
				last = answer
				return send(&droverv1.VerifyBackupResponse{Progress: answer.GetProgress()})
			})
		}); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		backup, err = leader.Do(ctx, term, func(turn *txn.Turn) (*droverv1.Backup, error) {
			err := backups.Verified(turn, backup, last.GetDamaged(), last.GetDamage())
			return turn.State().Backup(request.GetBackup()), err
		})
		if err == nil && last.GetDamage() != "" {
			err = apierror.New(apierror.WrongPhase, "backup %s is damaged: %s", request.GetBackup(), backup.GetStatus().GetMessage())
		}
		if err != nil {
			return err
		}
		return send(&droverv1.VerifyBackupResponse{Backup: backup})
	})
}

func readBackups(
	ctx context.Context, agent nodev1.AgentServiceClient, request *nodev1.ReadBackupsRequest,
) (found []*nodev1.ReadBackupsResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	in, err := agent.ReadBackups(ctx, request)
	if err != nil {
		return nil, err
	}
	err = pump(in.Recv, func(answer *nodev1.ReadBackupsResponse) error {
		found = append(found, answer)
		return nil
	})
	return found, err
}

func (b backupService) RestoreBackup(ctx context.Context, request *droverv1.RestoreBackupRequest) (*droverv1.RestoreBackupResponse, error) {
	s, err := b.findBackup(ctx, termOf(ctx), request)
	if err != nil {
		return nil, err
	}
	backup := s.Backup(request.GetBackup())
	var saved *droverv1.VirtualMachine
	if err := b.router.askHolder(s, backup, "read", func(agent nodev1.AgentServiceClient) error {
		found, err := readBackups(ctx, agent, &nodev1.ReadBackupsRequest{Pool: backup.GetSpec().GetPool(), Backup: request.GetBackup()})
		for _, answer := range found {
			saved = answer.GetVm()
			if saved == nil {
				return apierror.New(apierror.WrongPhase, "%s", answer.GetProblem())
			}
		}
		return err
	}); err != nil {
		return nil, err
	}
	spec, _ := vmctl.RestoredSpec(s, request, saved)
	taken := b.router.takenNames(ctx, s, object.Written(spec))
	return leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*droverv1.RestoreBackupResponse, error) {
		return vmctl.RestoreBackup(turn, request, saved, taken)
	})
}

func (b backupService) ScanBackups(ctx context.Context, request *droverv1.ScanBackupsRequest) (*droverv1.ScanBackupsResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	stores, err := storesFor(s, request.GetPool(), "")
	if err := cmp.Or(err, txn.CheckLevel(s, version.Operations, "look for backups")); err != nil {
		return nil, err
	}
	return b.scan(ctx, termOf(ctx), s, stores, ""), nil
}

// scan adds the backups in some stores. Given a name, it adds only that backup and those that it is based on.
func (b backupService) scan(
	ctx context.Context, term *leader.Term, s *state.State, stores []*inventory.Store, only string,
) *droverv1.ScanBackupsResponse {
	stores = slices.DeleteFunc(stores, func(store *inventory.Store) bool {
		return store.GetType() != 0 && store.GetType() != droverv1.PoolType_POOL_TYPE_DIRECTORY
	})
	found, failures := make([][]*nodev1.ReadBackupsResponse, len(stores)), make([]error, len(stores))
	eachAtOnce(stores, func(i int, store *inventory.Store) {
		failures[i] = b.router.askOfStore(s, store.Reader(), "look in "+store.String(), func(agent nodev1.AgentServiceClient) (err error) {
			found[i], err = readBackups(ctx, agent, &nodev1.ReadBackupsRequest{Pool: store.GetName()})
			return err
		})
	})
	response := new(droverv1.ScanBackupsResponse)
	warn := func(text string) { response.Warnings = append(response.Warnings, text) }
	for i, store := range stores {
		if failures[i] != nil {
			warn(apierror.Message(failures[i]))
		}
		for _, answer := range chainOf(found[i], only) {
			if answer.GetProblem() != "" {
				warn(answer.GetProblem())
				continue
			}
			added, err := leader.Do(ctx, term, func(turn *txn.Turn) (*bool, error) {
				added, err := backups.Add(turn, answer.GetBackup(), store.Pool)
				return &added, err
			})
			if err != nil {
				warn(apierror.Message(err))
			} else if *added {
				response.Added = append(response.Added, answer.GetBackup().GetMetadata().GetName())
			}
		}
	}
	return response
}

// chainOf returns the backup with a name and those that it is based on, or all if the name is "".
func chainOf(found []*nodev1.ReadBackupsResponse, name string) (chain []*nodev1.ReadBackupsResponse) {
	if name == "" {
		return found
	}
	for name != "" && len(chain) < len(found) {
		i := slices.IndexFunc(found, func(answer *nodev1.ReadBackupsResponse) bool {
			return answer.GetBackup().GetMetadata().GetName() == name
		})
		if i < 0 {
			break
		}
		chain, name = append(chain, found[i]), found[i].GetBackup().GetStatus().GetBase()
	}
	return chain
}

// removeFiles has hosts remove the files of the backups that have been deleted, whenever this coordinator leads, until ctx ends.
func (b backupService) removeFiles(ctx context.Context) {
	nextTry := map[string]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(removalInterval):
		}
		maps.DeleteFunc(nextTry, func(_ string, next time.Time) bool { return time.Now().After(next) })
		term, s := b.router.office.Current(), b.router.replica.State()
		if term == nil {
			continue
		}
		due := slices.DeleteFunc(backups.Removable(s), func(b *droverv1.Backup) bool { return !nextTry[b.GetMetadata().GetUid()].IsZero() })
		eachAtOnce(due, func(_ int, backup *droverv1.Backup) { b.remove(ctx, term, s, backup) })
		for _, backup := range due {
			nextTry[backup.GetMetadata().GetUid()] = time.Now().Add(removalRetry)
		}
	}
}

func (b backupService) remove(ctx context.Context, term *leader.Term, s *state.State, backup *droverv1.Backup) {
	ctx, cancel := context.WithTimeout(ctx, backupRemovalTimeout)
	defer cancel()
	problem := ""
	if err := b.router.askHolder(s, backup, "remove", func(agent nodev1.AgentServiceClient) error {
		_, err := agent.RemoveBackup(ctx, &nodev1.RemoveBackupRequest{Backup: backup})
		return err
	}); err != nil {
		problem = apierror.Message(err)
	}
	record := func(turn *txn.Turn) (*struct{}, error) { return nil, backups.Removed(turn, backup, problem) }
	if _, err := leader.Do(ctx, term, record); err != nil {
		b.router.logger.Debug("cannot record the removal of a backup", "error", err)
	}
}
