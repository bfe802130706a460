package cli

import (
	"cmp"
	"fmt"
	"strings"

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

// columns returns an object's line in a listing.
func columns(typed object.Typed) row {
	r := row{{"Name", typed.GetMetadata().GetName()}}
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		spec := object.RunningSpec(o)
		r = append(r, row{
			{"Phase", vmPhase(o)},
			{"Host", o.GetStatus().GetHost()},
			{"vCPUs", fmt.Sprint(spec.GetVcpus())},
			{"Memory", spec.GetMemory()},
			{"CPU-Mode", spelling.Of(cmp.Or(o.GetStatus().GetCpu().GetMode(), spec.GetCpu().GetMode()))},
			{"CPU-Model", cmp.Or(o.GetStatus().GetCpu().GetModel(), spec.GetCpu().GetModel())},
		}...)
	case *droverv1.Host:
		status := o.GetStatus()
		r = append(r, row{
			{"Phase", hostPhase(o)},
			{"CPU-Model", status.GetCpu().GetModel()},
			{"Features", fmt.Sprint(len(status.GetCpu().GetFeatures()))},
			{"Accelerator", spelling.Of(status.GetAccelerator())},
			{"CPUs", status.GetCapacity().GetCpu()},
			{"Memory", status.GetCapacity().GetMemory()},
		}...)
	case *droverv1.Migration:
		status := o.GetStatus()
		r = append(r, row{
			{"VM", o.GetSpec().GetVm()},
			{"Phase", spelling.Of(status.GetPhase())},
			{"Source", status.GetSource()},
			{"Target", status.GetTarget()},
			{"Downtime", downtime(o)},
		}...)
	case *droverv1.ClusterConfig:
		return append(r, field{"Default-CPU-Mode", spelling.Of(o.GetSpec().GetDefaultCpuMode())})
	}
	return append(r, field{"Age", age(typed.GetMetadata().GetCreationTimestamp())})
}

func vmPhase(vm *droverv1.VirtualMachine) string {
	phase := spelling.Of(vm.GetStatus().GetPhase())
	if vm.GetStatus().GetMigration() != "" {
		phase += ",Migrating"
	}
	if vm.GetMetadata().GetDeletionTimestamp() != nil {
		phase += ",Deleting"
	}
	return phase
}

func hostPhase(host *droverv1.Host) string {
	phase := spelling.Of(host.GetStatus().GetPhase())
	if host.GetSpec().GetUnschedulable() {
		phase += ",Cordoned"
	}
	return phase
}

func downtime(m *droverv1.Migration) string {
	if m.GetStatus().GetDowntime() == nil {
		return ""
	}
	return m.GetStatus().GetDowntime().AsDuration().String()
}
