package storage

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// No volume can have one of these names, because the name of a volume begins with a letter or a digit.
const (
	idName         = ".drover-pool-id"
	proofPrefix    = ".drover-proof-"
	draftPrefix    = ".drover-new-"
	incomingPrefix = ".drover-incoming-"
	retiredPrefix  = ".drover-retired-"
	imagePrefix    = ".drover-image-"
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
	// List describes the pool and its volumes.
	List(ctx context.Context) (Listing, error)
	// Origin returns what to copy a volume from: one of its snapshots or, given "", the volume as it is.
	Origin(ctx context.Context, volume string, format droverv1.DiskFormat, snapshot string) (Origin, error)
	// Grow enlarges a volume that no guest has open.
	Grow(ctx context.Context, volume string, format droverv1.DiskFormat, size uint64) error
	// Remove deletes a volume with its snapshots. It succeeds if the volume is gone already, and fails with ErrInUse if something
	// still needs it.
	Remove(ctx context.Context, volume string) error
	// Retire takes a volume's name away at once, so that no guest can boot from it. Purge then frees its space, which can be slow.
	// Purge also removes what a crash has left of a volume that was being made.
	Retire(ctx context.Context, volume string) error
	Purge(ctx context.Context, volume string) error
	// ForgetImage removes the pool's own copy of an image, if it has one. The volumes that were made from it lose nothing.
	ForgetImage(ctx context.Context, sum string) error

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

	// LeaveProof puts a marker in the pool, and RemoveProof takes it out. CheckProof fails with ErrNoProof if the marker is
	// known not to be there.
	LeaveProof(ctx context.Context, proof uuid.UUID) error
	CheckProof(ctx context.Context, proof uuid.UUID) error
	RemoveProof(ctx context.Context, proof uuid.UUID) error
}

// Traits describes a pool.
type Traits struct {
	Type droverv1.PoolType
	// Place says where the storage is. A pool whose place changes in the configuration counts as a new pool.
	Place string
	// Local is set if no other host is meant to see the pool.
	Local bool
	// Directory is set if the volumes are files. Only such a pool can hold kernels, UEFI variables and qcow2 disks.
	Directory *Directory
	// Ceph is set if the volumes are images of Ceph, which has snapshots of its own.
	Ceph *RBD
}

func checkName(volume string) error {
	if volume == "" || volume[0] == '.' || strings.ContainsAny(volume, "/:@") {
		return fmt.Errorf("%q is not a volume's name", volume)
	}
	return nil
}

// ErrNoProof is the answer of CheckProof for a marker that is not there.
var ErrNoProof = errors.New("a proof that the source has just left is not in it")

func notShared(pool string) error {
	return fmt.Errorf("its pool %s is not the source's storage: %w; give both hosts the same storage, and not a copy", pool, ErrNoProof)
}
