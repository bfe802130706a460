package client

import (
	"context"
	"errors"
	"maps"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Export is a whole cluster at one revision. droverv1.ExportResponse says what it leaves out.
type Export struct {
	Revision uint64
	// Objects with equal CPUs share one CPU message, so callers must not change it.
	Objects  []object.Typed
	Catalogs map[string]*droverv1.CPUCatalog
}

// Export returns the cluster as it is now.
func (c *Client) Export(ctx context.Context) (export Export, _ error) {
	var cpus []*droverv1.CPU
	hosts := map[string]*droverv1.HostStatus{}
	for part, err := range resume(ctx, c,
		func(ctx context.Context) (grpc.ServerStreamingClient[droverv1.ExportResponse], error) {
			return c.Objects.Export(ctx, &droverv1.ExportRequest{Level: uint32(version.CurrentLevel())})
		},
		func(*droverv1.ExportResponse) {},
	) {
		if err != nil {
			return Export{}, err
		}
		if part.GetRevision() != 0 { // after an outage, it begins again
			export, cpus = Export{Revision: part.GetRevision(), Catalogs: map[string]*droverv1.CPUCatalog{}}, nil
		}
		maps.Copy(export.Catalogs, part.GetCatalogs())
		cpus = append(cpus, part.GetGuestCpus()...)
		for _, item := range part.GetObjects() {
			if item.GuestCpu != nil {
				status := item.GetObject().GetVirtualMachine().GetStatus()
				if status == nil || int(item.GetGuestCpu()) >= len(cpus) {
					return Export{}, errors.New("the coordinator's export refers to a CPU that it has not sent")
				}
				status.Cpu = cpus[item.GetGuestCpu()]
			}
			if host := item.GetObject().GetHost(); item.GetLikeHost() != "" {
				object.CopyMake(host.GetStatus(), hosts[item.GetLikeHost()])
			} else if host != nil {
				hosts[host.GetMetadata().GetName()] = host.GetStatus()
			}
			if typed := object.Unwrap(item.GetObject()); typed != nil {
				export.Objects = append(export.Objects, typed)
			}
		}
	}
	return export, nil
}
