package host

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Admit returns why a report must not be taken in, and its agent not be instructed.
func Admit(s *state.State, name string, report *nodev1.Report) error {
	// A restored cluster rises above the epoch of a host that it has yet to hear from.
	host := s.Host(name)
	unheard := s.Restoring() || host != nil && host.Status().GetSurvey() != nil && host.Status().GetBootId() == ""
	if report.GetEpoch() > s.Term().GetEpoch() && !unheard {
		return apierror.New(apierror.Forbidden, "host %s has followed a later cluster than this one; if this is the right one, restore it from its own snapshot", name)
	}
	if Fencing(host) && appliesToBoot(host.Status().GetFence(), report.GetHost().GetBootId()) {
		return apierror.New(apierror.WrongPhase, "host %s is being fenced", name)
	}
	return checkIdentity(s, name, report)
}

// checkIdentity refuses a report from another machine than the one that has a host's VMs, as when
// a certificate has been copied. That machine would report them gone while they run.
func checkIdentity(s *state.State, name string, report *nodev1.Report) error {
	host, claimed := s.Host(name), report.GetHost()
	if host == nil || !host.Reported() || claimed.GetJournalId() == host.Status().GetJournalId() || claimed.GetUuid() == host.Status().GetUuid() {
		return nil
	}
	if len(slices.Collect(s.VMsOn(name))) == 0 && len(slices.Collect(s.MigrationsOn(name))) == 0 {
		return nil
	}
	return apierror.New(apierror.Forbidden, "host %s has VMs on the machine with UUID %s, and this is another; give each machine its own certificate", name, host.Status().GetUuid())
}
