package api

import (
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/api/paging"
	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// export is the progress of one call of Export.
type export struct {
	part *droverv1.ExportResponse
	room *paging.Page
	// cpus has the index of each guest CPU that has been sent, by its encoding.
	cpus map[string]uint32
	// hosts has the first host that was sent with each set of CPU and machine types, by their encoding.
	hosts   map[string]string
	encoded []byte
}

func (o *objects) Export(request *droverv1.ExportRequest, out droverv1.ObjectService_ExportServer) error {
	return routeStream(o.router, request, out, func(term *leader.Term, send func(*droverv1.ExportResponse) error) error {
		s, err := term.Read()
		if err != nil {
			return err
		}
		e := &export{
			part:  &droverv1.ExportResponse{Revision: s.Revision(), Catalogs: catalogsOf(s)},
			room:  paging.New(0),
			cpus:  map[string]uint32{},
			hosts: map[string]string{},
		}
		role := gate.CallerOf(out.Context()).Role
		for _, kind := range state.Kinds() {
			unknown := state.KindLevel(kind) > version.Level(request.GetLevel())
			for typed := range s.List(kind, "") {
				if object.Over(typed) || unknown {
					continue
				}
				if err := e.add(roles.Censor(role, s.WithStatedUsage(typed)), send); err != nil {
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
	item := new(droverv1.Exported)
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		typed, err = e.shortenVM(o, item)
	case *droverv1.Host:
		typed, err = e.shortenHost(o, item)
	}
	item.Object = object.Wrap(typed)
	e.part.Objects = append(e.part.Objects, item)
	if err == nil && !e.room.Take(item) {
		err = send(e.part)
		e.part, e.room = new(droverv1.ExportResponse), paging.New(0)
	}
	return err
}

func (e *export) encode(message proto.Message) (err error) {
	e.encoded, err = proto.MarshalOptions{}.MarshalAppend(e.encoded[:0], message)
	return err
}

func (e *export) shortenVM(vm *droverv1.VirtualMachine, item *droverv1.Exported) (object.Typed, error) {
	guest := vm.GetStatus().GetCpu()
	if err := e.encode(guest); err != nil || guest == nil {
		return vm, err
	}
	n, sent := e.cpus[string(e.encoded)]
	if !sent {
		n = uint32(len(e.cpus))
		e.cpus[string(e.encoded)] = n
		e.part.GuestCpus = append(e.part.GuestCpus, guest)
	}
	status := shallowCopy(vm.GetStatus())
	item.GuestCpu, status.Cpu = &n, nil
	return &droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: vm.GetSpec(), Status: status}, nil
}

func (e *export) shortenHost(host *droverv1.Host, item *droverv1.Exported) (object.Typed, error) {
	kind := new(droverv1.HostStatus)
	object.CopyMake(kind, host.GetStatus())
	if err := e.encode(kind); err != nil {
		return host, err
	}
	item.LikeHost = e.hosts[string(e.encoded)]
	if item.GetLikeHost() == "" {
		e.hosts[string(e.encoded)] = host.GetMetadata().GetName()
		return host, nil
	}
	status := shallowCopy(host.GetStatus())
	object.CopyMake(status, nil)
	return &droverv1.Host{Metadata: host.GetMetadata(), Spec: host.GetSpec(), Status: status}, nil
}

// shallowCopy copies a message, but not the messages, lists and maps in its fields.
func shallowCopy[M any, P interface {
	*M
	proto.Message
}](message P) P {
	from := reflect.ValueOf(message).Elem()
	to := reflect.ValueOf(new(M)).Elem()
	for i := range to.NumField() {
		if field := to.Field(i); field.CanSet() { // the others are protobuf's own
			field.Set(from.Field(i))
		}
	}
	copied, _ := to.Addr().Interface().(P)
	return copied
}
