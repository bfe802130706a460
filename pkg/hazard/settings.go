package hazard

import (
	"cmp"

	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DefaultConnections is more than one because parallel connections are clear of the hazard tls-rekey.
const DefaultConnections = 2

// rekeyMemory is the size of a guest that reaches TLS's first change of key, at some 32 GiB, in four passes.
const rekeyMemory = 8 * quantity.GiB

// Tune takes out of a migration's settings what the two hosts cannot use, and sets the number of connections.
// To give up parallel connections that nobody asked for is no finding.
func (m *Move) Tune(settings *droverv1.MigrationSettings) (report Report) {
	asked := settings.ParallelConnections != nil
	settings.ParallelConnections = new(cmp.Or(settings.GetParallelConnections(), DefaultConnections))
	for i := range rules {
		rule := &rules[i]
		effect := m.Overrides.effect(rule)
		if rule.checkSettings == nil || effect == Ignore {
			continue
		}
		outcome, connections := rule.checkSettings(m, settings), settings.GetParallelConnections()
		if outcome.problem != "" && effect == Drop {
			outcome.problem += ", so " + rule.drop(settings)
		}
		if asked || settings.GetParallelConnections() >= connections {
			report.add(rule, effect, outcome)
		}
	}
	return report
}

func dropPostCopy(settings *droverv1.MigrationSettings) string {
	settings.AllowPostCopy = new(false)
	return "post-copy is not used"
}

func dropParallel(settings *droverv1.MigrationSettings) string {
	settings.ParallelConnections = new(int32(1))
	return "one connection is used"
}

func dropSingleConnection(settings *droverv1.MigrationSettings) string {
	settings.AllowPostCopy, settings.ParallelConnections = new(false), new(int32(DefaultConnections))
	return "parallel connections are used, and no post-copy"
}

func checkUserfaultfd(m *Move, settings *droverv1.MigrationSettings) result {
	return require(settings.GetAllowPostCopy(), m.Target.platform().Userfaultfd, "its QEMU may not use userfaultfd")
}

// CrashesOnResume reports whether a libvirtd of that version crashes as the target of a post-copy that is resumed.
func CrashesOnResume(libvirtVersion string) bool {
	return ParseVersion(libvirtVersion).within(V(11, 2, 0), V(11, 4, 0))
}

func checkPostCopyResume(m *Move, settings *droverv1.MigrationSettings) result {
	switch source, target := m.Source.libvirt(), m.Target.libvirt(); {
	case !settings.GetAllowPostCopy():
		return safe
	case CrashesOnResume(m.Target.Status.GetLibvirtVersion()) || target.before(V(8, 5, 0)):
		return found("its libvirt %s cannot resume a post-copy whose link breaks", m.Target.Status.GetLibvirtVersion())
	case source.before(V(8, 5, 0)):
		return found("the source's libvirt %s cannot resume a post-copy whose link breaks", m.Source.Status.GetLibvirtVersion())
	case source == 0 || target == 0:
		return unknown
	}
	return safe
}

// checkParallelPostCopy takes a version that is unknown for an old one, as the guest is at stake.
func checkParallelPostCopy(m *Move, settings *droverv1.MigrationSettings) result {
	if settings.GetAllowPostCopy() && settings.GetParallelConnections() > 1 && min(m.Source.qemu(), m.Target.qemu()) < V(10, 1, 0) {
		return found("post-copy with several connections loses the guest before QEMU 10.1")
	}
	return safe
}

func checkParallelTarget(m *Move, settings *droverv1.MigrationSettings) result {
	if settings.GetParallelConnections() > 1 && m.Target.qemu() == V(9, 2, 0) && m.Source.qemu() < V(9, 0, 0) {
		return found("its QEMU 9.2.0 fails on parallel connections from a QEMU before 9.0")
	}
	return safe
}

// checkRekey takes every GnuTLS for affected: neither Debian 12 nor 13 has the fix, and there is no probe for it.
func checkRekey(m *Move, settings *droverv1.MigrationSettings) result {
	if settings.GetParallelConnections() == 1 && m.Memory >= rekeyMemory {
		return found("a guest of %s may send enough over one connection for TLS to change its key, at which a bug in GnuTLS can crash its QEMU",
			m.Memory)
	}
	return safe
}

// CanCompress reports whether a migration with settings that have been tuned can use zstd.
func (m *Move) CanCompress(settings *droverv1.MigrationSettings) bool {
	return m.againstZstd(settings) == ""
}

// againstZstd takes a version that is unknown for an old one, as nothing is lost by that but time.
func (m *Move) againstZstd(settings *droverv1.MigrationSettings) string {
	old := func(h *Host) bool {
		return h.Status.GetAgentVersion() != "" && version.Level(h.Status.GetLevel()) < version.Operations
	}
	switch {
	case m.Target.libvirt() < V(9, 4, 0):
		return "its libvirt is not known to have zstd, which came with 9.4"
	case m.Source.libvirt() < V(9, 4, 0):
		return "the source's libvirt is not known to have zstd, which came with 9.4"
	case old(&m.Target) || old(&m.Source):
		return "the agent of one of the hosts is too old for zstd"
	case settings.GetParallelConnections() < 2:
		return "zstd needs parallel connections"
	}
	return ""
}

func checkZstd(m *Move, settings *droverv1.MigrationSettings) result {
	if settings.GetCompression() != droverv1.Compression_COMPRESSION_ZSTD {
		return safe
	}
	return result{problem: m.againstZstd(settings)}
}

func dropCompression(settings *droverv1.MigrationSettings) string {
	settings.Compression = droverv1.Compression_COMPRESSION_NONE
	return "memory is not compressed"
}
