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

// No volume can have one of these names, because the name of a volume begins with a letter or a digit.
const (
	idName         = ".drover-pool-id"
	proofPrefix    = ".drover-proof-"
	draftPrefix    = ".drover-new-"
	incomingPrefix = ".drover-incoming-"
)

// Pool is a store of volumes.
type Pool interface {
	// Traits says what kind of pool this is. It does no I/O.
	Traits() Traits
	// ID returns the identity of the storage. The first host to see the storage makes one up.
	ID(ctx context.Context) (string, error)
	// ReadID is like ID, but writes nothing, and returns "" for storage that has no identity yet.
	ReadID(ctx context.Context) (string, error)

	// Size returns the size of the disk in a volume, or fails with fs.ErrNotExist.
	Size(ctx context.Context, volume string, format droverv1.DiskFormat) (uint64, error)
	// Locate returns where QEMU finds a volume, which must exist.
	Locate(ctx context.Context, volume string) (domain.Source, error)
	// Provide creates a volume unless one of that name exists, and calls content only if it has to. No one sees it half made.
	Provide(ctx context.Context, volume string, content func() (Content, error)) error
	// Remove succeeds if the volume is gone already, and fails with ErrInUse if something still needs it.
	Remove(ctx context.Context, volume string) error

	// VolumeAt returns the volume that a source of a domain leads to, after following links.
	VolumeAt(source domain.Source) (volume string, ok bool)
	// VolumeNamed returns the volume that a source names, without following a last link. The volume need not exist.
	VolumeNamed(source domain.Source) (volume string, ok bool)
	// IsVolume reports whether a source and a volume are the same storage.
	IsVolume(source domain.Source, volume string) bool

	// Diagnose looks for mistakes in the pool's set-up, given how the host runs QEMU.
	Diagnose(qemu hypervisor.User, driver droverv1.SecurityDriver) Diagnosis
	// Try proves that a guest running as the given user could use a new volume. It leaves nothing behind.
	Try(ctx context.Context, qemu *hypervisor.User) error

	// LeaveProof puts a marker in the pool, and RemoveProof takes it out. CheckProof fails if the marker is not there.
	LeaveProof(ctx context.Context, proof uuid.UUID) error
	CheckProof(ctx context.Context, proof uuid.UUID) error
	RemoveProof(ctx context.Context, proof uuid.UUID) error
}

// Traits describes a pool.
type Traits struct {
	// Place says where the storage is. A pool whose place changes in the configuration counts as a new pool.
	Place string
	// Local is set if no other host is meant to see the pool.
	Local bool
	// Directory is set if the volumes are files. Only such a pool can hold kernels, UEFI variables and qcow2 disks.
	Directory *Directory
}

// Content is what a new volume holds.
type Content struct {
	Format droverv1.DiskFormat
	// Size may be 0 if there is an image.
	Size quantity.Bytes
	// Image is the path of a file that is known to refer to no other file, or "".
	Image       string
	ImageFormat droverv1.DiskFormat
}

// write has qemu-img create the volume at target, which is a path or an rbd: address.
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
	return fmt.Errorf("its pool %s is not the source's storage: a proof that the source has just left is not in it; "+
		"give both hosts the same storage, and not a copy", pool)
}
