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
	_, err := l.Output(ctx, name, systemProgram("nft"), script)
	return err
}

// Heal undoes every Cut. A host that is killed forgets its own.
func (l *Lab) Heal(ctx context.Context) error {
	s, err := l.status(ctx)
	for _, place := range slices.Concat(slices.DeleteFunc(l.Hosts(), func(host string) bool { return !s.hostUp(host) }), l.plan.Coordinators) {
		_, errPlace := l.Output(ctx, place, systemProgram("nft"), "add table "+cutTable+"; delete table "+cutTable)
		err = errors.Join(err, errPlace)
	}
	return err
}
