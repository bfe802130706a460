package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage/tool"
)

// bitmaps returns the flags of each bitmap in a qcow2 file that no guest writes to.
func (l *Layers) bitmaps(ctx context.Context, file string) (map[string][]string, error) {
	var info struct {
		Specific struct {
			Data struct {
				Bitmaps []struct {
					Name  string   `json:"name"`
					Flags []string `json:"flags"`
				} `json:"bitmaps"`
			} `json:"data"`
		} `json:"format-specific"`
	}
	err := l.dir.Use(func(as *hypervisor.User) error {
		output, err := tool.RunAs(ctx, as, "qemu-img", "info", "--output=json", "-f", "qcow2", l.Path(file))
		return cmp.Or(err, json.Unmarshal(output, &info))
	})
	flags := map[string][]string{}
	for _, bitmap := range info.Specific.Data.Bitmaps {
		flags[bitmap.Name] = bitmap.Flags
	}
	return flags, err
}

// HasSoundBitmap reports whether the head of a volume that no guest has open records its changes in a bitmap. QEMU marks a bitmap
// as in use while it has it in memory, so one that is still marked has missed writes.
func (l *Layers) HasSoundBitmap(ctx context.Context, name string) bool {
	flags, err := l.bitmaps(ctx, l.Head())
	return err == nil && slices.Equal(flags[name], []string{"auto"})
}

// forgetBitmapsOf removes from the head each bitmap of which a merge by qemu-img would drop a part. Each layer has the changes that
// were written to it, and libvirt would take what is left for all of them. A base that has the bitmap records the merge in it.
func (l *Layers) forgetBitmapsOf(ctx context.Context, m Merge) error {
	chain, err := l.Chain(l.Head())
	if err != nil || slices.Index(chain, m.Top) < 1 {
		return err
	}
	top, errTop := l.bitmaps(ctx, m.Top)
	head, errHead := l.bitmaps(ctx, l.Head())
	var base map[string][]string
	if _, format, _ := l.parent(m.Top); format == "qcow2" { // Chain has read it
		base, err = l.bitmaps(ctx, m.Base)
	}
	err = cmp.Or(err, errTop, errHead)
	for name := range top {
		if _, inHead := head[name]; err == nil && inHead && !slices.Equal(base[name], []string{"auto"}) {
			err = l.RemoveBitmap(ctx, name)
		}
	}
	return err
}

// AddBitmap has the head of a volume that no guest has open record its changes from now on.
func (l *Layers) AddBitmap(ctx context.Context, name string) error {
	return l.editBitmap(ctx, "--add", name)
}

// RemoveBitmap undoes AddBitmap.
func (l *Layers) RemoveBitmap(ctx context.Context, name string) error {
	return l.editBitmap(ctx, "--remove", name)
}

func (l *Layers) editBitmap(ctx context.Context, how, name string) error {
	return l.dir.Use(func(as *hypervisor.User) error {
		return tool.QEMUImg(ctx, as, nil, "bitmap", how, "-f", "qcow2", l.Path(l.Head()), name)
	})
}
