package scheduler_test

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// -rapid.seed tries other cases.
func init() { _ = flag.Set("rapid.seed", "1") }

// expand makes a choice at each "(a|b)" of a template, innermost first.
func expand(t *rapid.T, template string) string {
	for strings.Contains(template, "(") {
		start := strings.LastIndex(template, "(")
		end := start + strings.Index(template[start:], ")")
		template = template[:start] + rapid.SampledFrom(strings.Split(template[start+1:end], "|")).Draw(t, "choice") + template[end+1:]
	}
	return template
}

const (
	anyHost = `{apiVersion: drover/v1, kind: Host,
		metadata: {name: h(1|2|3|4|5), labels: {(|zone: a,|zone: a,|zone: b,) (|size: "(1|2|big)")}},
		spec: {unschedulable: (false|false|false|true), taints: [(||{key: t, effect: (NoSchedule|PreferNoSchedule)})]},
		status: {allocatable: {memory: (4|16)Gi}}}`

	selector = `labelSelector: (` +
		`{matchLabels: {app: (x|y)}}|{matchExpressions: [{key: (app|tier), operator: (In|NotIn), values: [x(|, y)]}]}` +
		`|{matchExpressions: [{key: tier, operator: (Exists|DoesNotExist)}]}` +
		`), matchLabelKeys: [(||tier)]`
	term   = `{topologyKey: (zone|kubernetes.io/hostname), ` + selector + `}`
	policy = `maxSkew: (1|2), minDomains: (1|1|3), nodeAffinityPolicy: (Honor|Ignore), nodeTaintsPolicy: (Honor|Ignore), ` + selector

	anyVM = `{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: vm(1|2|3|4|5|6|7), labels: {app: (x|y), (|tier: (x|y))}},
		spec: {vcpus: 1, memory: 1Gi, resources: {requests: {memory: (1|2)Gi}}, nodeSelector: {(|||zone: a)},
		tolerations: [(|{key: t, operator: Exists})],
		affinity: {
			(|||nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {
				nodeSelectorTerms: [{matchExpressions: [{key: size, operator: (Gt|Lt|NotIn), values: ["(1|2)"]}]}]}},)
			podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [(|||` + term + `(|, ` + term + `))],
				preferredDuringSchedulingIgnoredDuringExecution: [(||{weight: 7, podAffinityTerm: ` + term + `})]},
			podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [(||` + term + `)]}},
		topologySpreadConstraints: [(||{topologyKey: zone, ` + policy + `},) (||{topologyKey: kubernetes.io/hostname, ` + policy + `})]}}`
)

// history writes to a state, and has one fleet follow it throughout.
type history struct {
	*rapid.T
	state *state.State
	fleet *scheduler.Fleet
}

func (h *history) draw(template string) object.Typed {
	documents, err := manifest.Read("generated", []byte(strings.ReplaceAll(expand(h.T, template), "\t", " ")))
	if err != nil {
		h.Fatal(err)
	}
	return documents[0].Object
}

// write stores objects and removes others, unless a host has no room for that.
func (h *history) write(stored []object.Typed, removed ...object.Typed) {
	command := new(storev1.Command)
	for i, typed := range slices.Concat(stored, removed) {
		w := &storev1.Write{Kind: object.KindOf(typed), Name: typed.GetMetadata().GetName()}
		if before := h.state.Get(w.GetKind(), w.GetName()); before != nil {
			w.Version = before.GetMetadata().GetResourceVersion()
		}
		command.Writes = append(command.Writes, w)
		if i < len(stored) {
			w.Object = object.Wrap(typed)
		}
	}
	h.state = h.state.Clone()
	changes, _ := h.state.Apply(command, nil)
	h.fleet.Follow(h.state, changes...)
}

func (h *history) someHost() string {
	return rapid.SampledFrom(slices.Collect(h.state.Hosts())).Draw(h.T, "host").Name
}

func (h *history) someVM() *droverv1.VirtualMachine {
	return proto.CloneOf(rapid.SampledFrom(slices.Collect(h.state.VMs())).Draw(h.T, "vm"))
}

// putVM keeps the status of a VM that is there. Rules are not checked, as labels may change under them.
func (h *history) putVM() {
	vm, _ := h.draw(anyVM).(*droverv1.VirtualMachine)
	if before := h.state.VM(vm.GetMetadata().GetName()); before.GetStatus() != nil {
		vm.Status, vm.Spec.Resources = before.GetStatus(), before.GetSpec().GetResources()
	}
	h.write([]object.Typed{vm})
}

// step takes a VM one step round: onto a host, into a migration, over the switch-over, and out of it.
func (h *history) step() {
	vm := h.someVM()
	m, status := proto.CloneOf(h.state.Migration(vm.GetMetadata().GetName())), vm.GetStatus()
	switch target := h.someHost(); {
	case status == nil:
		vm.Status = &droverv1.VirtualMachineStatus{Host: target, Reserved: state.Requests(vm.GetSpec()).Proto()}
		h.write([]object.Typed{vm})
	case m == nil && target == status.GetHost():
		vm.Status = nil
		h.write([]object.Typed{vm})
	case m == nil:
		h.write([]object.Typed{&droverv1.Migration{
			Metadata: &droverv1.ObjectMeta{Name: vm.GetMetadata().GetName()},
			Spec:     &droverv1.MigrationSpec{Vm: vm.GetMetadata().GetName()},
			Status: &droverv1.MigrationStatus{
				Source: status.GetHost(), Target: target, SourceOpen: true, TargetOpen: true, Reserved: status.GetReserved(),
			},
		}})
	case m.GetStatus().GetVerdict() == 0 && rapid.Bool().Draw(h.T, "succeeds"):
		m.Status.Verdict, status.Host = droverv1.Verdict_VERDICT_MOVED, m.GetStatus().GetTarget()
		h.write([]object.Typed{vm, m})
	default:
		h.write(nil, m)
	}
}

// removeHost takes a host away, unless it is the last or has a VM.
func (h *history) removeHost() {
	name := h.someHost()
	if h.state.HostCount() > 1 && len(slices.Collect(h.state.VMsOn(name)))+len(slices.Collect(h.state.MigrationsOn(name))) == 0 {
		h.write(nil, h.state.Host(name).Object)
	}
}

// putAggregate changes the CPU that some hosts give by default.
func (h *history) putAggregate() {
	h.write([]object.Typed{h.draw(`{apiVersion: drover/v1, kind: HostAggregate, metadata: {name: a},
		spec: {hosts: [h(1|2|3), h(4|5)], (|defaultCPUMode: baseline)}}`)})
}

func (h *history) compare() {
	fresh := scheduler.Of(h.state)
	for vm := range h.state.VMs() {
		got, want := h.fleet.Explain(vm), feasibleByReference(h.state, vm)
		if !slices.Equal(slices.Sorted(slices.Values(got.GetFeasible())), want) {
			h.Fatalf("%v\nthe reference allows %v, and the fleet says %v", vm, want, got)
		}
		if again := fresh.Explain(vm); !proto.Equal(got, again) {
			h.Fatalf("%v\nthe fleet that followed says %v, and a new one %v", vm, got, again)
		}
		if hosts := len(slices.Collect(h.state.Hosts())); len(want)+len(got.GetRejected()) != hosts {
			h.Fatalf("not each of the %d hosts is feasible or rejected: %v", hosts, got)
		}
		if best := h.fleet.Target(vm); best != append(got.GetFeasible(), "")[0] {
			h.Fatalf("it chooses %q, and explains %v", best, got)
		}
	}
}

func TestTheIndexedSchedulerAgreesWithTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{T: t, state: state.New(), fleet: scheduler.Of(state.New())}
		putHost := func() { h.write([]object.Typed{h.draw(anyHost)}) }
		for range 4 {
			putHost()
			h.putVM()
		}
		for range 30 {
			rapid.SampledFrom([]func(){h.step, h.step, h.step, h.putVM, putHost, h.removeHost, h.putAggregate}).Draw(t, "change")()
			h.compare()
		}
	})
}
