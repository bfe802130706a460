// Package storage is a host's storage pools, whose volumes manifests refer to by name, and its images.
//
// That two hosts share a pool is proved from its contents and never assumed from its path. Each
// pool holds a random ID, which the scheduler goes by. A copy of the pool has the same ID, so
// before each migration the source also leaves a new proof that the target must see.
package storage

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// These names cannot be volumes', which begin with a letter or digit.
const (
	idName         = ".drover-pool-id"
	proofPrefix    = ".drover-proof-"
	draftPrefix    = ".drover-new-"
	incomingPrefix = ".drover-incoming-"
)

// Pool is a store of volumes.
type Pool interface {
	// ID returns the identity of the storage, which the first host to see it makes up.
	ID(ctx context.Context) (string, error)
	// ReadID is ID, but returns "" for storage that has none yet, and writes nothing.
	ReadID(ctx context.Context) (string, error)
	// Size returns that of the disk in a volume, or fails with fs.ErrNotExist.
	Size(ctx context.Context, volume string, format droverv1.DiskFormat) (uint64, error)
	// Locate returns where QEMU finds a volume that exists.
	Locate(ctx context.Context, volume string) (domain.Source, error)
	// Provide makes a volume appear whole, unless there is one of that name. Only then is content called.
	Provide(ctx context.Context, volume string, content func() (Content, error)) error
	// Remove succeeds if the volume is gone already, and fails with ErrInUse for one that is needed.
	Remove(ctx context.Context, volume string) error

	// Try proves that a guest that runs as a user could use a new volume, and leaves nothing behind.
	Try(ctx context.Context, qemu *hypervisor.User) error

	// CheckProof returns an error unless this is the storage in which another host left the proof.
	CheckProof(ctx context.Context, proof uuid.UUID) error
	LeaveProof(ctx context.Context, proof uuid.UUID) error
	RemoveProof(ctx context.Context, proof uuid.UUID) error
}

// Content is what a new volume holds.
type Content struct {
	Format droverv1.DiskFormat
	// Size may be 0 if there is an image.
	Size quantity.Bytes
	// Image is the path of a file that is known to stand alone, or "".
	Image       string
	ImageFormat droverv1.DiskFormat
}

// write has qemu-img make a volume, named as that names them.
func (c Content) write(ctx context.Context, as *hypervisor.User, target string) error {
	format, size := domain.FormatName(c.Format), fmt.Sprint(c.Size.WholeMiB(), "M")
	if c.Image == "" {
		_, err := runAs(ctx, as, "qemu-img", "create", "-q", "-f", format, target, size)
		return err
	}
	_, err := runAs(ctx, as, "qemu-img", "convert", "-f", domain.FormatName(c.ImageFormat), "-O", format, c.Image, target)
	if err == nil && c.Size > 0 {
		_, err = runAs(ctx, as, "qemu-img", "resize", "-q", "-f", format, target, size)
	}
	return err
}

func checkName(volume string) error {
	if volume == "" || volume[0] == '.' || strings.ContainsAny(volume, "/:@") {
		return fmt.Errorf("%q is not a volume's name", volume)
	}
	return nil
}

func notShared(pool string) error {
	return fmt.Errorf("its pool %s is not the source's storage: a proof that the source has just left is not in it; give both hosts the same storage, and not a copy", pool)
}
