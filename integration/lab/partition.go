package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
)

// Cut drops all packets between one host or coordinator and some others, or all others. It adds
// nftables rules in the lab's own namespaces. Guests, and clients on the machine, still get through.
func (l *Lab) Cut(ctx context.Context, name string, others ...string) error {
	all := slices.Concat(l.plan.Hosts, l.plan.Coordinators)
	if len(others) == 0 {
		others = all
	}
	for _, place := range append([]string{name}, others...) {
		if !slices.Contains(all, place) {
			return usagef("the lab has no host or coordinator %q; it has %s", place, strings.Join(all, ", "))
		}
	}
	var addresses []netip.Addr
	for _, other := range others {
		if other != name {
			addresses = append(addresses, l.Address(other))
		}
	}
	// All rules are added at one end, so the other may be down.
	return l.nft(ctx, name, l.runnerOf(name).cutRules(name, addresses))
}

// Heal undoes every Cut. A host that is killed loses its rules.
func (l *Lab) Heal(ctx context.Context) error {
	s, err := l.status(ctx)
	for _, place := range slices.Concat(slices.DeleteFunc(l.Hosts(), func(host string) bool { return !s.hostUp(host) }), l.plan.Coordinators) {
		table := l.runnerOf(place).cutTable()
		err = errors.Join(err, l.nft(ctx, place, "add table "+table+"; delete table "+table))
	}
	return err
}

func (l *Lab) nft(ctx context.Context, place, script string) error {
	program := systemProgram("nft")
	if program == "" && !l.Simulated() { // A simulated lab is refused below, and no package would mend that.
		return fmt.Errorf("cannot change the links of %s: nft is missing; run: apt-get install nftables", place)
	}
	cmd := exec.CommandContext(ctx, program, script)
	_, err := collect(cmd, "nft on "+place, func() error { return l.startInNamespaces(ctx, place, cmd) })
	return err
}
