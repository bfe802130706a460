package storage

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Merge is the next step in shortening a volume's tree: the data of Top is written into Base, which then takes its place.
//
// Nothing but Top is based on Base, and Base is no snapshot. So Top reads the same however much has been written, and a merge
// can be given up at any point.
type Merge struct{ Top, Base string }

// children maps each file that the head or a snapshot needs to those among them that are based on it.
func (l *Layers) children() (map[string][]string, error) {
	children := map[string][]string{}
	for _, file := range l.pinned() {
		chain, err := l.Chain(file)
		if err != nil {
			return nil, err
		}
		for i, name := range chain {
			above := children[name]
			if i > 0 && !slices.Contains(above, chain[i-1]) {
				above = append(above, chain[i-1])
			}
			children[name] = above
		}
	}
	return children, nil
}

// Prune removes the layers that neither the head nor a snapshot needs. The first file stays, as it gives the volume its name.
func (l *Layers) Prune() error {
	needed, err := l.children()
	if err != nil {
		return err
	}
	files, err := l.Files()
	for _, file := range files {
		if _, isNeeded := needed[file]; !isNeeded && file != l.volume {
			err = errors.Join(err, l.dir.removeFile(file))
		}
	}
	return err
}

// NextMerge returns a merge that would change no snapshot, and reports false if there is none.
func (l *Layers) NextMerge() (_ Merge, found bool, err error) {
	children, err := l.children()
	for _, file := range slices.Sorted(maps.Keys(children)) {
		if len(children[file]) == 1 && !slices.Contains(l.pinned(), file) {
			return Merge{Top: children[file][0], Base: file}, true, nil
		}
	}
	return Merge{}, false, err
}

// Growth returns the most by which a merge can make its base grow.
func (l *Layers) Growth(m Merge) quantity.Bytes {
	_, top, _ := Measure(l.Path(m.Top)) // a file that cannot be measured fails the merge itself
	_, base, _ := Measure(l.Path(m.Base))
	size, _ := l.dir.diskSize(l.Path(m.Top), diskimage.QCOW2)
	return quantity.Bytes(min(top, size-min(base, size)))
}

// Commit carries out a merge of files that no guest has open.
func (l *Layers) Commit(ctx context.Context, m Merge, pace Pace) error {
	if err := l.forgetBitmapsOf(ctx, m); err != nil {
		return l.dir.wrap(err)
	}
	args := slices.Concat([]string{"commit", "-d", "-t", "writeback", "-f", "qcow2"}, pace.limit(), []string{l.Path(m.Top)})
	return l.dir.wrap(l.dir.Use(func(as *hypervisor.User) error {
		return cmp.Or(tool.QEMUImg(ctx, as, pace.Advanced, args...), Sync(l.Path(m.Base)))
	}))
}

// Merged puts the base of a finished merge in the place of its top. first is the format of the volume's first file.
// Prune then removes the top.
func (l *Layers) Merged(ctx context.Context, m Merge, first droverv1.DiskFormat) error {
	children, err := l.children()
	if err != nil {
		return err
	}
	replace := func(index *storev1.Layers) {
		if index.GetHead() == m.Top {
			index.Head = m.Base
		}
		for id, file := range index.GetSnapshots() {
			if file == m.Top {
				index.Snapshots[id] = m.Base
			}
		}
	}
	err = l.change(replace, m.Top)
	if errors.Is(err, syscall.ENOSPC) && l.Head() == m.Top {
		// The guest is about to write to the base, so the index must not go on naming the old head. Removing that makes room.
		err = cmp.Or(l.dir.removeFile(m.Top), l.change(replace, m.Top))
	}
	// QEMU has already rewritten the header of a child that a guest has open, so those that are left are closed.
	for _, child := range children[m.Top] {
		if err != nil {
			break
		}
		err = l.dir.Use(func(as *hypervisor.User) error {
			format := domain.FormatName(l.Format(m.Base, first))
			return tool.QEMUImg(ctx, as, nil, "rebase", "-u", "-f", "qcow2", "-b", m.Base, "-F", format, l.Path(child))
		})
	}
	return err
}

// CopyTo copies the volume's files to another pool, byte for byte, and then its index. It leaves out the head if skipHead is set.
// how returns the tag and the pace for each file.
func (l *Layers) CopyTo(ctx context.Context, to Directory, skipHead bool, how func(file string) Content) error {
	files, err := l.Files()
	if err != nil {
		return err
	}
	for _, file := range files {
		if skipHead && file == l.Head() {
			continue
		}
		content := how(file)
		content.From = Origin{Address: l.Path(file), Reader: l.dir.Reader(l.Path(file)), Whole: true}
		if err := to.create(ctx, filepath.Join(to.Path, file), content); err != nil {
			return to.wrap(err)
		}
	}
	return (&Layers{to, l.volume, l.index}).save()
}
