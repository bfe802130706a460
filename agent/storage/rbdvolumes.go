package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// snapshotPrefix tells Drover's snapshots of an image from any other.
	snapshotPrefix = "drover-"
	// imageSnapshot is the snapshot of an image's copy that volumes are cloned from.
	imageSnapshot  = "@base"
	measuredAtOnce = 8
)

var escapeOption = strings.NewReplacer(":", `\:`, "@", `\@`, "=", `\=`).Replace

// address returns qemu-img's name for an image, or for IMAGE@SNAPSHOT.
func (r RBD) address(name string) string {
	return fmt.Sprintf("rbd:%s:id=%s:conf=%s", r.image(name), escapeOption(r.User), escapeOption(r.Config))
}

// fill makes an image under a name that is free.
func (r RBD) fill(ctx context.Context, name string, c Content) error {
	if c.From.Image == "" {
		return c.Write(ctx, nil, r.address(name))
	}
	shared := imagePrefix + c.From.Image
	if _, err := r.info(ctx, shared); failedWith(err, syscall.ENOENT) {
		// The draft is this volume's own, so two hosts that both lack the image do not disturb each other.
		err = Content{From: c.From, Pace: c.Pace}.Write(ctx, nil, r.address(name))
		if err == nil {
			_, err = r.rbd(ctx, "snap", "create", "--no-progress", r.image(name)+imageSnapshot)
		}
		if err := cmp.Or(err, r.rename(ctx, name, shared), r.purge(ctx, name)); err != nil {
			return err
		}
	}
	// A clone of format 2 needs no protected snapshot, and lets its parent be removed.
	if _, err := r.rbd(ctx, "clone", "--rbd-default-clone-format", "2", r.image(shared)+imageSnapshot, r.image(name)); err != nil {
		return err
	}
	return c.resize(ctx, nil, r.address(name))
}

// rename leaves both images alone if the new name is taken.
func (r RBD) rename(ctx context.Context, from, to string) error {
	if _, err := r.rbd(ctx, "rename", r.image(from), r.image(to)); !failedWith(err, syscall.EEXIST) {
		return err
	}
	return nil
}

// purge removes an image with all of its snapshots. Ceph keeps one that has clones in its trash, until the last of those is removed.
func (r RBD) purge(ctx context.Context, name string) error {
	_, err := r.rbd(ctx, "snap", "purge", "--no-progress", r.image(name))
	if err == nil {
		_, err = r.rbd(ctx, "rm", "--no-progress", "--rbd-move-parent-to-trash-on-remove", "true", r.image(name))
	}
	if failedWith(err, syscall.ENOENT) {
		return nil
	}
	return err
}

// ForgetImage implements Pool.
func (r RBD) ForgetImage(ctx context.Context, sum string) error { return r.purge(ctx, imagePrefix+sum) }

// Retire implements Pool.
func (r RBD) Retire(ctx context.Context, volume string) error {
	_, err := r.rbd(ctx, "rename", r.image(volume), r.image(retiredPrefix+volume))
	return err
}

// Purge implements Pool.
func (r RBD) Purge(ctx context.Context, volume string) error {
	return errors.Join(r.purge(ctx, retiredPrefix+volume), r.purge(ctx, draftPrefix+volume))
}

// Grow implements Pool.
func (r RBD) Grow(ctx context.Context, volume string, _ droverv1.DiskFormat, size uint64) error {
	return Content{Size: quantity.Bytes(size)}.resize(ctx, nil, r.address(volume))
}

// Origin implements Pool.
func (r RBD) Origin(_ context.Context, volume string, _ droverv1.DiskFormat, snapshot string) (Origin, error) {
	if snapshot == "" {
		return Origin{Address: r.address(volume)}, checkName(volume)
	}
	return Origin{Address: r.address(volume + "@" + snapshotPrefix + snapshot)}, checkName(volume)
}

func (r RBD) query(ctx context.Context, into any, args ...string) error {
	output, err := r.rbd(ctx, append(args, "--format", "json")...)
	if err != nil {
		return err
	}
	return json.Unmarshal(output, into)
}

// Snapshots returns the IDs of Drover's snapshots of a volume, and whether it has any other.
func (r RBD) Snapshots(ctx context.Context, volume string) (ids []string, others bool, err error) {
	var listed []struct {
		Name string `json:"name"`
	}
	err = r.query(ctx, &listed, "snap", "ls", r.image(volume))
	for _, snapshot := range listed {
		if id, ours := strings.CutPrefix(snapshot.Name, snapshotPrefix); ours {
			ids = append(ids, id)
		} else {
			others = true
		}
	}
	return ids, others, err
}

func (r RBD) onSnapshot(ctx context.Context, verb, volume, id string) error {
	_, err := r.rbd(ctx, "snap", verb, "--no-progress", r.image(volume)+"@"+snapshotPrefix+id)
	return err
}

// TakeSnapshot works while a guest writes to the volume.
func (r RBD) TakeSnapshot(ctx context.Context, volume, id string) error {
	return r.onSnapshot(ctx, "create", volume, id)
}

// RollBack rewrites a volume that no guest has open. If it is interrupted, it has to be repeated.
func (r RBD) RollBack(ctx context.Context, volume, id string) error {
	return r.onSnapshot(ctx, "rollback", volume, id)
}

// RemoveSnapshot succeeds if the snapshot is gone already.
func (r RBD) RemoveSnapshot(ctx context.Context, volume, id string) error {
	if err := r.onSnapshot(ctx, "rm", volume, id); !failedWith(err, syscall.ENOENT) {
		return err
	}
	return nil
}

// IsOpen reports whether any client of Ceph, on any host, has a volume open for writing.
func (r RBD) IsOpen(ctx context.Context, volume string) (bool, error) {
	var status struct {
		Watchers []json.RawMessage `json:"watchers"`
	}
	err := r.query(ctx, &status, "status", r.image(volume))
	return len(status.Watchers) > 0, err
}

// List implements Pool.
func (r RBD) List(ctx context.Context) (listing Listing, err error) {
	var images []struct {
		Name     string `json:"image"`
		Snapshot string `json:"snapshot"`
		Size     uint64 `json:"size"`
	}
	if err := r.query(ctx, &images, "ls", "--long", "--pool", r.CephPool); err != nil {
		return listing, err
	}
	found := map[string]*droverv1.VolumeInfo{}
	for _, image := range images {
		volume := cmp.Or(found[image.Name], &droverv1.VolumeInfo{Name: image.Name, Format: diskimage.Raw})
		switch {
		case image.Snapshot == "":
			volume.Size = image.Size
		case strings.HasPrefix(image.Snapshot, snapshotPrefix):
			volume.Snapshots++
		default:
			volume.Message = "it has a snapshot that is not Drover's, " + image.Snapshot
		}
		found[image.Name] = volume
	}
	var measuring errgroup.Group
	measuring.SetLimit(measuredAtOnce)
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if volume := found[name]; object.IsPlainName(name) {
			listing.Volumes = append(listing.Volumes, volume)
			measuring.Go(func() error { volume.Used = r.used(ctx, name); return nil })
		}
	}
	_ = measuring.Wait() // none fails
	listing.Capacity, listing.Free = r.space(ctx)
	return listing, nil
}

// used returns the space that an image and its snapshots take, or 0 if it has just gone. It asks about one image at a time, because
// rbd du of Ceph 16 crashes on an empty one, such as that with the pool's ID.
func (r RBD) used(ctx context.Context, name string) (total uint64) {
	var usage struct {
		Images []struct {
			Used uint64 `json:"used_size"`
		} `json:"images"`
	}
	_ = r.query(ctx, &usage, "du", r.image(name))
	for _, image := range usage.Images {
		total += image.Used
	}
	return total
}

// space returns zeros if the user may not ask Ceph's monitors.
func (r RBD) space(ctx context.Context) (capacity, free uint64) {
	var df struct {
		Pools []struct {
			Name  string `json:"name"`
			Stats struct {
				Stored uint64 `json:"stored"`
				Free   uint64 `json:"max_avail"`
			} `json:"stats"`
		} `json:"pools"`
	}
	output, err := tool.Run(ctx, "ceph", "--conf", r.Config, "--id", r.User, "df", "--format", "json")
	if err != nil || json.Unmarshal(output, &df) != nil {
		return 0, 0
	}
	for _, pool := range df.Pools {
		if pool.Name == r.CephPool {
			return pool.Stats.Stored + pool.Stats.Free, pool.Stats.Free
		}
	}
	return 0, 0
}
