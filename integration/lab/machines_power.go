package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/integration/lab/bmc"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// ChassisCommand is the hidden command of drover-lab that calls ControlChassis with its arguments.
const ChassisCommand = "chassis"

// bmcOf returns a host's BMC, without its password. It is on the switch, which is never cut off or down.
func (m machines) bmcOf(host string) bmc.BMC {
	return bmc.BMC{Dir: inside.host(host, bmcDir), Endpoint: m.endpoint(Net, firstBMCPort+uint16(slices.Index(m.plan.Hosts, host)))}
}

func bmcID(host string) supervisor.DaemonID {
	return supervisor.DaemonID{Place: Net, Name: "bmc-" + host}
}

func (m machines) prepareBMCs() error {
	var devices []*configv1.FenceDevice
	for _, host := range m.plan.Hosts {
		controller := m.bmcOf(host)
		controller.Password = rand.Text()[:bmc.MaxPassword]
		// Starting a machine needs the lab's real path, which the supervisor binds into the new place.
		control := fmt.Sprintf("%s %s --dir %s %s",
			shellQuote(filepath.Join(m.plan.BinDir, labProgram)), ChassisCommand, shellQuote(m.Dir()), host)
		if err := controller.WriteFiles(m.dir.host(host, bmcDir), control); err != nil {
			return err
		}
		devices = append(devices, &configv1.FenceDevice{
			Agent: bmc.FenceAgent, Options: controller.FenceOptions(), Hosts: []*configv1.FencedHost{{Name: host}},
		})
	}
	return m.writeFencing(devices...)
}

func (m machines) startBMCs(ctx context.Context) error {
	for _, host := range m.plan.Hosts {
		id, command := bmcID(host), append([]string{systemProgram(bmc.Program)}, m.bmcOf(host).Arguments()...)
		daemon := supervisor.Daemon{ID: id, Command: command, Env: daemonEnv(), Log: m.dir.log(id.Name)}
		if err := m.supervisor.Spawn(ctx, daemon); err != nil {
			return err
		}
	}
	return nil
}

// checkBMCs fails if a BMC has exited, which would otherwise show only at the first fence.
func (m machines) checkBMCs(ctx context.Context) error {
	s, err := m.status(ctx)
	if err != nil {
		return err
	}
	for _, host := range m.plan.Hosts {
		if state := s.daemons[bmcID(host)]; !state.Running {
			return fmt.Errorf("the BMC of %s ended with %s%s", host, state.Exit, m.tail(bmcID(host).Name))
		}
	}
	return nil
}

// ControlChassis carries out a request of a host's BMC.
func (l *Lab) ControlChassis(ctx context.Context, host string, request []string, answer io.Writer) error {
	if err := l.check(WholeHost(host)); err != nil {
		return err
	}
	return bmc.Control(ctx, chassis{l, host}, request, answer)
}

// chassis is the power supply of a host.
type chassis struct {
	lab  *Lab
	host string
}

func (c chassis) Powered(ctx context.Context) (bool, error) {
	s, err := c.lab.status(ctx)
	return s.hostUp(c.host), err
}

func (c chassis) SetPower(ctx context.Context, on bool) error {
	powered, err := c.Powered(ctx)
	switch {
	case err != nil || powered == on:
		return err
	case on:
		return c.lab.hostRunner().powerOn(ctx, c.host)
	default:
		return c.lab.supervisor.Halt(ctx, c.host)
	}
}
