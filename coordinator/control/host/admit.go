package host

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Admit returns an error if a report must be ignored, and its agent must get no assignments.
func Admit(s *state.State, name string, report *nodev1.Report) error {
	// A restored cluster may meet a host with a later epoch. It then raises its own, and does not refuse the host.
	host := s.Host(name)
	unheard := s.Restoring() || host != nil && host.Status().GetSurvey() != nil && host.Status().GetBootId() == ""
	if report.GetEpoch() > s.Term().GetEpoch() && !unheard {
		return apierror.New(apierror.Forbidden,
			"host %s has followed a later cluster than this one; if this is the right one, restore it from its own snapshot", name)
	}
	if Fencing(host) && appliesToBoot(host.Status().GetFence(), report.GetHost().GetBootId()) && !mayBeCalledOff(host.Status().GetFence()) {
		return apierror.New(apierror.WrongPhase, "host %s is being fenced", name)
	}
	return checkIdentity(s, name, report)
}

// checkIdentity refuses a report from a machine other than the one that has the host's VMs, as happens when a
// certificate is copied. That machine would report the VMs as gone while they still run.
func checkIdentity(s *state.State, name string, report *nodev1.Report) error {
	host, claimed := s.Host(name), report.GetHost()
	if host == nil || !host.Reported() {
		return nil
	}
	if claimed.GetJournalId() == host.Status().GetJournalId() || claimed.GetUuid() == host.Status().GetUuid() {
		return nil
	}
	if len(slices.Collect(s.VMsOn(name))) == 0 && len(slices.Collect(s.MigrationsOn(name))) == 0 {
		return nil
	}
	return apierror.New(apierror.Forbidden,
		"host %s has VMs on the machine with UUID %s, and this is another; give each machine its own certificate", name, host.Status().GetUuid())
}
