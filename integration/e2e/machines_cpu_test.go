package e2e

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m machines) testCPUs() {
	for _, kind := range []struct {
		name string
		spec *droverv1.CPUSpec
		// mustMove is set for a CPU that both Debian releases can provide. For the others, Drover's verdict only has to be true.
		mustMove bool
	}{
		{"baseline", &droverv1.CPUSpec{Mode: cpu.Baseline}, true},
		{"host-model", &droverv1.CPUSpec{Mode: cpu.HostModel}, false},
		// An emulated machine has no vme to give.
		{"custom", &droverv1.CPUSpec{Mode: cpu.Custom, Model: "Westmere", Features: []string{"-vme"}}, true},
		{"host-passthrough", &droverv1.CPUSpec{Mode: cpu.Passthrough}, false},
		{"none", &droverv1.CPUSpec{Mode: cpu.None}, true},
	} {
		for _, home := range m.lab.Hosts() {
			name := kind.name + "-from-" + home
			m.run(name, func(m machines) {
				vm := m.guestManifest(name, kind.spec.GetMode())
				vm.Spec.Cpu = kind.spec
				b, away := m.guestOn(vm, home), otherMachine(home)
				refusal := m.verdict(b, away)
				switch {
				case refusal == "":
					m.travels(b, away)
					if kind.spec.GetMode() == cpu.Baseline {
						m.same("the reason why it cannot go back", m.verdict(b, home), "")
						m.travels(b, home)
					}
				case kind.mustMove:
					m.Errorf("Drover refuses the move: %s", refusal)
				default:
					m.confirmRefusal(b, home, refusal, kind.spec.GetMode())
				}
			})
		}
	}
}

// verdict returns why Drover would not move a guest to a host, or "". Its two ways of saying so must agree.
func (m machines) verdict(b boot, target string) (refusal string) {
	m.Helper()
	m.awaitReady(m.lab.Hosts()...)
	feasible := slices.Contains(m.feasible(b.name), target)
	dryRun := m.try("migrate %s --to %s --dry-run", b.name, target)
	m.Logf("the verdict: %s", strings.TrimSpace(dryRun.stdout+dryRun.stderr))
	if feasible != (dryRun.status == 0) {
		m.Fatalf("explain finds %s feasible: %t; the dry run's exit status is %d", target, feasible, dryRun.status)
	}
	if feasible {
		return ""
	}
	return dryRun.stderr
}

// travels migrates a guest, which must then execute AVX2 exactly if it did before.
func (m machines) travels(b boot, target string) {
	m.Helper()
	before, err := b.AVX2(m.ctx())
	m.check(err)
	m.migrate(b, target)
	after, err := b.AVX2(m.ctx())
	m.check(err)
	if after != before {
		m.Errorf("the guest executed AVX2: %t; it does now: %t", before, after)
	}
}

// confirmRefusal tries the move that Drover has refused, with virsh alone.
func (m machines) confirmRefusal(b boot, source, refusal string, mode cpu.Mode) {
	target := otherMachine(source)
	m.failed(m.try("migrate %s --to %s", b.name, target), 1)
	m.livesOn(b, source)
	if mode == cpu.Passthrough {
		// libvirt checks nothing for this mode, and a guest lives until it uses what it has lost. So the
		// outcome below proves nothing, and it is the hosts' own descriptions that must confirm Drover's verdict.
		differences := m.cpuDifferences()
		m.Logf("by virsh, the hosts' CPUs differ in %v", differences)
		if !slices.ContainsFunc(differences, func(feature string) bool { return strings.Contains(refusal, feature) }) {
			m.Errorf("the refusal names none of those: %s", refusal)
		}
	}

	m.trust(source, target)
	_, err := m.lab.Output(m.longCtx(), source, "virsh", "migrate", "--live", b.name,
		"qemu+ssh://"+target+"/system?no_verify=1", "--migrateuri", "tcp://"+m.lab.Address(target).String())
	if err != nil {
		m.Logf("virsh cannot move it either: %v", err)
		if !regexp.MustCompile(`CPU|feature|load of migration|MSR`).MatchString(err.Error()) {
			m.Error("that failure is not about the CPU")
		}
		m.awaitNoConditions(b.name)
		m.livesOn(b, source)
		return
	}
	ctx, cancel := context.WithTimeout(m.Context(), time.Minute)
	defer cancel()
	id, _ := b.Wait(ctx) // A guest that has died does not answer.
	m.Logf("virsh has moved it, and shows %q; the guest survived: %t", m.copies(b.name), id == b.id)
	if id == b.id && mode != cpu.Passthrough {
		m.Errorf("Drover refused a move that libvirt checks, and that works: %s", refusal)
	}
	m.until("Drover has followed the guest", func() bool { return m.vm(b.name).GetStatus().GetHost() == target })
}

// cpuDifferences returns the features that only one host's libvirt requires in its host-model.
func (m machines) cpuDifferences() []string {
	required := regexp.MustCompile(`<feature policy='require' name='([^']+)'`)
	var sets []cpu.Set
	for _, host := range m.lab.Hosts() {
		var names []string
		expanded := m.sh(host, "virsh domcapabilities --machine q35 | virsh hypervisor-cpu-baseline --features /dev/stdin")
		for _, match := range required.FindAllStringSubmatch(expanded, -1) {
			names = append(names, match[1])
		}
		sets = append(sets, cpu.NewSet(names...))
	}
	return slices.Concat(sets[0].Minus(sets[1]).Names(), sets[1].Minus(sets[0]).Names())
}

// trust lets root on one host log in to another, which is how virsh reaches a libvirtd that does not listen.
func (m machines) trust(source, target string) {
	m.Helper()
	key := m.sh(source, "test -e .ssh/id_ed25519 || ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/id_ed25519.pub")
	m.sh(target, "echo '%s' >>.ssh/authorized_keys", key)
}
