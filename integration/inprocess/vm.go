package inprocess

import (
	"context"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const diskSize = uint64(quantity.MiB)

// VM is a name, by which a test asks both the cluster and the hosts' libvirt. A name must not be used for a second VM.
type VM struct {
	Name    string
	cluster *Cluster
}

// Trait changes the spec of a VM, which by default has one disk in the shared pool.
type Trait func(*droverv1.VirtualMachineSpec)

// HighlyAvailable is a Trait.
func HighlyAvailable(spec *droverv1.VirtualMachineSpec) { spec.HighlyAvailable = new(true) }

// LocalDisk is a Trait.
func LocalDisk(spec *droverv1.VirtualMachineSpec) { spec.Disks[0].Pool = LocalPool }

// VM returns the VM with a name, which need not exist.
func (c *Cluster) VM(name string) *VM { return &VM{name, c} }

// Boot creates a VM, and waits until it runs.
func (c *Cluster) Boot(name string, traits ...Trait) *VM {
	c.Helper()
	vm := c.VM(name)
	c.Check(vm.Create(c.Context(), traits...))
	vm.AwaitRunning()
	return vm
}

func (v *VM) String() string { return v.Name }

// Create applies the VM.
func (v *VM) Create(ctx context.Context, traits ...Trait) error {
	disk := &droverv1.Disk{Pool: SharedPool, Volume: v.Name, Size: quantity.Bytes(diskSize).String()}
	spec := &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "512Mi", Disks: []*droverv1.Disk{disk}}
	for _, trait := range traits {
		trait(spec)
	}
	vm := &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: v.Name}, Spec: spec}
	_, err := v.cluster.Admin.Objects.Apply(ctx, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(vm)}})
	return err
}

// SetLoad has the guest want some CPUs from now on.
func (v *VM) SetLoad(cpus float64) { v.cluster.fleet.SetLoad(v.Stored().GetMetadata().GetUid(), cpus) }

// The calls below tell the safety rules what the user has asked for, so a test uses them in place of Admin.

// Stop asks for the guest to be shut down.
func (v *VM) Stop(ctx context.Context) error {
	v.ask("stop", (*guest).askToStop)
	_, err := v.cluster.Admin.VMs.Stop(ctx, &droverv1.StopRequest{Vm: v.Name})
	if err == nil {
		v.cluster.safety.update(v.Name, func(g *guest) { g.stopsDone++ })
	}
	return err
}

// Start asks for a stopped VM to be booted.
func (v *VM) Start(ctx context.Context) error {
	var stopsBefore int
	v.ask("start", func(g *guest) { stopsBefore = g.stopsDone })
	response, err := v.cluster.Admin.VMs.Start(ctx, &droverv1.StartRequest{Vm: v.Name})
	// In any other phase, an earlier boot may still be on its way to being stopped.
	if response.GetVm().GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING {
		v.cluster.safety.update(v.Name, func(g *guest) { g.wantedAgain = g.stopsAsked == stopsBefore })
	}
	return err
}

// Delete asks for the VM to be deleted. Its disk is kept.
func (v *VM) Delete(ctx context.Context) error {
	v.ask("delete", (*guest).askToStop)
	_, err := v.cluster.Admin.Objects.Delete(ctx, &droverv1.DeleteRequest{Kind: droverv1.Kind_KIND_VIRTUAL_MACHINE, Name: v.Name})
	return err
}

// Pause returns once the guest is paused.
func (v *VM) Pause(ctx context.Context) error {
	v.ask("pause", func(*guest) {})
	_, err := v.cluster.Admin.VMs.Pause(ctx, &droverv1.PauseRequest{Vm: v.Name})
	return err
}

// Resume returns once the guest runs again.
func (v *VM) Resume(ctx context.Context) error {
	v.ask("resume", func(g *guest) { g.resumes++ })
	_, err := v.cluster.Admin.VMs.Resume(ctx, &droverv1.ResumeRequest{Vm: v.Name})
	if refused(err) {
		v.cluster.safety.update(v.Name, func(g *guest) { g.resumes-- })
	}
	return err
}

// Reboot returns once the guest has been told to.
func (v *VM) Reboot(ctx context.Context) error {
	v.ask("reboot", func(g *guest) { g.reboots++ })
	_, err := v.cluster.Admin.VMs.Reboot(ctx, &droverv1.RebootRequest{Vm: v.Name})
	if refused(err) {
		v.cluster.safety.update(v.Name, func(g *guest) { g.reboots-- })
	}
	return err
}

// refused reports whether a call was turned away before any operation was stored for it.
func refused(err error) bool {
	_, hasResult := apierror.Detail[*droverv1.OperationResult](err)
	return apierror.Reason(err) == apierror.WrongPhase && !hasResult
}

func (v *VM) ask(what string, note func(*guest)) {
	v.cluster.Tell("a user asks to %s %s", what, v)
	v.cluster.safety.update(v.Name, note)
}

// Stored returns what the cluster has on record.
func (v *VM) Stored() *droverv1.VirtualMachine {
	v.cluster.Helper()
	stored, err := client.Get[*droverv1.VirtualMachine](v.cluster.Context(), v.cluster.Admin, v.Name)
	v.cluster.Check(err)
	return stored
}

// AwaitPhase waits until the cluster says that the VM is in a phase.
func (v *VM) AwaitPhase(phase droverv1.VirtualMachinePhase) {
	v.cluster.Helper()
	v.cluster.Await(fmt.Sprintf("%s is %s", v, spelling.Of(phase)), func() bool { return v.Stored().GetStatus().GetPhase() == phase })
}

// AwaitCondition waits until the cluster shows a condition of the VM.
func (v *VM) AwaitCondition(condition droverv1.ConditionType) {
	v.cluster.Helper()
	what := fmt.Sprintf("%s has the condition %s", v, spelling.Of(condition))
	v.cluster.Await(what, func() bool { return object.Condition(v.Stored(), condition) != nil })
}

// AwaitRunning waits until the guest runs on the host that the cluster says it does, and returns that.
func (v *VM) AwaitRunning() (host *Host) {
	v.cluster.Helper()
	v.cluster.Await(v.Name+" runs where the cluster says", func() bool {
		status := v.Stored().GetStatus()
		host = v.RunsOn()
		return host != nil && status.GetHost() == host.Name && status.GetPhase() == running
	})
	return host
}

// Copies returns the guest's domains on all hosts.
func (v *VM) Copies() (copies []model.Copy) {
	for _, h := range v.cluster.Hosts {
		copies = append(copies, slices.DeleteFunc(h.libvirt.Copies(), func(c model.Copy) bool { return c.Name != v.Name })...)
	}
	return copies
}

// RunsOn returns the host on which the guest really executes, or nil.
func (v *VM) RunsOn() *Host {
	for _, c := range v.Copies() {
		if c.Running {
			return v.cluster.Host(c.Host)
		}
	}
	return nil
}

// Boots counts how often the guest has started from nothing.
func (v *VM) Boots() (n int) {
	v.cluster.safety.update(v.Name, func(g *guest) { n = g.boots })
	return n
}

// Reboots counts how often the guest has been rebooted in its domain.
func (v *VM) Reboots() (n int) {
	v.cluster.safety.update(v.Name, func(g *guest) { n = g.rebooted })
	return n
}

// Migration is one that a test has begun.
type Migration struct {
	Name    string
	cluster *Cluster
}

// Migrate begins a migration. It allows post-copy, which only a guest that is busy needs.
func (v *VM) Migrate(to *Host) *Migration {
	c := v.cluster
	c.Helper()
	c.Tell("a user asks to migrate %s to %s", v, to)
	settings := &droverv1.MigrationSettings{AllowPostCopy: new(true)}
	response, err := c.Admin.VMs.Migrate(c.Context(), &droverv1.MigrateRequest{Vm: v.Name, Target: to.Name, Settings: settings})
	c.Check(err)
	return &Migration{response.GetMigration().GetMetadata().GetName(), c}
}

// Status returns what the cluster has on record.
func (m *Migration) Status() *droverv1.MigrationStatus {
	m.cluster.Helper()
	stored, err := client.Get[*droverv1.Migration](m.cluster.Context(), m.cluster.Admin, m.Name)
	m.cluster.Check(err)
	return stored.GetStatus()
}

// AwaitPhase waits until the migration is in a phase. It fails at once if the migration ends in another.
func (m *Migration) AwaitPhase(phase droverv1.MigrationPhase) {
	c := m.cluster
	c.Helper()
	var status *droverv1.MigrationStatus
	c.Await(fmt.Sprintf("the migration %s is %s", m.Name, spelling.Of(phase)), func() bool {
		status = m.Status()
		return status.GetPhase() == phase || object.Ended(&droverv1.Migration{Status: status})
	})
	if status.GetPhase() != phase {
		c.Fatalf("the migration %s is %s (%s), want %s", m.Name, spelling.Of(status.GetPhase()), status.GetMessage(), spelling.Of(phase))
	}
}

// Drain begins to empty a host. With allowStops, the safety rules let the cluster stop any VM there from now on.
func (h *Host) Drain(ctx context.Context, allowStops bool) error {
	c := h.cluster
	c.Tell("a user asks to drain %s", h)
	c.safety.set(func() { c.safety.stopsAllowed[h.Name] = c.safety.stopsAllowed[h.Name] || allowStops })
	_, err := c.Admin.Maintenance.Drain(ctx, &droverv1.DrainRequest{
		Hosts: []string{h.Name}, Spec: &droverv1.DrainSpec{AllowStops: allowStops},
	})
	return err
}
