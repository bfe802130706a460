package scheduler

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler/shapekey"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Hazards is the score that prefers the targets with the fewest warnings. A rejection has the name of the hazard itself.
const Hazards Rule = "hazards"

var hazardFilter = filter{
	rule:    Hazards,
	lasting: true,
	static:  true,
	applies: func(v *subject) bool { return v.needs != nil },
	passes:  func(v *subject, h *host) bool { return len(v.refusals(h)) == 0 },
	named:   func(v *subject, h *host) []*droverv1.Reason { return reasonsFor(v.refusals(h)) },
	brief:   func(v *subject, h *host) string { return "have the hazard " + string(v.refusals(h)[0].Rule) },
}

func (v *subject) refusals(h *host) []hazard.Finding {
	move := v.moveTo(h)
	return move.Judge(hazard.Refuse).Findings
}

func reasonsFor(findings []hazard.Finding) (reasons []*droverv1.Reason) {
	for _, finding := range findings {
		reasons = append(reasons, &droverv1.Reason{Rule: string(finding.Rule), Message: finding.Message})
	}
	return reasons
}

func (v *subject) moveTo(h *host) hazard.Move {
	move := hazard.Move{Live: v.migrating(), Guest: v.needs, Target: h.Facts(), Overrides: v.fleet.overrides}
	if move.Live {
		move.Source = v.source.Facts()
		move.CPU, move.HighlyAvailable = v.runningCPU, v.state.HighlyAvailable(v.vm)
		move.MachineType = v.status.GetMachineType()
		move.CopiesDisks = slices.ContainsFunc(v.pools, func(need poolNeed) bool {
			return need.local && !compatible(need.id, h.Pool(need.name).GetId())
		})
	}
	return move
}

// bootNeeds returns what a VM needs of the host that it boots on, or nil for nothing.
func (v *subject) bootNeeds() *droverv1.GuestPlatform {
	adopted, files := v.status.GetAdoption().GetNeeds(), state.BootFiles(v.hardware)
	firmware := adopted.GetFirmware()
	if v.keepsVariables() {
		firmware = cmp.Or(v.status.GetPlatform().GetFirmware(), firmware)
	}
	if adopted == nil && files == nil && firmware == nil && !v.hardware.GetTpm() && len(v.hardware.GetHyperv()) == 0 {
		return nil
	}
	for _, file := range files {
		file.Absent = slices.ContainsFunc(v.status.GetPlatform().GetFiles(), func(last *droverv1.File) bool {
			return last.GetAbsent() && hazard.SamePlace(last, file)
		})
	}
	needs := &droverv1.GuestPlatform{Files: files, Tpm: v.hardware.GetTpm(), Hyperv: v.hardware.GetHyperv()}
	proto.Merge(needs, adopted)
	needs.Firmware = firmware
	return needs
}

// runningNeeds returns what a running guest needs of a target. Where no agent has looked at the guest, as
// under an older agent or in a file, that is taken from its spec and from what its host gives.
func (v *subject) runningNeeds() *droverv1.GuestPlatform {
	reported, source := v.status.GetPlatform(), v.source.Status()
	if v.platformIsCurrent() {
		return reported
	}
	needs := new(droverv1.GuestPlatform)
	if reported.GetLibvirtVersion() == "" {
		needs = v.likelyNeeds(source)
	}
	proto.Merge(needs, reported)
	// An older agent does not say when a disc is changed.
	if needs.GetFiles() == nil || v.source.Level() < version.Platform {
		needs.Files = state.BootFiles(v.hardware)
		for _, file := range needs.GetFiles() {
			file.PoolId = v.source.Pool(file.GetPool()).GetId()
		}
	}
	return needs
}

// likelyNeeds returns what a guest with the VM's spec gets from a host. A zero size or MTU stands for one that is unknown.
func (v *subject) likelyNeeds(host *droverv1.HostStatus) *droverv1.GuestPlatform {
	given := host.GetPlatform()
	topology := object.CPUTopology(v.hardware)
	needs := &droverv1.GuestPlatform{
		SecurityDriver: given.GetSecurityDriver(), Mtus: map[string]uint32{}, Tpm: v.hardware.GetTpm(), Hyperv: v.hardware.GetHyperv(),
		LocalTime: v.hardware.GetClock() == droverv1.Clock_CLOCK_LOCAL_TIME, MultiCore: topology.GetCores()*topology.GetThreads() > 1,
	}
	for _, nic := range v.hardware.GetInterfaces() {
		needs.Mtus[nic.GetNetwork()] = given.GetMtus()[nic.GetNetwork()]
		hazard.OffloadsOn(host, v.status.GetMachineType()).AddTo(needs)
	}
	switch {
	case v.status.GetPlatform().GetFirmware() != nil:
	case v.needsUEFI():
		needs.Firmware = &droverv1.FirmwareImage{SecureBoot: v.hardware.GetBoot().GetSecureBoot()}
		needs.Firmware = cmp.Or(hazard.Firmware(needs.GetFirmware(), given, false), needs.GetFirmware())
	case v.runningCPU.Architecture.HasModels():
		needs.Roms = map[string]uint32{hazard.BIOS: given.GetRoms()[hazard.BIOS]}
	}
	// Drover's own interfaces have no ROM. The spec does not say which an adopted guest's devices have.
	if v.status.GetAdoption() != nil && v.runningCPU.Architecture.HasModels() {
		needs.Roms = map[string]uint32{hazard.BIOS: 0}
	}
	if request := cpu.NewRequest(v.hardware.GetCpu(), v.runningCPU.Mode); v.runningCPU.Mode == cpu.Passthrough {
		needs.RequiredCpuFeatures, needs.DisabledCpuFeatures = request.Add.Names(), request.Remove.Names()
	}
	return needs
}

// platformIsCurrent reports whether a running guest's platform is kept current by its agent.
func (v *subject) platformIsCurrent() bool {
	return v.migrating() && v.status.GetPlatform().GetLibvirtVersion() != "" && v.source.Level() >= version.Platform
}

// appendSource adds what a hazard may depend on of the host that a guest leaves.
func (v *subject) appendSource(k shapekey.Key) shapekey.Key {
	source := v.source.Status()
	k = k.Text(source.GetLibvirtVersion(), source.GetQemuVersion(), source.GetCpuCatalog(), source.GetPlatform().GetKernelVersion(),
		source.GetPlatform().GetLibtpmsVersion(), source.GetPlatform().GetTimeZone())
	if hazard.FollowsTSC(v.needs.GetHyperv()) {
		k = k.Number(v.source.CPU.TSCKHz)
	}
	k = k.Flags(hazard.FencesItself(source) && v.state.HighlyAvailable(v.vm))
	return k.Number(v.source.CPU.AddressBits).Flags(v.source.CPU.Features.Has("pku"))
}

// advise returns the hazards that do not rule out a target. It also changes the settings to those that the two hosts
// can use.
func (v *subject) advise(h *host, settings *droverv1.MigrationSettings) hazard.Report {
	move := v.moveTo(h)
	report := move.Judge(hazard.Refuse, hazard.Warn)
	if move.Live {
		tuning := forecast.NewMove(v.state, v.vm, v.source.Name, h.Name, nil)
		tuning.Settings = settings
		tuned := v.fleet.History().Tune(tuning)
		report.Findings = append(report.Findings, tuned.Findings...)
		report.Unjudged = append(report.Unjudged, tuned.Unjudged...)
		if !v.knowsCPU(h) {
			report.Unjudged = slices.Insert(report.Unjudged, 0, hazard.Name(CPU))
		}
	}
	return report
}

// adviseByDefault is advise for a migration with the cluster's settings.
func (v *subject) adviseByDefault(h *host) hazard.Report {
	return v.advise(h, forecast.Settings(v.state, v.vm, nil))
}

// Advise returns what a migration to a feasible host has to warn of, or "". It takes out of the settings
// what the two hosts cannot use, and chooses what they leave open.
func (f *Fleet) Advise(vm *droverv1.VirtualMachine, host string, settings *droverv1.MigrationSettings) string {
	return f.subjectAlone(vm).advise(f.index.Host(host), settings).Warning(host)
}

// Warning describes the hazards of a migration to its target, or returns "".
func (x *Candidate) Warning() string {
	if x.arrival == nil || !x.v.migrating() {
		return ""
	}
	return x.v.adviseByDefault(x.arrival.Host).Warning(x.arrival.Host.Name)
}

// warningScores has, for each host, minus the number of its warnings.
func (v *subject) warningScores() []int64 {
	return v.profile.warningScores.Get(v.fleet.index, func(h *host) int64 {
		move := v.moveTo(h)
		return -int64(len(move.Judge(hazard.Warn).Findings))
	})
}

func meetsHazards(v *subject) bool { return v.needs != nil && len(v.warningScores()) > 0 }

func rateHazards(v *subject, hosts []*host, ratings []int64) {
	rateBy(v.warningScores(), hosts, ratings)
}
