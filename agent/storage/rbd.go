package storage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// RBD is a Pool of Ceph's block devices, reached through the rbd command. Its ID and its proofs are empty images.
type RBD struct {
	Name string
	// CephPool is Ceph's name for it.
	CephPool string
	domain.CephAccess
}

func (r RBD) rbd(ctx context.Context, args ...string) ([]byte, error) {
	output, err := tool.Run(ctx, "rbd", append([]string{"--conf", r.Config, "--id", r.User}, args...)...)
	if err != nil {
		return nil, fmt.Errorf("pool %s: %w", r.Name, err)
	}
	return output, nil
}

// Traits implements Pool.
func (r RBD) Traits() Traits {
	return Traits{Type: droverv1.PoolType_POOL_TYPE_RBD, Place: r.Config + " " + r.CephPool, Ceph: &r}
}

// VolumeAt implements Pool.
func (r RBD) VolumeAt(source domain.Source) (volume string, ok bool) {
	volume, ok = strings.CutPrefix(source.Path, r.CephPool+"/")
	return volume, ok && source.Ceph != nil
}

// VolumeNamed implements Pool. Ceph has no links.
func (r RBD) VolumeNamed(source domain.Source) (volume string, ok bool) { return r.VolumeAt(source) }

// IsVolume implements Pool.
func (r RBD) IsVolume(source domain.Source, volume string) bool {
	return source.Ceph != nil && source.Path == r.image(volume)
}

// failedWith reports whether rbd failed with an errno, which is its exit status.
func failedWith(err error, errno syscall.Errno) bool { return tool.ExitedWith(err, int(errno)) }

func (r RBD) image(name string) string { return r.CephPool + "/" + name }

func (r RBD) info(ctx context.Context, name string) ([]byte, error) {
	return r.rbd(ctx, "info", "--format", "json", r.image(name))
}

func (r RBD) createEmpty(ctx context.Context, name string) error {
	if _, err := r.rbd(ctx, "create", "--size", "0", r.image(name)); !failedWith(err, syscall.EEXIST) {
		return err
	}
	return nil
}

func (r RBD) remove(ctx context.Context, name string) error {
	if _, err := r.rbd(ctx, "rm", "--no-progress", r.image(name)); !failedWith(err, syscall.ENOENT) {
		return err
	}
	return nil
}

// ID implements Pool. Ceph gives the image an ID of its own, with a random part.
func (r RBD) ID(ctx context.Context) (string, error) {
	if id, err := r.ReadID(ctx); id != "" || err != nil {
		return id, err
	}
	if err := r.createEmpty(ctx, idName); err != nil {
		return "", err
	}
	return r.ReadID(ctx)
}

// ReadID implements Pool.
func (r RBD) ReadID(ctx context.Context) (string, error) {
	info, err := r.describe(ctx, idName)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return "rbd-" + info.ID, nil
}

// Size implements Pool.
func (r RBD) Size(ctx context.Context, volume string, _ droverv1.DiskFormat) (uint64, error) {
	if err := checkName(volume); err != nil {
		return 0, err
	}
	info, err := r.describe(ctx, volume)
	return info.Size, err
}

type imageInfo struct {
	ID   string `json:"id"`
	Size uint64 `json:"size"`
}

func (r RBD) describe(ctx context.Context, name string) (info imageInfo, err error) {
	output, err := r.info(ctx, name)
	if failedWith(err, syscall.ENOENT) {
		return info, fs.ErrNotExist
	} else if err == nil && (json.Unmarshal(output, &info) != nil || info.ID == "") {
		err = fmt.Errorf("pool %s: rbd info gave no ID", r.Name)
	}
	return info, err
}

// Locate implements Pool.
func (r RBD) Locate(ctx context.Context, volume string) (domain.Source, error) {
	err := checkName(volume)
	if err == nil {
		_, err = r.info(ctx, volume)
	}
	if failedWith(err, syscall.ENOENT) {
		err = fmt.Errorf("pool %s has no volume %s", r.Name, volume)
	}
	return domain.Source{Path: r.image(volume), Direct: true, Ceph: &r.CephAccess}, err
}

// Provide implements Pool.
func (r RBD) Provide(ctx context.Context, volume string, content func() (Content, error)) error {
	if err := checkName(volume); err != nil {
		return err
	}
	if _, err := r.info(ctx, volume); !failedWith(err, syscall.ENOENT) {
		return err
	}
	c, err := content()
	if err != nil {
		return err
	}
	if c.Format == diskimage.QCOW2 {
		return fmt.Errorf("pool %s is Ceph's, whose volumes are raw", r.Name)
	}
	// The draft is named after the volume, so that the next try removes what a crash has left.
	draft := draftPrefix + volume
	if err := r.purge(ctx, draft); err != nil {
		return err
	}
	err = r.fill(ctx, draft, c)
	if err == nil {
		err = r.rename(ctx, draft, volume)
	}
	return errors.Join(err, r.purge(context.WithoutCancel(ctx), draft))
}

// Remove implements Pool.
func (r RBD) Remove(ctx context.Context, volume string) error {
	if err := checkName(volume); err != nil {
		return err
	}
	snapshots, others, err := r.Snapshots(ctx, volume)
	if failedWith(err, syscall.ENOENT) {
		return nil
	}
	// If the volume has to stay, so do its snapshots.
	if open, errOpen := r.IsOpen(ctx, volume); err == nil && errOpen == nil && !open && !others {
		for _, id := range snapshots {
			err = errors.Join(err, r.RemoveSnapshot(ctx, volume, id))
		}
	}
	if err == nil {
		err = r.remove(ctx, volume)
	}
	if failedWith(err, syscall.EBUSY) || failedWith(err, syscall.ENOTEMPTY) {
		err = fmt.Errorf("pool %s: %s is open or has snapshots, so %w", r.Name, volume, ErrInUse)
	}
	return err
}

// Try implements Pool. With a secret, QEMU gets the key from libvirt and needs no file.
func (r RBD) Try(ctx context.Context, qemu *hypervisor.User) error {
	if r.Secret != "" {
		qemu = nil
	}
	if _, err := tool.RunAs(ctx, qemu, "rbd", "--conf", r.Config, "--id", r.User, "ls", r.CephPool); err != nil {
		return fmt.Errorf("pool %s: %w", r.Name, err)
	}
	return nil
}

// LeaveProof implements Pool.
func (r RBD) LeaveProof(ctx context.Context, proof uuid.UUID) error {
	return r.createEmpty(ctx, proofPrefix+proof.String())
}

// CheckProof implements Pool.
func (r RBD) CheckProof(ctx context.Context, proof uuid.UUID) error {
	_, err := r.info(ctx, proofPrefix+proof.String())
	if failedWith(err, syscall.ENOENT) {
		return notShared(r.Name)
	}
	return err
}

// RemoveProof implements Pool.
func (r RBD) RemoveProof(ctx context.Context, proof uuid.UUID) error {
	return r.remove(ctx, proofPrefix+proof.String())
}
