package forecast

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Job is the kind of job that carries a plan out.
type Job int

// The kinds of job.
const (
	Drain Job = iota
	Rebalance
)

// Readings has what has just been measured of some guests, by the UID of the VM.
type Readings map[string]*droverv1.Reading

// TimePlan sets how long a plan's migrations would take in all, and warns of each that would be given up.
func (h *History) TimePlan(s *state.State, plan *droverv1.Plan, job Job, readings Readings) {
	var moves []Move
	for _, step := range plan.GetSteps() {
		vm := s.VM(step.GetVm())
		if step.GetAction() != droverv1.Action_ACTION_MIGRATE || vm == nil || s.Host(step.GetTarget()) == nil || s.Host(step.GetSource()) == nil {
			continue
		}
		m := h.plannedMove(s, vm, step.GetSource(), step.GetTarget(), readings[vm.GetMetadata().GetUid()])
		if !h.outlookOf(m).play().finishes() {
			step.Warning = strings.TrimPrefix(step.GetWarning()+"; the migration is forecast to be given up; see drover migrate --dry-run", "; ")
		}
		moves = append(moves, m)
	}
	if moves != nil {
		plan.Duration, plan.DurationRange = h.total(s.MigrationLimits(), moves, job)
	}
}

// plannedMove returns a migration with the settings that a job would give it.
func (h *History) plannedMove(s *state.State, vm *droverv1.VirtualMachine, source, target string, reading *droverv1.Reading) Move {
	copied := slices.DeleteFunc(slices.Clone(vm.GetStatus().GetPools()), func(pool *droverv1.Pool) bool {
		return !pool.GetLocal() || pool.GetId() == s.Host(target).Pool(pool.GetName()).GetId()
	})
	m := NewMove(s, vm, source, target, copied)
	m.Settings, m.Reading = Settings(s, vm, nil), reading
	// The measured load says how much memory is in use, unless that is in huge pages.
	if used := s.Usage().VM(vm.GetMetadata().GetName()).Mean.Memory; reading == nil && used > 0 && s.Hardware(vm).GetHugePages() == "" {
		m.Reading = cmp.Or(proto.CloneOf(h.guestOf(m).reading), new(droverv1.Reading))
		m.Reading.UsedBytes = new(uint64(used))
	}
	h.Tune(m)
	return m
}

// TimeWaves sets the time of each wave, and of all of them with the time for which each settles.
func (h *History) TimeWaves(s *state.State, response *droverv1.WavesResponse, spec *droverv1.MaintenanceSpec, readings Readings) {
	var likely float64
	var expected interval
	for _, wave := range response.GetWaves() {
		plan, settle := wave.GetPlan(), spec.GetSettle().AsDuration().Seconds()
		h.TimePlan(s, plan, Drain, readings)
		likely += settle + plan.GetDuration().AsDuration().Seconds()
		expected.low += settle + plan.GetDurationRange().GetLow().AsDuration().Seconds()
		expected.high += settle + plan.GetDurationRange().GetHigh().AsDuration().Seconds()
	}
	response.Duration, response.DurationRange = duration(likely), expected.proto()
}
