package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const cutTable = "inet drover-lab"

// Cut has a host or coordinator and some others, or all of them, drop each other's packets. The rules
// are nftables' in their own namespaces. Guests, and clients on the machine, still get through.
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
	// One end does it all, so the other may be down.
	script := "add table " + cutTable
	for _, hook := range []struct{ name, field string }{{"input", "saddr"}, {"postrouting", "daddr"}} {
		script += fmt.Sprintf("; add chain %s %s { type filter hook %[2]s priority 0; }", cutTable, hook.name)
		for _, other := range slices.DeleteFunc(slices.Clone(others), func(other string) bool { return other == name }) {
			script += fmt.Sprintf("; add rule %s %s ip %s %s drop", cutTable, hook.name, hook.field, l.Address(other))
		}
	}
	return l.nft(ctx, name, script)
}

// Heal undoes every Cut. A host that is killed forgets its own.
func (l *Lab) Heal(ctx context.Context) error {
	s, err := l.status(ctx)
	for _, place := range slices.Concat(slices.DeleteFunc(l.Hosts(), func(host string) bool { return !s.hostUp(host) }), l.plan.Coordinators) {
		err = errors.Join(err, l.nft(ctx, place, "add table "+cutTable+"; delete table "+cutTable))
	}
	return err
}

func (l *Lab) nft(ctx context.Context, place, script string) error {
	program := systemProgram("nft")
	if program == "" && !l.Simulated() { // Output refuses a simulated lab, which no package would mend.
		return fmt.Errorf("cannot change the links of %s: nft is missing; run: apt-get install nftables", place)
	}
	_, err := l.Output(ctx, place, program, script)
	return err
}
