package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/integration/lab/debian"
	"github.com/drover-kvm/drover/integration/lab/machine"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m machines) firstBoot(ctx context.Context) error {
	if err := m.startBMCs(ctx); err != nil {
		return err
	}
	if err := m.bootAndInstall(ctx); err != nil {
		return err
	}
	return m.checkBMCs(ctx)
}

func (m machines) bootAndInstall(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.bootAndAwait(ctx, NFS, "systemctl is-active nfs-server") })
	for _, host := range m.plan.Hosts {
		group.Go(func() error {
			if err := m.bootAndAwait(ctx, host, "mountpoint "+MachinePoolDir); err != nil {
				return err
			}
			if err := m.installPackages(ctx, host, m.plan.Machines.Packages); err != nil {
				return err
			}
			return m.join(ctx, host)
		})
	}
	return group.Wait()
}

// bootAndAwait boots a machine, and returns once a line of shell succeeds in it.
func (m machines) bootAndAwait(ctx context.Context, name, condition string) error {
	if err := m.powerOn(ctx, name); err != nil {
		return err
	}
	qemu := WholeHost(name)
	err := m.watch(ctx, "the machine "+name+" to boot", func(ctx context.Context, s status) error {
		if !s.running(qemu) {
			return permanent{fmt.Errorf("the QEMU of the machine %s ended with %s", name, s.daemons[qemu.id()].Exit)}
		}
		_, err := m.script(ctx, name, condition, nil, condition+" >&2")
		return err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("%w%s", err, m.tail(qemu.logName()))
	}
	return nil
}

// installScript takes the packages on its standard input. Its command is that of docs/install.md.
// The options only let a lab go back to an older build, or to another with the same version.
const installScript = `rm -f drover*.deb
tar -xm
apt-get install -y --reinstall --allow-downgrades ./drover*.deb </dev/null >&2
sync`

func (m machines) installPackages(ctx context.Context, host, dir string) error {
	packages, err := debian.Packages(dir)
	if err != nil {
		return err
	}
	var files machine.Seed
	for _, path := range packages {
		files.Copy(filepath.Base(path), path, 0)
	}
	archive, err := files.Archive()
	if err != nil {
		return err
	}
	_, err = m.script(ctx, host, "install the packages", bytes.NewReader(archive), installScript)
	return err
}

func (m machines) join(ctx context.Context, host string) error {
	var token *droverv1.CreateTokenResponse
	err := m.watch(ctx, "a token for "+host, func(ctx context.Context, _ status) error {
		return m.withClient(func(c *client.Client) (err error) {
			token, err = c.Access.CreateToken(ctx, &droverv1.CreateTokenRequest{Role: droverv1.Role_ROLE_HOST})
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("%w%s", err, m.tail(Coordinator(m.plan.Coordinators[0]).logName()))
	}
	// The sync lets the host survive a power cut that comes at once.
	_, err = m.script(ctx, host, "join the cluster", nil, `drover-agent join "$@" >&2; sync`,
		m.Address(m.plan.Coordinators[0]).String(), "--token", token.GetToken(), "--network", Network+"="+supervisor.Bridge,
		"--shared-pool", Pool+"="+MachinePoolDir, "--pool", LocalPool+"="+MachineLocalPoolDir)
	if err != nil {
		return fmt.Errorf("%w%s", err, m.tail(Agent(host).logName()))
	}
	return nil
}

// upgrade leaves it to the packages to restart an agent that runs.
func (m machines) upgrade(ctx context.Context, t Target, packages string) error {
	s, err := m.status(ctx, t)
	if err != nil {
		return err
	}
	if err := m.installPackages(ctx, t.name, cmp.Or(packages, m.plan.Machines.Packages)); err != nil {
		return fmt.Errorf("%w%s", err, m.tail(t.logName()))
	}
	if !s.running(t) {
		return m.Revive(ctx, t)
	}
	return m.awaitReady(ctx, t)
}

// script runs a shell script in a machine. Its error says what the script is for, and does not quote it.
func (m machines) script(ctx context.Context, name, purpose string, stdin io.Reader, script string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Stdin = stdin
	stdout, err := collect(cmd, purpose+" on "+name, func() error { return m.enter(ctx, name, cmd) })
	if err != nil && ctx.Err() != nil {
		return "", errors.Join(context.Cause(ctx), err)
	}
	return stdout, err
}
