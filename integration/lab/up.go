package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/pki"
)

// Up starts a lab, and returns once every coordinator serves and every host is Ready. If it fails or
// ctx ends first, it leaves nothing behind, and its error quotes the logs that matter.
func Up(ctx context.Context, options Options) (*Lab, error) {
	l, err := at(options.Dir)
	if err != nil {
		return nil, err
	}
	o, err := options.complete()
	if err != nil {
		return nil, err
	}
	l.plan = plan{BinDir: o.BinDir, Coordinators: coordinatorNames(o.Coordinators)}
	switch {
	case o.Simulated > 0:
		err = l.planSimulated(o)
	case o.Machines != nil:
		err = l.planMachines(ctx, o)
	default:
		err = l.planHosts(ctx, o)
	}
	if err != nil {
		return nil, err
	}

	c, err := newClaim(l.dir)
	if err != nil {
		return nil, err
	}
	err = l.prepare(ctx, o)
	if err == nil {
		err = l.launch(ctx, o, c)
	}
	c.close()
	if err != nil {
		return nil, errors.Join(err, l.Down())
	}
	return l, nil
}

func (l *Lab) planHosts(ctx context.Context, o Options) error {
	if err := errors.Join(CheckMachine(), checkPrograms(o.BinDir, labProgram, guestProgram, agentProgram, coordinatorProgram)); err != nil {
		return err
	}
	l.plan.Agent = filepath.Join(o.BinDir, agentProgram)
	l.plan.Libvirtd = systemProgram("libvirtd")
	l.plan.QEMU = systemProgram(qemuProgram)
	if o.Hooks {
		l.plan.Agent = filepath.Join(o.BinDir, hooksDir, agentProgram)
	}
	for _, host := range o.Hosts {
		l.plan.Hosts = append(l.plan.Hosts, host.Name)
	}
	return checkFeatures(ctx, l.plan.QEMU, o.Hosts...)
}

// prepare writes all that the lab's processes will read.
func (l *Lab) prepare(ctx context.Context, o Options) error {
	if err := os.Mkdir(l.dir.path(logsDir), 0o755); err != nil {
		return err
	}
	if err := l.preparePrograms(o.Programs); err != nil {
		return err
	}
	authority, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	if err := issue(authority, pki.Identity{Role: pki.Admin, Name: "lab"}, l.dir.path(adminDir)); err != nil {
		return err
	}
	authority.Lifetime = cmp.Or(o.CertificateLifetime, authority.Lifetime)
	for _, name := range l.plan.Coordinators {
		if err := l.prepareCoordinator(authority, name); err != nil {
			return err
		}
	}
	if l.Simulated() {
		return nil
	}
	if err := l.fillPool(ctx, o); err != nil {
		return err
	}
	return l.hostRunner().prepareHosts(ctx, authority, o)
}

func (l *Lab) launch(ctx context.Context, o Options, c *claim) error {
	o.Log.Info("starting", "hosts", len(l.plan.Hosts), "coordinators", len(l.plan.Coordinators), "guests", l.Engine())
	launched := time.Now()
	lifeline, err := l.launchSupervisor(c, o)
	if err != nil {
		return err
	}
	err = l.boot(ctx)
	if err == nil {
		err = l.awaitReady(ctx, l.daemons()...)
	}
	switch {
	case err != nil && o.Lifetime > 0 && time.Since(launched) >= o.Lifetime:
		return fmt.Errorf("the lab's lifetime of %s ended before it was ready", o.Lifetime)
	case errors.Is(err, supervisor.ErrGone):
		return fmt.Errorf("the lab's supervisor ended early%s", l.tail("supervisor"))
	case err != nil:
		return err
	}
	if err := l.publish(); err != nil || !o.Detach {
		return err
	}
	return lifeline.Release()
}

func (l *Lab) boot(ctx context.Context) error {
	if l.Simulated() {
		return l.bootSimulated(ctx)
	}
	if err := l.supervisor.Boot(ctx, l.site(Net)); err != nil {
		return err
	}
	for _, name := range l.plan.Coordinators {
		if err := l.supervisor.Boot(ctx, l.site(name)); err != nil {
			return err
		}
		if err := l.spawn(ctx, Coordinator(name)); err != nil {
			return err
		}
		server, err := l.supervisor.Forward(ctx, l.endpoint(name, apiPort))
		if err != nil {
			return err
		}
		l.plan.Servers = append(l.plan.Servers, server)
	}
	return l.hostRunner().firstBoot(ctx)
}

// publish writes the files by which others find the lab.
func (l *Lab) publish() error {
	if err := l.writeAdminFiles(); err != nil {
		return err
	}
	text, err := json.MarshalIndent(l.plan, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(l.dir.path(planFile), text, 0o644, renameio.WithTempDir(l.Dir()))
}
