package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// HasSoundBitmap reports whether the head of a volume that no guest has open records its changes in a bitmap. QEMU marks a bitmap
// as in use while it has it in memory, so one that is still marked has missed writes.
func (l *Layers) HasSoundBitmap(ctx context.Context, name string) bool {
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
		output, err := runAs(ctx, as, "qemu-img", "info", "--output=json", "-f", "qcow2", l.Path(l.Head()))
		return cmp.Or(err, json.Unmarshal(output, &info))
	})
	for _, bitmap := range info.Specific.Data.Bitmaps {
		if err == nil && bitmap.Name == name {
			return slices.Equal(bitmap.Flags, []string{"auto"})
		}
	}
	return false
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
		return QEMUImg(ctx, as, nil, "bitmap", how, "-f", "qcow2", l.Path(l.Head()), name)
	})
}
