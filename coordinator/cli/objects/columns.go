package objects

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// field is a heading and one object's value under it.
type field struct{ heading, value string }

type row []field

func (r row) headings() (headings []string) {
	for _, f := range r {
		headings = append(headings, strings.ToUpper(f.heading))
	}
	return headings
}

func (r row) values() (values []string) {
	for _, f := range r {
		values = append(values, cmp.Or(f.value, "-"))
	}
	return values
}

// shownAddresses is how many of a guest's addresses a listing has. drover describe has all.
const shownAddresses = 2

// columns returns an object's line in a listing. A kind that has no case here gets its name, phase and age.
func columns(typed object.Typed) row {
	r := row{{"Name", typed.GetMetadata().GetName()}}
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		spec, addresses := object.RunningSpec(o), o.GetStatus().GetAddresses()
		r = append(r, row{
			{"Phase", env.VMPhase(o)},
			{"Host", o.GetStatus().GetHost()},
			{"Size", vmSize(spec)},
			{"CPU-Mode", spelling.Of(cmp.Or(o.GetStatus().GetCpu().GetMode(), spec.GetCpu().GetMode()))},
			{"CPU-Model", cmp.Or(o.GetStatus().GetCpu().GetModel(), spec.GetCpu().GetModel())},
			{"IP", strings.Join(addresses[:min(len(addresses), shownAddresses)], ",")},
			{"Changes", changesOf(o)},
		}...)
	case *droverv1.Host:
		status := o.GetStatus()
		r = append(r, row{
			{"Phase", env.HostPhase(o)},
			{"CPU-Model", status.GetCpu().GetModel()},
			{"Features", fmt.Sprint(len(status.GetCpu().GetFeatures()))},
			{"Accelerator", spelling.Of(status.GetAccelerator())},
			{"CPUs", status.GetCapacity().GetCpu()},
			{"Memory", status.GetCapacity().GetMemory()},
		}...)
		r = append(r, hostUse(o)...)
	case *droverv1.Migration:
		status := o.GetStatus()
		r = append(r, row{
			{"VM", o.GetSpec().GetVm()},
			{"Phase", spelling.Of(status.GetPhase())},
			{"Source", status.GetSource()},
			{"Target", status.GetTarget()},
			{"Took", env.Took(o)},
			{"Downtime", env.Downtime(o)},
			{"Survival", spelling.Of(status.GetSurvival().GetOutcome())},
			{"Progress", progressOf(o)},
		}...)
	case *droverv1.Rehearsal:
		spec := o.GetSpec()
		r = append(r, row{
			{"VM", spec.GetVm()},
			{"Phase", spelling.Of(o.GetStatus().GetPhase())},
			{"Source", spec.GetSource()},
			{"Target", spec.GetTarget()},
			{"Fault", spelling.Of(o.GetStatus().GetFault())},
		}...)
	case *droverv1.Backup:
		r = append(r, row{
			{"VM", o.GetSpec().GetVm()},
			{"Phase", spelling.Of(o.GetStatus().GetPhase())},
			{"Pool", o.GetSpec().GetPool()},
			{"Kind", env.BackupKind(o)},
			{"Stored", env.Size(o.GetStatus().GetBytes())},
		}...)
	case object.Job:
		r = append(r, row{{"Phase", spelling.Of(o.GetStatus().GetPhase())}, {"Done", jobctl.Tally(o)}}...)
	case *droverv1.Maintenance:
		status := o.GetStatus()
		r = append(r, row{
			{"Phase", spelling.Of(status.GetPhase())},
			{"Done", fmt.Sprintf("%d/%d", status.GetFinished(), int(status.GetFinished())+len(rolling.Unfinished(o)))},
			{"Wave", fmt.Sprint(status.GetWave())},
			{"Ready-For-Work", spelling.Some(rolling.HostsIn(o, rolling.AwaitingWork), env.ShownHosts)},
		}...)
	case *droverv1.ClusterConfig:
		return append(r, settings(o)...)
	default:
		if phase, _ := env.PhaseOf(o); phase != nil {
			r = append(r, field{"Phase", spelling.Of(phase)})
		}
		r = append(r, settings(o)...)
	}
	return append(r, field{"Age", env.Age(typed.GetMetadata().GetCreationTimestamp())})
}

// changesOf says what a guest has yet to get of its spec.
func changesOf(vm *droverv1.VirtualMachine) string {
	var states []string
	if len(vm.GetStatus().GetHotPlug().GetPending())+len(vm.GetStatus().GetStorage().GetPending()) > 0 {
		states = append(states, "Pending")
	}
	if len(vm.GetStatus().GetRestartDue()) > 0 {
		states = append(states, "RestartDue")
	}
	return strings.Join(states, ",")
}

// wideColumns returns those that -o wide adds, apart from the labels.
func wideColumns(typed object.Typed) (r row) {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		spec, status := object.RunningSpec(o), o.GetStatus()
		r = append(r, row{{"Machine", status.GetMachineType()}, {"Group", spec.GetGroup()}, {"Priority-Class", spec.GetPriorityClassName()}}...)
	case *droverv1.Host:
		status := o.GetStatus()
		r = append(r, row{
			{"Address", status.GetAddress()},
			{"libvirt", status.GetLibvirtVersion()},
			{"QEMU", status.GetQemuVersion()},
			{"Agent", status.GetAgentVersion()},
			{"Stack", string(state.StackOf(status))},
		}...)
	case *droverv1.Migration:
		r = append(r, field{"Message", o.GetStatus().GetMessage()})
	case *droverv1.Rehearsal:
		r = append(r, field{"Message", o.GetStatus().GetMessage()})
	case *droverv1.Backup:
		r = append(r, field{"Message", env.BackupNote(o)})
	case *droverv1.ClosedPair:
		r = append(r, field{"Message", o.GetSpec().GetMessage()})
	}
	return r
}

// settings returns the columns of a kind that has only a spec.
func settings(typed object.Typed) row {
	switch o := typed.(type) {
	case *droverv1.ClusterConfig:
		spec := o.GetSpec()
		strategy := cmp.Or(spelling.Of(spec.GetEvictionPolicy().GetEvictionStrategy()), "none")
		return row{
			{"Default-CPU-Mode", spelling.Of(spec.GetDefaultCpuMode())},
			{"Balance", spelling.Of(spec.GetBalance())},
			{"Eviction", strategy},
		}
	case *droverv1.ClosedPair:
		spec := o.GetSpec()
		return row{
			{"From", spec.GetSourceStack().GetDescription()},
			{"To", spec.GetTargetStack().GetDescription()},
			{"Migration", spec.GetMigration()},
		}
	case *droverv1.Image:
		return row{
			{"Format", cmp.Or(spelling.Of(o.GetSpec().GetFormat()), "raw")},
			{"Size", o.GetSpec().GetSize()},
			{"SHA-256", fmt.Sprintf("%.12s", o.GetSpec().GetSha256())},
			{"Copies", fmt.Sprint(o.GetStatus().GetCopies())},
			{"Hosts", spelling.SomeOf(env.InOrder(o.GetStatus().GetHosts()), env.ShownHosts, int(o.GetStatus().GetCopies()))},
		}
	case *droverv1.BackupPolicy:
		spec := o.GetSpec()
		return row{
			{"Schedule", spec.GetSchedule()}, {"Pool", spec.GetPool()}, {"Keep", fmt.Sprint(spec.GetKeep())},
			{"Suspended", fmt.Sprint(spec.GetSuspend())},
		}
	case *droverv1.Flavor:
		return row{
			{"vCPUs", fmt.Sprint(o.GetSpec().GetVcpus())},
			{"Memory", o.GetSpec().GetMemory()},
			{"Extra-Specs", strings.Join(env.PairsOf(o.GetSpec().GetExtraSpecs()), " ")},
		}
	case *droverv1.HostAggregate:
		spec := o.GetSpec()
		return row{
			{"Hosts", spelling.Some(env.InOrder(spec.GetHosts()), env.ShownHosts)},
			{"Properties", strings.Join(env.PairsOf(spec.GetProperties()), " ")},
			{"Default-CPU", cmp.Or(spec.GetDefaultCpuModel(), spelling.Of(spec.GetDefaultCpuMode()))},
		}
	case *droverv1.PriorityClass:
		return row{
			{"Value", fmt.Sprint(o.GetSpec().GetValue())},
			{"Preemption", cmp.Or(spelling.Of(o.GetSpec().GetPreemptionPolicy()), "PreemptLowerPriority")},
			{"Global-Default", fmt.Sprint(o.GetSpec().GetGlobalDefault())},
		}
	case *droverv1.DisruptionBudget:
		return row{
			{"Min-Available", o.GetSpec().GetMinAvailable()}, {"Max-Unavailable", o.GetSpec().GetMaxUnavailable()},
			{"Allowed-Disruptions", count(cmp.Or(o.GetStatus(), new(droverv1.DisruptionBudgetStatus)).DisruptionsAllowed)},
		}
	case *droverv1.VMGroup:
		spec := o.GetSpec()
		return append(row{
			{"Availability", cmp.Or(spelling.Of(spec.GetAvailabilityPolicy()), "SingleReplica")},
			{"Priority-Class", spec.GetPriorityClassName()},
			{"Node-Selector", strings.Join(env.PairsOf(spec.GetNodeSelector()), ",")},
		}, quotaColumns(o)...)
	default:
		return nil
	}
}

func progressOf(m *droverv1.Migration) string {
	if object.Ended(m) {
		return ""
	}
	return env.DescribeProgress(m.GetStatus().GetProgress())
}

func vmSize(spec *droverv1.VirtualMachineSpec) string {
	if spec.GetVcpus() == 0 {
		return spec.GetFlavor()
	}
	return fmt.Sprintf("%s, %s", spelling.Count(int(spec.GetVcpus()), "vCPU"), spec.GetMemory())
}
