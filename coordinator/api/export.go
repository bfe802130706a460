package api

import (
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// export is a stream under way.
type export struct {
	part *droverv1.ExportResponse
	room *page
	// cpus numbers those that have been sent, by their encoding.
	cpus    map[string]uint32
	encoded []byte
}

func (o *objects) Export(request *droverv1.ExportRequest, out droverv1.ObjectService_ExportServer) error {
	return routeStream(o.router, request, out, func(term *leader.Term, send func(*droverv1.ExportResponse) error) error {
		s, err := term.Read()
		if err != nil {
			return err
		}
		e := &export{part: &droverv1.ExportResponse{Revision: s.Revision(), Catalogs: catalogsOf(s)}, room: newPage(0), cpus: map[string]uint32{}}
		role := callerOf(out.Context()).Role
		for _, kind := range state.Kinds() {
			for typed := range s.List(kind, "") {
				if object.Over(typed) {
					continue
				}
				if err := e.add(censor(role, typed), send); err != nil {
					return err
				}
			}
		}
		return send(e.part)
	})
}

func catalogsOf(s *state.State) map[string]*droverv1.CPUCatalog {
	catalogs := map[string]*droverv1.CPUCatalog{}
	for h := range s.Hosts() {
		if id := h.Status().GetCpuCatalog(); h.CPU.Catalog != nil && catalogs[id] == nil {
			catalogs[id] = h.CPU.Catalog.Proto()
		}
	}
	return catalogs
}

func (e *export) add(typed object.Typed, send func(*droverv1.ExportResponse) error) (err error) {
	for !e.room.take(typed) {
		if err := send(e.part); err != nil {
			return err
		}
		e.part, e.room = new(droverv1.ExportResponse), newPage(0)
	}
	item := new(droverv1.Exported)
	if vm, _ := typed.(*droverv1.VirtualMachine); vm.GetStatus().GetCpu() != nil {
		if e.encoded, err = (proto.MarshalOptions{}).MarshalAppend(e.encoded[:0], vm.GetStatus().GetCpu()); err != nil {
			return err
		}
		n, sent := e.cpus[string(e.encoded)]
		if !sent {
			n = uint32(len(e.cpus))
			e.cpus[string(e.encoded)], e.part.GuestCpus = n, append(e.part.GuestCpus, vm.GetStatus().GetCpu())
		}
		item.GuestCpu, typed = &n, withoutCPU(vm)
	}
	item.Object, e.part.Objects = object.Wrap(typed), append(e.part.Objects, item)
	return nil
}

// withoutCPU shares all else with the VM.
func withoutCPU(vm *droverv1.VirtualMachine) *droverv1.VirtualMachine {
	status := new(droverv1.VirtualMachineStatus)
	for field, value := range vm.GetStatus().ProtoReflect().Range {
		status.ProtoReflect().Set(field, value)
	}
	status.Cpu = nil
	return &droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: vm.GetSpec(), Status: status}
}
