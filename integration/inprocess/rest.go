package inprocess

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	pending = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING
	running = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING
	stopped = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED
	failed  = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
)

// AwaitRest waits until nothing is under way, every host is ready, the hosts have exactly the guests that the
// cluster says, and nothing is left over. Before each look it calls the chores, which stand for an operator.
func (c *Cluster) AwaitRest(chores ...func()) {
	c.Helper()
	var unrest error
	if !c.poll(func() bool {
		for _, chore := range chores {
			chore()
		}
		unrest = c.unrest()
		return unrest == nil
	}) {
		c.Fatalf("the cluster does not come to rest: %v", unrest)
	}
}

// unrest says what is not as it should be in a cluster at rest, or returns nil.
func (c *Cluster) unrest() error {
	hosts, errHosts := client.All[*droverv1.Host](c.Context(), c.Admin)
	migrations, errMigrations := client.All[*droverv1.Migration](c.Context(), c.Admin)
	vms, errVMs := client.All[*droverv1.VirtualMachine](c.Context(), c.Admin)
	if err := cmp.Or(errHosts, errMigrations, errVMs); err != nil {
		return err
	}
	if len(hosts) < len(c.Hosts) {
		return errors.New("a host has not joined")
	}
	var problems []error
	if c.Status().GetRestoration() != nil {
		problems = append(problems, errors.New("the restore has not ended"))
	}
	for _, m := range migrations {
		if status := m.GetStatus(); !object.Ended(m) || status.GetSourceOpen() || status.GetTargetOpen() {
			name := m.GetMetadata().GetName()
			problems = append(problems, fmt.Errorf("the migration %s is open: %s (%s)", name, spelling.Of(status.GetPhase()), status.GetMessage()))
		}
	}
	for _, stored := range hosts {
		problems = append(problems, c.Host(stored.GetMetadata().GetName()).unrest(stored.GetStatus(), vms))
	}
	for _, stored := range vms {
		problems = append(problems, c.VM(stored.GetMetadata().GetName()).unrest(stored, hosts))
	}
	return errors.Join(problems...)
}

func (h *Host) unrest(status *droverv1.HostStatus, vms []*droverv1.VirtualMachine) error {
	h.mu.Lock()
	up := !h.agent.killed && !h.libvirtDown && status.GetBootId() == h.bootID()
	h.mu.Unlock()
	if !up || status.GetPhase() != droverv1.HostPhase_HOST_PHASE_READY || status.GetSurvey() != nil || status.GetFence() != nil {
		return fmt.Errorf("%s is not ready: %q, survey {%v}, fence {%v}", h, status.GetMessage(), status.GetSurvey(), status.GetFence())
	}
	for _, c := range h.libvirt.Copies() {
		owned := slices.ContainsFunc(vms, func(vm *droverv1.VirtualMachine) bool {
			return vm.GetMetadata().GetUid() == c.UUID && vm.GetStatus().GetHost() == h.Name
		})
		if !owned || !c.Whole || !c.Running && !h.cluster.VM(c.Name).pausedOnPurpose(c) {
			return fmt.Errorf("%s has a leftover: %+v", h, c)
		}
	}
	if scratch, _ := filepath.Glob(filepath.Join(h.cluster.dir, h.Name, "media", "rehearsal-*")); scratch != nil {
		return fmt.Errorf("%s has the files of a rehearsal: %v", h, scratch)
	}
	for _, name := range h.Volumes() {
		if strings.HasPrefix(name, ".drover-incoming-") && !h.cluster.AnyJournalLost() {
			return fmt.Errorf("%s has a half-made disk, %s", h, name)
		}
	}
	return nil
}

func (v *VM) pausedOnPurpose(c model.Copy) (paused bool) {
	v.cluster.safety.update(v.Name, func(g *guest) { paused = g.paused && c.Held && c.Memory == g.memory })
	return paused
}

func (v *VM) unrest(stored *droverv1.VirtualMachine, hosts []*droverv1.Host) error {
	status := stored.GetStatus()
	hasDisk := func(h *Host) bool { return h != nil && slices.Contains(h.Volumes(), v.Name) }
	local := stored.GetSpec().GetDisks()[0].GetPool() == LocalPool
	cordoned := slices.ContainsFunc(hosts, func(h *droverv1.Host) bool { return h.GetSpec().GetUnschedulable() })
	switch phase := status.GetPhase(); {
	case local && v.Boots() > 0 && !slices.ContainsFunc(v.cluster.Hosts, hasDisk):
		return fmt.Errorf("the last copy of the disk of %s has been removed", v)
	case stored.GetMetadata().GetDeletionTimestamp() != nil:
		return fmt.Errorf("%s is still being deleted", v)
	case phase == running && !slices.ContainsFunc(v.Copies(), func(c model.Copy) bool { return c.Host == status.GetHost() }):
		return fmt.Errorf("%s is said to run on %s, and does not", v, status.GetHost())
	case phase == running, phase == failed:
	case phase == stopped && stored.GetSpec().GetPowerState() == droverv1.PowerState_POWER_STATE_STOPPED:
	case phase == pending && cordoned && status.GetRestartTime() == nil:
	case local && status.GetRestartTime() != nil && !hasDisk(v.cluster.Host(status.GetLastHost())):
		// A restored record can name a host that the disk has left. The boot is tried for ever, in case the disk comes back.
	default:
		return fmt.Errorf("%s is %s: %s", v, spelling.Of(phase), status.GetMessage())
	}
	return nil
}
