package bench

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Shape is the rule that VMs are placed under.
type Shape string

// Every VM belongs to an app.
const (
	Plain Shape = "plain"
	// Spread spreads each app evenly over the zones.
	Spread Shape = "spread"
	// Apart keeps an app's VMs on different hosts.
	Apart Shape = "apart"
)

// Shapes returns every shape.
func Shapes() []Shape { return []Shape{Plain, Spread, Apart} }

const (
	clients   = 32
	appSize   = 100
	appLabel  = "app"
	hostLabel = "kubernetes.io/hostname"
	vmCPUs    = 2
	vmMemory  = "4Gi"
)

func vmName(i int) string  { return fmt.Sprint("vm", i) }
func appName(i int) string { return fmt.Sprint("app", i/appSize) }

// check refuses work that no scheduler could do.
func (s Shape) check(hosts, vms int) error {
	room := hosts * fleet.CPUs / vmCPUs
	if s == Spread && hosts > fleet.Zones {
		room = hosts / fleet.Zones * fleet.Zones * fleet.CPUs / vmCPUs // the smallest zone sets the pace
	}
	switch {
	case !slices.Contains(Shapes(), s):
		return lab.UsageError(fmt.Sprintf("there is no shape %q; use plain, spread or apart", s))
	case hosts < 1 || vms < 1:
		return lab.UsageError("a benchmark needs at least 1 host and 1 VM")
	case vms > room:
		return lab.UsageError(fmt.Sprintf("%d hosts have room for %d VMs, not %d", hosts, room, vms))
	case s == Apart && hosts < min(vms, appSize):
		return lab.UsageError(fmt.Sprintf("to keep an app's %d VMs apart takes as many hosts, not %d", min(vms, appSize), hosts))
	}
	return nil
}

// vm returns a VM by its number.
func (s Shape) vm(i int) *droverv1.VirtualMachine {
	app := map[string]string{appLabel: appName(i)}
	spec := &droverv1.VirtualMachineSpec{
		Vcpus: vmCPUs, Memory: vmMemory,
		Resources: &droverv1.ResourceRequirements{Requests: &droverv1.Resources{Cpu: fmt.Sprint(vmCPUs), Memory: vmMemory}},
	}
	switch s {
	case Spread:
		spec.TopologySpreadConstraints = []*droverv1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: lab.ZoneLabel, LabelSelector: &droverv1.LabelSelector{MatchLabels: app},
			WhenUnsatisfiable: droverv1.WhenUnsatisfiable_WHEN_UNSATISFIABLE_DO_NOT_SCHEDULE,
		}}
	case Apart:
		spec.Affinity = &droverv1.Affinity{PodAntiAffinity: &droverv1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []*droverv1.PodAffinityTerm{
				{TopologyKey: hostLabel, LabelSelector: &droverv1.LabelSelector{MatchLabels: app}},
			},
		}}
	case Plain:
	}
	return &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: vmName(i), Labels: app}, Spec: spec}
}

// verify checks that the VMs are all placed, within their hosts' room and the rule.
func (s Shape) verify(vms []*droverv1.VirtualMachine, hosts, count int) error {
	zones, load := map[string]string{}, map[string]int{}
	for i := range hosts {
		zones[fleet.Name(i)] = fleet.Zone(i)
	}
	type share struct{ app, domain string }
	onHost, inZone := map[share]int{}, map[share]int{}
	for _, vm := range vms {
		name := vm.GetMetadata().GetName()
		app := vm.GetMetadata().GetLabels()[appLabel]
		host := vm.GetStatus().GetHost()
		load[host]++
		onHost[share{app, host}]++
		inZone[share{app, zones[host]}]++
		switch {
		case zones[host] == "":
			return fmt.Errorf("%s has no host: %s", name, vm.GetStatus().GetMessage())
		case load[host]*vmCPUs > fleet.CPUs:
			return fmt.Errorf("%s is on %s, which is full", name, host)
		case s == Apart && onHost[share{app, host}] > 1:
			return fmt.Errorf("%s shares %s with another VM of %s", name, host, app)
		}
	}
	if len(vms) != count {
		return fmt.Errorf("%d VMs were created, and the cluster has %d", count, len(vms))
	}
	for first := 0; s == Spread && first < count; first += appSize {
		var counts []int
		for zone := range min(hosts, fleet.Zones) {
			counts = append(counts, inZone[share{appName(first), fleet.Zone(zone)}])
		}
		if slices.Max(counts)-slices.Min(counts) > 1 {
			return fmt.Errorf("%s is spread over the zones as %v", appName(first), counts)
		}
	}
	return nil
}

// fromClients deals the numbers below count out to the clients, each of which makes one call at a time.
func fromClients(ctx context.Context, count int, call func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for first := range clients {
		group.Go(func() (err error) {
			for i := first; i < count && err == nil; i += clients {
				err = call(ctx, i)
			}
			return err
		})
	}
	return group.Wait()
}
