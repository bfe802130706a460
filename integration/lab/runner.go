package lab

import (
	"context"
	"net/netip"
	"os/exec"
	"slices"

	"github.com/drover-kvm/drover/pkg/pki"
)

// runner is all that differs between a host in namespaces and a host that is a whole machine.
// Its callers have checked that the target exists.
type runner interface {
	// prepareHosts writes the files of the hosts, and the coordinators' means of fencing them.
	prepareHosts(context.Context, *pki.Authority, Options) error
	// firstBoot starts every host with its agent. The switch and the coordinators run already.
	firstBoot(context.Context) error
	// powerOn starts a host that is down, and with it its libvirtd and its agent.
	powerOn(ctx context.Context, host string) error
	// setCPU sets the features that a host lacks from its next boot.
	setCPU(Host) error

	// observe adds to s those daemons of a host that are not the supervisor's own.
	observe(ctx context.Context, s status, host string) error
	// kill sends SIGKILL to a daemon, which stays down until start.
	kill(context.Context, Target) error
	start(context.Context, Target) error
	// upgrade moves a daemon to the build in dir, or to the lab's own, and returns when it is ready.
	upgrade(ctx context.Context, t Target, dir string) error

	// enter starts a user's command.
	enter(ctx context.Context, place string, cmd *exec.Cmd) error
	// cutRules returns the nftables commands, for the namespaces of a place, that cut it off from some addresses.
	cutRules(place string, others []netip.Addr) string
	// cutTable is the one table that those commands add to.
	cutTable() string
	// pace is how to wait for a host.
	pace() pace
}

// hostRunner is the runner of the lab's hosts.
func (l *Lab) hostRunner() runner {
	if l.plan.Machines != nil {
		return machines{l}
	}
	return namespaces{l}
}

// runnerOf is the runner of one place. The switch and the coordinators are in namespaces in every lab.
func (l *Lab) runnerOf(place string) runner {
	if place == Net || slices.Contains(l.plan.Coordinators, place) {
		return namespaces{l}
	}
	return l.hostRunner()
}
