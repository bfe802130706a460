package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"

	"github.com/drover-kvm/drover/pkg/pki"
)

// namespaces runs each daemon as a process of the supervisor, on the real machine's kernel and files.
type namespaces struct{ *Lab }

func (n namespaces) prepareHosts(ctx context.Context, authority *pki.Authority, o Options) error {
	n.plan.Accelerator = n.chooseAccelerator(ctx, o)
	if err := n.prepareFencing(); err != nil {
		return err
	}
	for _, host := range o.Hosts {
		if err := n.prepareHost(authority, host); err != nil {
			return err
		}
	}
	return nil
}

func (n namespaces) firstBoot(ctx context.Context) error { return n.bootHosts(ctx, n.plan.Hosts...) }

func (n namespaces) powerOn(ctx context.Context, host string) error { return n.bootHosts(ctx, host) }

func (namespaces) observe(context.Context, status, string) error { return nil }

func (n namespaces) kill(ctx context.Context, t Target) error { return n.supervisor.Kill(ctx, t.id()) }

func (n namespaces) start(ctx context.Context, t Target) error { return n.spawn(ctx, t) }

func (n namespaces) upgrade(ctx context.Context, t Target, programs string) error {
	s, err := n.status(ctx)
	if err != nil {
		return err
	}
	if err := n.chooseProgram(t, programs); err != nil {
		return err
	}
	if s.running(t) {
		if err := n.supervisor.Terminate(ctx, t.id()); err != nil {
			return err
		}
	}
	return n.Revive(ctx, t)
}

func (n namespaces) enter(ctx context.Context, place string, cmd *exec.Cmd) error {
	return n.startInNamespaces(ctx, place, cmd)
}

func (namespaces) cutTable() string { return "inet drover-lab" }

func (n namespaces) cutRules(_ string, others []netip.Addr) string {
	script := "add table " + n.cutTable()
	for _, hook := range []struct{ name, field string }{{"input", "saddr"}, {"postrouting", "daddr"}} {
		script += fmt.Sprintf("; add chain %s %s { type filter hook %[2]s priority 0; }", n.cutTable(), hook.name)
		for _, other := range others {
			script += fmt.Sprintf("; add rule %s %s ip %s %s drop", n.cutTable(), hook.name, hook.field, other)
		}
	}
	return script
}

func (n namespaces) pace() pace { return defaultPace(len(n.plan.Hosts)) }
