package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Content is what a new volume holds.
type Content struct {
	Format droverv1.DiskFormat
	// Size is in bytes. It may be 0 if there is an origin.
	Size quantity.Bytes
	// From is the zero value for a blank volume.
	From Origin
	Pace Pace
	// Tag names the draft, for RemoveDrafts. It may be the zero value.
	Tag uuid.UUID
}

// Origin is a disk that qemu-img can read. The files that it refers to, if any, are known to be its own.
type Origin struct {
	// Address is a path, or the rbd: address of an image or of its snapshot.
	Address string
	Format  droverv1.DiskFormat
	// Reader is the account that its pool's server lets read it, or nil for root.
	Reader *hypervisor.User
	// Whole is set if it is one file that refers to no other.
	Whole bool
	// Image is its checksum if it is an image. A pool that can clone keeps one copy of it for all of its volumes.
	Image string
}

// Pace watches and limits a copy. Its zero value does neither.
type Pace struct {
	// Advanced is told what fraction is done.
	Advanced func(fraction float64)
	// Bandwidth is in bytes a second.
	Bandwidth uint64
}

func (p Pace) limit() []string {
	if p.Bandwidth == 0 {
		return nil
	}
	return []string{"-r", fmt.Sprint(p.Bandwidth)}
}

// Write has qemu-img create the volume at target, which is a path or an rbd: address.
func (c Content) Write(ctx context.Context, as *hypervisor.User, target string) error {
	format := domain.FormatName(c.Format)
	if c.From.Address == "" {
		return tool.QEMUImg(ctx, as, nil, "create", "-q", "-f", format, target, fmt.Sprint(int64(c.Size)))
	}
	args := []string{"convert", "-f", domain.FormatName(c.From.Format), "-O", format}
	if info, err := os.Stat(c.From.Address); err == nil && info.Mode()&fs.ModeDevice != 0 {
		args = append(args, "-T", "none") // another host may have written to the device since this one cached it
	}
	args = slices.Concat(args, c.Pace.limit(), []string{c.From.Address, target})
	if err := tool.QEMUImg(ctx, cmp.Or(as, c.From.Reader), c.Pace.Advanced, args...); err != nil {
		return err
	}
	return c.resize(ctx, as, target)
}

func (c Content) resize(ctx context.Context, as *hypervisor.User, target string) error {
	if c.Size == 0 {
		return nil
	}
	return tool.QEMUImg(ctx, as, nil, "resize", "-q", "-f", domain.FormatName(c.Format), target, fmt.Sprint(int64(c.Size)))
}

// create makes a file that no one sees half written, unless it exists.
func (d Directory) create(ctx context.Context, path string, c Content) error {
	if c.From.Image != "" && d.canReflink() {
		shared := filepath.Join(d.Path, imagePrefix+c.From.Image+"."+domain.FormatName(c.Format))
		if _, err := os.Lstat(shared); err != nil {
			from := Origin{Address: c.From.Address, Format: c.From.Format, Whole: true}
			if err := d.create(ctx, shared, Content{Format: c.Format, From: from, Pace: c.Pace}); err != nil {
				return err
			}
		}
		c.From = Origin{Address: shared, Format: c.Format, Whole: true}
	}
	return d.Use(func(as *hypervisor.User) error {
		return publishAs(c.Tag, path, 0o600, func(f *os.File) error { return c.fill(ctx, as, f) })
	})
}

func (c Content) fill(ctx context.Context, as *hypervisor.User, f *os.File) error {
	sameFormat := domain.FormatName(c.Format) == domain.FormatName(c.From.Format)
	switch {
	case c.From.Address == "" && c.Format != diskimage.QCOW2:
		return f.Truncate(int64(c.Size))
	case c.From.Whole && sameFormat && reflink(f, c.From.Address) == nil:
		return c.resize(ctx, as, f.Name())
	default:
		return c.Write(ctx, as, f.Name())
	}
}

// reflink makes a file share the blocks of another, which only some file systems can.
func reflink(f *os.File, from string) error {
	original, err := os.Open(from)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlFileClone(int(f.Fd()), int(original.Fd())), original.Close())
}

// canReflink tries it on the file with the pool's ID.
func (d Directory) canReflink() bool {
	return d.Use(func(*hypervisor.User) error {
		draft, err := os.CreateTemp(d.Path, draftPrefix)
		if err != nil {
			return err
		}
		return errors.Join(reflink(draft, filepath.Join(d.Path, idName)), draft.Close(), remove(draft.Name()))
	}) == nil
}

// ForgetImage implements Pool.
func (d Directory) ForgetImage(_ context.Context, sum string) error {
	return errors.Join(d.removeFile(imagePrefix+sum+".raw"), d.removeFile(imagePrefix+sum+".qcow2"))
}
