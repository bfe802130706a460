package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/drover-kvm/drover/integration/lab/machine"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// machines runs each host as a whole Debian machine, and one more that serves the shared pool.
//
// A machine is one QEMU, the daemon host/NAME of the place that has its name. That place stands for
// its case and its cable: it has the tap, any cuts, and the ssh of each command that runs in the
// machine. So halting the place cuts the power, and ends those commands too.
type machines struct{ *Lab }

// What a machine keeps in its directory.
const (
	hardwareFile = "machine.json"
	diskFile     = "disk.qcow2"
	seedFile     = "seed.tar"
	bmcDir       = "bmc"
)

func (m machines) hardware(name string) (hardware machine.Machine, err error) {
	text, err := os.ReadFile(m.dir.host(name, hardwareFile))
	if err == nil {
		err = json.Unmarshal(text, &hardware)
	}
	return hardware, err
}

func (m machines) saveHardware(name string, hardware machine.Machine) error {
	text, err := json.MarshalIndent(hardware, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(m.dir.host(name, hardwareFile), text, 0o644)
}

func (m machines) setCPU(host Host) error {
	hardware, err := m.hardware(host.Name)
	if err != nil {
		return err
	}
	hardware.Lacks = host.Lacks
	return m.saveHardware(host.Name, hardware)
}

// powerOn returns at once. The machine's systemd does the rest.
func (m machines) powerOn(ctx context.Context, name string) error {
	hardware, errHardware := m.hardware(name)
	s, errStatus := m.status(ctx)
	if err := errors.Join(errHardware, errStatus); err != nil {
		return err
	}
	qemu := WholeHost(name)
	// A machine that powered itself off has left its place behind.
	if _, left := s.daemons[qemu.id()]; left {
		if err := m.supervisor.Halt(ctx, name); err != nil {
			return err
		}
	}
	site := m.site(name)
	site.Address, site.HasTap = netip.PrefixFrom(placeAround(m.Address(name)), prefixLength), true
	site.Spec.Hidden = append(site.Spec.Hidden, machine.SharedConnection)
	if err := m.supervisor.Boot(ctx, site); err != nil {
		return err
	}
	command := append([]string{m.plan.QEMU}, hardware.Arguments()...)
	return m.supervisor.Spawn(ctx, supervisor.Daemon{ID: qemu.id(), Command: command, Env: daemonEnv(), Log: m.dir.log(qemu.logName())})
}

// enter rewrites cmd into an ssh command that runs it in the machine.
func (m machines) enter(ctx context.Context, name string, cmd *exec.Cmd) error {
	if err := m.checkPlace(name); err != nil {
		return err
	}
	s, err := m.status(ctx)
	if err != nil {
		return err
	}
	if !s.hostUp(name) {
		return fmt.Errorf("%s is down; revive it first", name)
	}
	words := make([]string, len(cmd.Args))
	for i, arg := range cmd.Args {
		words[i] = shellQuote(arg)
	}
	// The shell stays, to report a death by signal as 128 and its number. ssh would make it 255.
	line := strings.Join(words, " ") + "; exit $?"
	key := machine.Key(inside.path(adminDir, sshKeyFile))
	// The command need not exist on the real machine, where exec.Command has looked for it.
	cmd.Path = systemProgram("ssh")
	cmd.Err = nil
	cmd.Dir = "/"
	cmd.Args = append([]string{"ssh"}, key.SSHArguments(m.Address(name), isTerminal(cmd.Stdin) && isTerminal(cmd.Stdout), line)...)
	return m.startInNamespaces(ctx, name, cmd)
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (machines) cutTable() string { return "bridge drover-lab" }

// cutRules filter the machine's cable, so nothing in the machine shows the cut.
func (m machines) cutRules(name string, others []netip.Addr) string {
	script := fmt.Sprintf("add table %s; add chain %[1]s forward { type filter hook forward priority 0; }", m.cutTable())
	for _, other := range others {
		for _, ends := range [][2]netip.Addr{{m.Address(name), other}, {other, m.Address(name)}} {
			script += fmt.Sprintf("; add rule %s forward ip saddr %s ip daddr %s drop", m.cutTable(), ends[0], ends[1])
		}
	}
	return script
}

// pace allows for several emulated machines that boot on one core. Each attempt takes some of their time.
func (machines) pace() pace {
	return pace{limit: 10 * time.Minute, attempt: time.Minute, interval: time.Second}
}
