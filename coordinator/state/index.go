package state

import (
	"fmt"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// separator joins the parts of a key. It sorts before anything in a name.
const separator = "\x00"

// names maps a key to the name of an object.
type names = btree.Map[string, string]

// index holds the other orders in which objects are looked up. It is never stored.
type index struct {
	vmsByHost        names // host, VM
	vmsByUID         names // UID
	vmsByGroup       names // group, VM
	ownersByGroup    names // group, volume
	watched          names // VM: while time or a roll call may change it
	sightings        names // a domain's UUID, host: while the host has it and does not own it
	strayHosts       names // host
	hostsByUUID      names // UUID, host
	pending          names // creation time, VM
	evicting         names // VM
	hotPlugging      names // VM
	restarting       names // host, VM: while it is pending and waits for that host
	claims           names // a volume, MAC address or PCI device
	migrationsByHost names // host, migration: while either end is open
	active           names // migration: until it has ended
	history          names // version: once it has ended and both ends are over
	watches          names // target, migration: until it is known whether the guest has survived
	files            names // a file that a VM reads, which is also the value; VM
	rehearsing       names // rehearsal: while it is running
	working          names // host, VM: while the VM has no host, and that one works on its disks
	backupsByVM      names // the UID of a VM, creation time, backup
	openBackups      names // backup: while it is being written or deleted
	jobs             names // kind and name, which is also the value: until it has ended
}

func (x *index) tables() []*names {
	return []*names{
		&x.vmsByHost, &x.vmsByUID, &x.watched, &x.sightings, &x.strayHosts, &x.hostsByUUID,
		&x.pending, &x.evicting, &x.restarting, &x.claims, &x.migrationsByHost, &x.active, &x.history, &x.files, &x.jobs,
		&x.rehearsing, &x.watches, &x.working, &x.backupsByVM, &x.openBackups, &x.hotPlugging, &x.vmsByGroup, &x.ownersByGroup,
	}
}

func (x *index) detach() {
	for _, table := range x.tables() {
		*table = *table.Copy()
	}
}

type listing func(table *names, key, name string)

func list(table *names, key, name string) { table.Set(key, name) }
func unlist(table *names, key, _ string)  { table.Delete(key) }

// update calls operation for every entry that an object has.
func (x *index) update(typed object.Typed, operation listing) {
	meta := typed.GetMetadata()
	name := meta.GetName()
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		if host := o.GetStatus().GetHost(); host != "" {
			operation(&x.vmsByHost, host+separator+name, name)
			if o.GetStatus().GetEviction() != nil {
				operation(&x.evicting, name, name)
			}
			if o.GetStatus().GetHotPlug() != nil {
				operation(&x.hotPlugging, name, name)
			}
		} else if host := WorkOf(o).GetHost(); host != "" {
			operation(&x.working, host+separator+name, name)
		}
		if o.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING {
			operation(&x.pending, fmt.Sprintf("%020d%s", meta.GetCreationTimestamp().GetSeconds(), name), name)
			if e := o.GetStatus().GetEviction(); e.GetStep() == droverv1.EvictionStep_EVICTION_STEP_RESTART {
				operation(&x.restarting, e.GetHost()+separator+name, name)
			}
		}
		if watched(o) {
			operation(&x.watched, name, name)
		}
		for claim := range claims(o) {
			operation(&x.claims, claim, name)
		}
		x.listFiles(o, operation)
	case *droverv1.Host:
		if uuid := o.GetStatus().GetUuid(); uuid != "" {
			operation(&x.hostsByUUID, uuid+separator+name, name)
		}
		for _, domain := range unowned(o.GetStatus()) {
			operation(&x.sightings, domain.GetUuid()+separator+name, name)
		}
		if len(o.GetStatus().GetStrayDomains()) > 0 {
			operation(&x.strayHosts, name, name)
		}
	case *droverv1.Migration:
		x.listMigration(o, operation)
	case *droverv1.Backup:
		x.listBackup(o, operation)
	case *droverv1.Rehearsal:
		if o.GetStatus().GetPhase() == droverv1.RehearsalPhase_REHEARSAL_PHASE_RUNNING {
			operation(&x.rehearsing, name, name)
		}
	case object.Job:
		if key := settingKey(object.KindOf(o), name); !object.JobEnded(o) {
			operation(&x.jobs, key, key)
		}
	}
}

func (x *index) listMigration(m *droverv1.Migration, operation listing) {
	meta := m.GetMetadata()
	name := meta.GetName()
	status := m.GetStatus()
	open := status.GetSourceOpen() || status.GetTargetOpen()
	if open {
		operation(&x.migrationsByHost, status.GetSource()+separator+name, name)
		operation(&x.migrationsByHost, status.GetTarget()+separator+name, name)
	}
	if status.GetSurvival().GetOutcome() == droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_WATCHING {
		operation(&x.watches, status.GetTarget()+separator+name, name)
	}
	if !object.Ended(m) {
		operation(&x.active, name, name)
	} else if !open {
		operation(&x.history, fmt.Sprintf("%020d", meta.GetResourceVersion()), name)
	}
}

// identify keeps the indexes of UIDs and groups. It is apart from update because those seldom change, so most writes can skip it.
func (x *index) identify(change Change) {
	before, _ := change.Before.(*droverv1.VirtualMachine)
	after, _ := change.After.(*droverv1.VirtualMachine)
	if before != nil && after == nil {
		x.vmsByUID.Delete(before.GetMetadata().GetUid())
	} else if after != nil && before == nil {
		x.vmsByUID.Set(after.GetMetadata().GetUid(), after.GetMetadata().GetName())
	}
	if was, is := before.GetSpec().GetGroup(), after.GetSpec().GetGroup(); was != is {
		x.vmsByGroup.Delete(was + separator + before.GetMetadata().GetName())
		if is != "" {
			x.vmsByGroup.Set(is+separator+after.GetMetadata().GetName(), after.GetMetadata().GetName())
		}
	}
}

func watched(vm *droverv1.VirtualMachine) bool {
	status := vm.GetStatus()
	return status.GetRollCall() != 0 || status.GetHoldTime() != nil || status.GetPendingReboot() != "" ||
		len(status.GetStorage().GetPending()) > 0 || status.GetStorage().GetCloningFrom() != "" ||
		object.UnderWay(status.GetOperation()) || object.Condition(vm, droverv1.ConditionType_CONDITION_TYPE_CONFLICT) != nil
}

func lookUp[V any](table *names, prefix string, find func(string) V) iter.Seq[V] {
	return func(yield func(V) bool) {
		table.Ascend(prefix, func(key, name string) bool { return strings.HasPrefix(key, prefix) && yield(find(name)) })
	}
}

// VMsOn yields the VMs that a host owns, by name.
func (s *State) VMsOn(host string) iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.vmsByHost, host+separator, s.VM)
}

// VMsIn yields the members of a group, by name.
func (s *State) VMsIn(group string) iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.vmsByGroup, group+separator, s.VM)
}

// VMWithUID returns the VM whose domain has a UUID, or nil.
func (s *State) VMWithUID(uid string) *droverv1.VirtualMachine {
	return s.VM(get(&s.index.vmsByUID, uid))
}

// Watched yields the VMs that wait for a time, a roll call, work on their disks or the end of a conflict.
func (s *State) Watched() iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.watched, "", s.VM)
}

// HostsWithUUID yields the hosts that have reported a UUID. More than one is a mistake.
func (s *State) HostsWithUUID(uuid string) iter.Seq[*Host] {
	return lookUp(&s.index.hostsByUUID, uuid+separator, s.Host)
}

// Pending yields the VMs that wait for a host, oldest first.
func (s *State) Pending() iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.pending, "", s.VM)
}

// Evicting yields the VMs that are being evicted and still have their host.
func (s *State) Evicting() iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.evicting, "", s.VM)
}

// HotPlugging yields the VMs that have a hot-plug.
func (s *State) HotPlugging() iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.hotPlugging, "", s.VM)
}

// MigrationsOn yields the migrations to or from a host of which either end is still open.
func (s *State) MigrationsOn(host string) iter.Seq[*droverv1.Migration] {
	return lookUp(&s.index.migrationsByHost, host+separator, s.Migration)
}

// ActiveMigrations yields the migrations that have not ended.
func (s *State) ActiveMigrations() iter.Seq[*droverv1.Migration] {
	return lookUp(&s.index.active, "", s.Migration)
}

// Watches yields the migrations whose targets have yet to say whether the guest has survived.
func (s *State) Watches() iter.Seq[*droverv1.Migration] {
	return lookUp(&s.index.watches, "", s.Migration)
}

// WatchesOn yields those of Watches that have a host as their target.
func (s *State) WatchesOn(host string) iter.Seq[*droverv1.Migration] {
	return lookUp(&s.index.watches, host+separator, s.Migration)
}

// RestartingOn yields the pending VMs that were stopped on a host and may start only there.
func (s *State) RestartingOn(host string) iter.Seq[*droverv1.VirtualMachine] {
	return lookUp(&s.index.restarting, host+separator, s.VM)
}

// ActiveJobs yields the jobs that have not ended, by kind and name.
func (s *State) ActiveJobs() iter.Seq[object.Job] { return lookUp(&s.index.jobs, "", s.Job) }

// ActiveJobKeys returns a key for each of ActiveJobs.
func (s *State) ActiveJobKeys() []string { return s.index.jobs.Keys() }

// Job returns the job with a key from ActiveJobKeys, or nil.
func (s *State) Job(key string) object.Job {
	job, _ := get(&s.settings, key).(object.Job)
	return job
}

// History yields, oldest first, the migrations that are wholly over, and says how many there are.
func (s *State) History() (iter.Seq[*droverv1.Migration], int) {
	return lookUp(&s.index.history, "", s.Migration), s.index.history.Len()
}

// Unsettled returns a migration that may still have a copy of a VM on a host, or nil.
func (s *State) Unsettled(vm, host string) *droverv1.Migration {
	for m := range s.MigrationsOn(host) {
		status := m.GetStatus()
		open := status.GetSource() == host && status.GetSourceOpen() || status.GetTarget() == host && status.GetTargetOpen()
		if open && m.GetSpec().GetVm() == vm {
			return m
		}
	}
	return nil
}
