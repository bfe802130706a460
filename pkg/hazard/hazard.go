// Package hazard judges a move by all that matters beside the CPU's features: the kernel, libvirt and QEMU,
// firmware, networks, security drivers, and the files that a guest reads.
//
// The rules are one table. A rule that is certain refuses the move, and one that rests on a version number
// only warns, as distributions backport fixes. A rule that lacks a fact says so, and refuses nothing. The
// leader applies them to what hosts have reported, and a target applies them again to what it has at that moment.
//
// The package does no I/O, and the same arguments always give the same result.
package hazard

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Effect is what Drover does about a hazard.
type Effect = droverv1.HazardEffect

// The effects, by shorter names. platform.proto says what each means.
const (
	Refuse = droverv1.HazardEffect_HAZARD_EFFECT_REFUSE
	Drop   = droverv1.HazardEffect_HAZARD_EFFECT_DROP
	Warn   = droverv1.HazardEffect_HAZARD_EFFECT_WARN
	Ignore = droverv1.HazardEffect_HAZARD_EFFECT_IGNORE
)

// Name is what explanations and the ClusterConfig call a rule.
type Name string

// Overrides has an admin's effects for some rules, by their names.
type Overrides map[string]Effect

// Host is one end of a move. The zero value is a host of which nothing is known.
type Host struct {
	Status *droverv1.HostStatus
	CPU    cpu.Host
}

var unknownPlatform = new(droverv1.HostPlatform)

func (h *Host) platform() *droverv1.HostPlatform {
	return cmp.Or(h.Status.GetPlatform(), unknownPlatform)
}

func (h *Host) libvirt() Version { return ParseVersion(h.Status.GetLibvirtVersion()) }
func (h *Host) qemu() Version    { return ParseVersion(h.Status.GetQemuVersion()) }
func (h *Host) kernel() Version  { return ParseVersion(h.platform().GetKernelVersion()) }

// Move is a guest on its way to a host.
type Move struct {
	// Live is set for a migration. Otherwise the guest boots on the target, and only Guest and Target are read.
	Live        bool
	Guest       *droverv1.GuestPlatform
	CPU         cpu.CPU
	MachineType string
	Memory      quantity.Bytes
	CopiesDisks bool
	// HighlyAvailable is set if the VM is to start elsewhere when its host fails.
	HighlyAvailable bool
	Source, Target  Host
	Overrides       Overrides
}

// Finding is a hazard that a move has.
type Finding struct {
	Rule   Name
	Effect Effect
	// Message names the fact and the remedy, as a clause about the target: "its network lan has an MTU of 1400, …".
	Message string
}

// Report is what some rules say of a move.
type Report struct {
	Findings []Finding
	// Unjudged has the rules that lacked a fact.
	Unjudged []Name
}

// result is what one rule says. The zero value means that the move is clear of the hazard.
type result struct {
	problem string
	unknown bool
}

var (
	safe    = result{}
	unknown = result{unknown: true}
)

func found(format string, args ...any) result { return result{problem: fmt.Sprintf(format, args...)} }

// and joins the results for two parts of a guest, such as two of its networks.
func (r result) and(other result) result {
	if r.problem != "" && other.problem != "" {
		return result{problem: r.problem + ", and " + other.problem}
	}
	return result{problem: r.problem + other.problem, unknown: r.unknown || other.unknown}
}

func (o Overrides) effect(rule *rule) Effect { return cmp.Or(o[string(rule.name)], rule.effect) }

func (r *Report) add(rule *rule, effect Effect, outcome result) {
	if outcome.problem != "" {
		r.Findings = append(r.Findings, Finding{rule.name, effect, fmt.Sprintf("%s (%s)", outcome.problem, rule.remedy)})
	} else if outcome.unknown {
		r.Unjudged = append(r.Unjudged, rule.name)
	}
}

// Judge applies the rules that have one of the effects, but for those about a migration's settings.
func (m *Move) Judge(effects ...Effect) (report Report) {
	for i := range rules {
		rule := &rules[i]
		if rule.check == nil || !m.Live && !rule.atBoot {
			continue
		}
		for _, effect := range effects {
			if m.Overrides.effect(rule) == effect {
				report.add(rule, effect, rule.check(m))
			}
		}
	}
	return report
}

// Warning puts a report into a sentence, or returns "" for one that is empty.
func (r Report) Warning(target string) string {
	var clauses []string
	for _, finding := range r.Findings {
		clauses = append(clauses, fmt.Sprintf("%s on %s: %s", finding.Rule, target, finding.Message))
	}
	if len(r.Unjudged) > 0 {
		clauses = append(clauses, "not judged for lack of facts: "+spelling.List(r.UnjudgedNames(), "and"))
	}
	return strings.Join(clauses, "; ")
}

// UnjudgedNames returns Unjudged as the API has it.
func (r Report) UnjudgedNames() (names []string) {
	for _, name := range r.Unjudged {
		names = append(names, string(name))
	}
	return names
}

// List describes every rule, with the effect that it has under some overrides.
func List(overrides Overrides) []*droverv1.Hazard {
	list := make([]*droverv1.Hazard, len(rules))
	for i := range rules {
		rule := &rules[i]
		list[i] = &droverv1.Hazard{
			Name: string(rule.name), Condition: rule.condition, Effect: overrides.effect(rule), DefaultEffect: rule.effect, Remedy: rule.remedy,
			Source: rule.source,
		}
	}
	return list
}

// CheckOverride returns an error unless there is such a rule, and it can have the effect.
func CheckOverride(name string, effect Effect) error {
	var names []string
	for i := range rules {
		rule := &rules[i]
		names = append(names, string(rule.name))
		switch {
		case string(rule.name) != name:
			continue
		case effect == Refuse && rule.check == nil:
			return fmt.Errorf("%s is about a setting, which is dropped and never refused; use Drop, Warn or Ignore", name)
		case effect == Drop && rule.check != nil:
			return fmt.Errorf("%s has no setting to drop; use Refuse, Warn or Ignore", name)
		case effect < Refuse || effect > Ignore:
			return fmt.Errorf("%s needs an effect: Refuse, Drop, Warn or Ignore", name)
		}
		return nil
	}
	return fmt.Errorf("unknown hazard %q%s", name, cmp.Or(spelling.Suggest(name, names), "; drover hazards lists them"))
}
