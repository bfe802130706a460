package query

import (
	"cmp"
	"slices"
	"time"

	"github.com/fvbommel/sortorder"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// mostRows keeps an answer under the 4 MiB that gRPC clients accept by default.
const mostRows = 10_000

// ranked is a row of a list, which is sorted by its key.
type ranked[T any] struct {
	key  float64
	name string
	row  T
}

// busiest returns the rows with the greatest keys. Equal ones go by name.
func busiest[T any](rows []ranked[T], limit uint32) (kept []T, omitted uint32) {
	slices.SortFunc(rows, func(a, b ranked[T]) int {
		if a.key == b.key {
			return sortorder.NaturalCompare(a.name, b.name)
		}
		return cmp.Compare(b.key, a.key)
	})
	for _, r := range rows[:min(len(rows), int(cmp.Or(limit, mostRows)))] {
		kept = append(kept, r.row)
	}
	return kept, uint32(len(rows) - len(kept))
}

// sortKey counts CPU and memory as shares of a whole.
func sortKey(order droverv1.UsageOrder, load *nodev1.GuestLoad, whole quantity.Resources) float64 {
	switch traffic := load.GetTraffic(); order {
	case droverv1.UsageOrder_USAGE_ORDER_NAME:
		return 0
	case droverv1.UsageOrder_USAGE_ORDER_WAIT:
		return float64(load.GetCpuWait())
	case droverv1.UsageOrder_USAGE_ORDER_MEMORY:
		return float64(load.GetMemory()) / float64(max(whole.Memory, 1))
	case droverv1.UsageOrder_USAGE_ORDER_DISK:
		return float64(traffic.GetDiskRead() + traffic.GetDiskWrite())
	case droverv1.UsageOrder_USAGE_ORDER_NETWORK:
		return float64(traffic.GetNetworkIn() + traffic.GetNetworkOut())
	default:
		return float64(load.GetCpu()) / float64(max(whole.CPU, 1))
	}
}

// named returns a test for some names, or for any if there are none. It returns an error if one of them does not exist.
func named(s *state.State, kind droverv1.Kind, names ...string) (func(string) bool, error) {
	for _, name := range names {
		if s.Get(kind, name) == nil {
			return nil, s.NotFound(kind, name)
		}
	}
	sorted := slices.Sorted(slices.Values(names))
	return func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found || len(names) == 0
	}, nil
}

func inMiB[T uint64 | quantity.Bytes](bytes T) string {
	return (quantity.Bytes(quantity.Bytes(bytes).WholeMiB()) * quantity.MiB).String()
}

func rounded(r quantity.Resources) *droverv1.Resources {
	return &droverv1.Resources{Cpu: r.CPU.String(), Memory: inMiB(r.Memory)}
}

// TopVMs lists VMs by the load that has been laid over the state.
func TopVMs(s *state.State, scope tenancy.Scope, request *droverv1.TopVMsRequest) (*droverv1.TopVMsResponse, error) {
	chosen, err := named(s, state.KindVM, request.GetNames()...)
	if err := cmp.Or(scope.CheckNames(s, state.KindVM, request.GetNames()...), err); err != nil {
		return nil, err
	}
	if host := request.GetHost(); host != "" && s.Host(host) == nil {
		return nil, s.NotFound(state.KindHost, host)
	}
	selector, err := object.ParseSelector(state.KindVM, request.GetSelector(), "")
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%v", err)
	}
	var rows []ranked[*droverv1.VirtualMachine]
	for vm := range s.VMs() {
		name, host := vm.GetMetadata().GetName(), vm.GetStatus().GetHost()
		if host == "" && len(request.GetNames()) > 0 && chosen(name) {
			return nil, apierror.New(apierror.WrongPhase, "VM %s is not running, so it uses nothing", name)
		}
		if host != "" && chosen(name) && scope.Sees(s, vm) && selector.Matches(vm) && cmp.Or(request.GetHost(), host) == host {
			key := sortKey(request.GetSortBy(), s.Usage().VM(name).Latest, quantity.Resources{})
			rows = append(rows, ranked[*droverv1.VirtualMachine]{key, name, vm})
		}
	}
	vms, omitted := busiest(rows, request.GetLimit())
	response := &droverv1.TopVMsResponse{Omitted: omitted}
	for _, vm := range vms {
		response.Items = append(response.Items, usageOfVM(s, vm))
	}
	return response, nil
}

func usageOfVM(s *state.State, vm *droverv1.VirtualMachine) *droverv1.VMUsage {
	hardware, load := s.Hardware(vm), s.Usage().VM(vm.GetMetadata().GetName())
	item := &droverv1.VMUsage{
		Name: vm.GetMetadata().GetName(), Host: vm.GetStatus().GetHost(),
		Size: quantity.Resources{CPU: quantity.MilliCPU(hardware.GetVcpus()) * quantity.CPU, Memory: object.Memory(hardware)}.Proto(),
	}
	if latest := load.Latest; latest != nil {
		item.Time, item.MeasuredFor = timestamppb.New(load.Time.Truncate(time.Millisecond)), durationpb.New(load.Span.Round(time.Second))
		item.Cpu, item.CpuWait = quantity.MilliCPU(latest.GetCpu()).String(), quantity.MilliCPU(latest.GetCpuWait()).String()
		item.Memory, item.Traffic, item.Sustained = inMiB(latest.GetMemory()), latest.GetTraffic(), rounded(load.Mean)
	}
	return item
}

// TopHosts lists hosts by the load that has been laid over the state.
func TopHosts(s *state.State, request *droverv1.TopHostsRequest) (*droverv1.TopHostsResponse, error) {
	chosen, err := named(s, state.KindHost, request.GetNames()...)
	if err != nil {
		return nil, err
	}
	matches, err := hostFilter(request.GetSelector())
	if err != nil {
		return nil, err
	}
	limits := usage.LimitsOf(s.RebalanceSpec(nil))
	var rows []ranked[*droverv1.HostUsage]
	for h := range s.Hosts() {
		if chosen(h.Name) && matches(h) {
			total := totalOf(s.Usage().Host(h.Name).Latest)
			key := sortKey(request.GetSortBy(), total, h.Capacity)
			rows = append(rows, ranked[*droverv1.HostUsage]{key, h.Name, usageOfHost(s, h, total, limits)})
		}
	}
	response := new(droverv1.TopHostsResponse)
	response.Items, response.Omitted = busiest(rows, request.GetLimit())
	return response, nil
}

// totalOf returns a host's CPU and memory, with the sums of what only its guests have.
func totalOf(sample *nodev1.LoadSample) *nodev1.GuestLoad {
	total := &nodev1.GuestLoad{Cpu: sample.GetCpu(), Memory: sample.GetMemory(), Traffic: new(droverv1.Traffic)}
	for _, guest := range sample.GetGuests() {
		total.CpuWait += guest.GetCpuWait()
		total.Traffic.DiskRead += guest.GetTraffic().GetDiskRead()
		total.Traffic.DiskWrite += guest.GetTraffic().GetDiskWrite()
		total.Traffic.NetworkIn += guest.GetTraffic().GetNetworkIn()
		total.Traffic.NetworkOut += guest.GetTraffic().GetNetworkOut()
	}
	return total
}

func usageOfHost(s *state.State, h *state.Host, total *nodev1.GuestLoad, limits usage.Limits) *droverv1.HostUsage {
	item := &droverv1.HostUsage{Name: h.Name, Capacity: h.Status().GetCapacity()}
	tally, known := h.EmptyTally(s.Usage())
	for vm := range s.VMsOn(h.Name) {
		item.Vms++
		tally = tally.Plus(s.Usage().VM(vm.GetMetadata().GetName()).Claim)
	}
	if load := s.Usage().Host(h.Name); load.Latest != nil {
		item.Time, item.Pressure = timestamppb.New(load.Time.Truncate(time.Millisecond)), load.Latest.GetPressure()
		item.Cpu, item.CpuWait = quantity.MilliCPU(total.GetCpu()).String(), quantity.MilliCPU(total.GetCpuWait()).String()
		item.Memory, item.Traffic = inMiB(total.GetMemory()), total.GetTraffic()
	}
	if known {
		item.Sustained, item.SustainedPercent, item.Hot = rounded(tally.Resources), uint32(100*tally.Peak()+0.5), tally.Peak() > limits.Hot
	}
	return item
}
