package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// fullHosts is the size of the fleet that is filled up. The suite's own number of hosts is for the test of host changes.
	fullHosts = 60
	// manyRules is nearly as many as a VM may have.
	manyRules = 510
	// shapes is how many kinds of VM are placed while hosts change.
	shapes = 20

	writeInterval = 20 * time.Millisecond
	writeGoal     = 50
)

// measureBusy times writes that have nothing to do with the hard work that the leader is given meanwhile.
func measureBusy(ctx context.Context, r *run) error {
	small := min(r.Hosts, fullHosts)
	for _, scenario := range []struct {
		hosts int
		play  func(context.Context, *rig, int) error
	}{{small, busyDraining}, {small, busyDrainingAfterRules}, {small, busyWithPending}, {r.Hosts, busyWithHostChanges}} {
		err := r.withLab(ctx, lab.Options{Simulated: scenario.hosts, Coordinators: 1}, func(g *rig) error {
			return scenario.play(ctx, g, scenario.hosts)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sizedVM returns a VM with a number of CPUs, and memory to match.
func sizedVM(i int, cpus uint32) *droverv1.VirtualMachine {
	vm := Plain.vm(i)
	memory := fmt.Sprint(2*cpus+uint32(i%3), "Gi")
	vm.Spec.Vcpus, vm.Spec.Memory = cpus, memory
	vm.Spec.Resources.Requests = &droverv1.Resources{Cpu: fmt.Sprint(cpus), Memory: memory}
	return vm
}

// fillUp reserves seven eighths of the hosts' CPUs, with VMs of five sizes.
func (g *rig) fillUp(ctx context.Context, hosts int) error {
	const sizes, meanSize = 5, 3
	g.created = hosts * fleet.CPUs * 7 / 8 / meanSize
	err := fromClients(ctx, g.created, func(ctx context.Context, i int) error { return g.apply(ctx, sizedVM(i, uint32(1+i%sizes))) })
	return errors.Join(err, g.awaitRunning(ctx))
}

func busyDraining(ctx context.Context, g *rig, hosts int) error {
	if err := g.fillUp(ctx, hosts); err != nil {
		return err
	}
	return g.timeWrites(ctx, "drain", "a write while half of the full hosts are drained", g.drainHalf(hosts))
}

func busyDrainingAfterRules(ctx context.Context, g *rig, hosts int) error {
	if err := g.fillUp(ctx, hosts); err != nil {
		return err
	}
	vm, rules := Plain.vm(g.created), new(droverv1.PodAffinity)
	for i := range manyRules / 2 { // a term and its requirement count as two
		rules.RequiredDuringSchedulingIgnoredDuringExecution = append(rules.RequiredDuringSchedulingIgnoredDuringExecution,
			&droverv1.PodAffinityTerm{
				TopologyKey: hostLabel,
				LabelSelector: &droverv1.LabelSelector{MatchExpressions: []*droverv1.Requirement{
					{Key: fmt.Sprint("key", i), Operator: droverv1.Operator_OPERATOR_EXISTS},
				}},
			})
	}
	vm.Spec.Affinity = &droverv1.Affinity{PodAntiAffinity: rules}
	if err := g.apply(ctx, vm); err != nil {
		return err
	}
	if err := errors.Join(g.awaitRunning(ctx), g.drover(ctx, "explain", "vm", vmName(g.created))); err != nil {
		return err
	}
	return g.timeWrites(ctx, "rules", fmt.Sprintf("the same, with a VM that has %d rules", manyRules), g.drainHalf(hosts))
}

// drainHalf drains hosts that the others have too little room for. No stop is allowed, so the drains migrate what fits
// and then stay blocked.
func (g *rig) drainHalf(hosts int) func(context.Context) error {
	return func(ctx context.Context) error {
		request := new(droverv1.DrainRequest)
		for i := hosts / 2; i < hosts; i++ {
			request.Hosts = append(request.Hosts, fleet.Name(i))
		}
		_, err := g.client.Maintenance.Drain(ctx, request)
		return err
	}
}

func busyWithPending(ctx context.Context, g *rig, hosts int) error {
	if err := g.fillUp(ctx, hosts); err != nil {
		return err
	}
	first := g.created
	err := fromClients(ctx, g.VMs, func(ctx context.Context, i int) error {
		return g.apply(ctx, sizedVM(first+i, uint32(fleet.CPUs-i%shapes)))
	})
	if err != nil {
		return err
	}
	if pending, err := lab.First(ctx, g.client, droverv1.Kind_KIND_VIRTUAL_MACHINE, "status.phase=Pending"); pending == "" {
		return errors.Join(errors.New("no VM is pending"), err)
	}
	idle := func(context.Context) error { return nil }
	if err := g.timeWrites(ctx, "pending", fmt.Sprintf("a write while %d VMs are pending", g.VMs), idle); err != nil {
		return err
	}
	return g.timeWrites(ctx, "delete", "while they are deleted", func(ctx context.Context) error {
		took, err := timed(func() error {
			return fromClients(ctx, g.VMs, func(ctx context.Context, i int) error {
				_, err := g.client.Objects.Delete(ctx, &droverv1.DeleteRequest{Kind: droverv1.Kind_KIND_VIRTUAL_MACHINE, Name: vmName(first + i)})
				return err
			})
		})
		g.add("deleteSeconds", "deleting them all", took.Seconds(), seconds)
		return err
	})
}

// busyWithHostChanges relabels a host before each placement, so the scheduler can never use its verdicts unchanged.
func busyWithHostChanges(ctx context.Context, g *rig, hosts int) error {
	place := func(ctx context.Context) error {
		vm := Plain.vm(g.created)
		vm.Spec.Tolerations = []*droverv1.Toleration{{Key: fmt.Sprint("shape", g.created%shapes)}}
		g.created++
		return g.apply(ctx, vm)
	}
	for range shapes {
		if err := place(ctx); err != nil {
			return err
		}
	}
	return g.timeWrites(ctx,
		"hostChanges", fmt.Sprintf("a write while %d hosts change and VMs are placed", hosts), func(ctx context.Context) error {
			for end := time.Now().Add(g.Duration); time.Now().Before(end) && g.created < hosts*fleet.CPUs/vmCPUs; {
				if err := errors.Join(g.relabel(ctx, g.created%hosts, g.created), place(ctx), sleep(ctx, writeInterval)); err != nil {
					return err
				}
			}
			return nil
		})
}

func (g *rig) relabel(ctx context.Context, host, value int) error {
	request := &droverv1.LabelRequest{Hosts: []string{fleet.Name(host)}, Set: map[string]string{"note": fmt.Sprint(value)}}
	_, err := g.client.Hosts.Label(ctx, request)
	return err
}

// timeWrites makes one write after another, for the suite's duration and until some work is done. It reports their 99th
// percentile. The writes take turns: a label on a host, a new size for a flavor, and a VM that is stopped.
func (g *rig) timeWrites(ctx context.Context, key, label string, work func(context.Context) error) (err error) {
	writes := []func(int) error{
		func(i int) error { return g.relabel(ctx, 0, i) },
		func(i int) error {
			spec := &droverv1.FlavorSpec{Vcpus: 1, Memory: fmt.Sprint(100+i, "Mi")}
			return g.apply(ctx, &droverv1.Flavor{Metadata: &droverv1.ObjectMeta{Name: "unused"}, Spec: spec})
		},
		func(i int) error {
			spec := &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "1Gi", PowerState: droverv1.PowerState_POWER_STATE_STOPPED}
			return g.apply(ctx, &droverv1.VirtualMachine{
				Metadata: &droverv1.ObjectMeta{Name: fmt.Sprint("stopped-", strings.ToLower(key), i)}, Spec: spec,
			})
		},
	}
	finishProfile := g.profile(ctx, g.first(), int(g.Duration.Seconds())) // that of the last scenario is kept
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	var waits []time.Duration
	for end := time.Now().Add(g.Duration); err == nil && (time.Now().Before(end) || len(done) == 0); {
		var wait time.Duration
		wait, err = timed(func() error { return writes[len(waits)%len(writes)](len(waits)) })
		waits = append(waits, wait)
		err = errors.Join(err, sleep(ctx, writeInterval))
	}
	if err := errors.Join(err, <-done, finishProfile()); err != nil {
		return err
	}
	slices.Sort(waits)
	g.add(key+"Milliseconds", label+", 99th percentile", inMilliseconds(waits[len(waits)*99/100]), milliseconds).atMost(writeGoal)
	return nil
}
