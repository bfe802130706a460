package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/agent/backupfiles"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// progressInterval is how often a long call says how far it has come.
const progressInterval = 250 * time.Millisecond

func (s *agentServer) ListPool(ctx context.Context, request *nodev1.ListPoolRequest) (*nodev1.ListPoolResponse, error) {
	listing, err := s.host.ListPool(ctx, request.GetPool())
	return &nodev1.ListPoolResponse{Capacity: listing.Capacity, Free: listing.Free, Volumes: listing.Volumes}, refusal(err)
}

func (s *agentServer) RemoveVolume(ctx context.Context, request *nodev1.RemoveVolumeRequest) (*nodev1.RemoveVolumeResponse, error) {
	defer s.host.Refresh()
	kept, err := s.host.RemoveVolumes(ctx, []*droverv1.Disk{{Pool: request.GetVolume().GetPool(), Volume: request.GetVolume().GetVolume()}})
	if len(kept) > 0 {
		err = errors.New(kept[0])
	}
	return new(nodev1.RemoveVolumeResponse), refusal(err)
}

func (s *agentServer) ReadBackups(request *nodev1.ReadBackupsRequest, out nodev1.AgentService_ReadBackupsServer) error {
	shelf, err := backupfiles.Open(out.Context(), s.store, request.GetPool(), "")
	names := []string{request.GetBackup()}
	if err == nil && request.GetBackup() == "" {
		names, err = shelf.Names()
	}
	if err != nil {
		return refusal(err)
	}
	for _, name := range names {
		manifest, err := shelf.Read(name)
		answer := &nodev1.ReadBackupsResponse{Backup: manifest.GetBackup()}
		if err != nil {
			answer.Problem = err.Error()
		} else if request.GetBackup() != "" {
			answer.Vm = manifest.GetVm()
		}
		if err := out.Send(answer); err != nil {
			return err
		}
	}
	return nil
}

func (s *agentServer) shelfOf(ctx context.Context, backup *droverv1.Backup) (backupfiles.Shelf, error) {
	return backupfiles.Open(ctx, s.store, backup.GetSpec().GetPool(), backup.GetStatus().GetStorage().GetId())
}

func (s *agentServer) CheckBackup(request *nodev1.CheckBackupRequest, out nodev1.AgentService_CheckBackupServer) error {
	shelf, err := s.shelfOf(out.Context(), request.GetBackup())
	if err != nil {
		return refusal(err)
	}
	var reported time.Time
	err = shelf.Verify(out.Context(), request.GetBackup(), func(done, total uint64) {
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			// If the caller has gone, so has the context.
			_ = out.Send(&nodev1.CheckBackupResponse{Progress: &droverv1.OperationProgress{Step: "reading", Done: done, Total: total}})
		}
	})
	if damage, isDamage := errors.AsType[*backupfiles.Damage](err); isDamage {
		return out.Send(&nodev1.CheckBackupResponse{Damage: damage.What, Damaged: damage.Backup})
	}
	return refusal(err)
}

func (s *agentServer) RemoveBackup(ctx context.Context, request *nodev1.RemoveBackupRequest) (*nodev1.RemoveBackupResponse, error) {
	defer s.host.Refresh()
	shelf, err := s.shelfOf(ctx, request.GetBackup())
	if err == nil {
		err = shelf.Remove(request.GetBackup())
	}
	return new(nodev1.RemoveBackupResponse), refusal(err)
}
