package model

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// MemoryUse implements hypervisor.Hypervisor. A guest uses all of its memory, and one that is busy rewrites it ten times a second.
func (h *Host) MemoryUse(_ context.Context, uuid string, _ time.Duration) (*droverv1.Reading, error) {
	return ask(h, uuid, func(d *domain) (*droverv1.Reading, error) {
		var written uint64
		if d.busy {
			written = d.size
		}
		return &droverv1.Reading{UsedBytes: new(d.size), Written: []*droverv1.Written{
			{Within: durationpb.New(100 * time.Millisecond), Bytes: written}, {Within: durationpb.New(time.Second), Bytes: written},
		}}, nil
	})
}
