package setup

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	checkTimeout = 5 * time.Second
	// maxSkew is far less than certificates tolerate. A clock that is further off than this is not being synchronized at all.
	maxSkew = 10 * time.Second
)

func checkCommand(connect func(*daemon.Config) hypervisor.Hypervisor) service.Command {
	work := func(ctx context.Context, call service.Call) error {
		c := &checklist{out: call.Stdout}
		config, err := daemon.LoadConfig(string(call.File))
		if !call.File.Exists() {
			c.item("configuration", "", fmt.Errorf("there is no %s", call.File), "run drover-agent join, as drover token create prints it")
		} else {
			c.item("configuration", string(call.File), err,
				"mend that; for a certificate that has ended, check the clock, and then join again with a token for this name")
		}
		if err != nil {
			config = &daemon.Config{Accelerator: droverv1.Accelerator_ACCELERATOR_KVM}
		}
		facts := c.hypervisor(ctx, config, connect(config))
		c.platform(facts)
		if err == nil {
			config.QEMUUser.Set(facts.QEMUUser)
			c.pools(ctx, config, facts)
			c.site(config, facts)
			c.watchdog(config.Watchdog)
			c.port(ctx, config)
			c.cluster(ctx, config, facts)
		}
		if c.failures > 0 {
			return errors.New(spelling.Count(c.failures, "check") + " failed")
		}
		return nil
	}
	return service.Command{
		Name: "check", Summary: "say what is wrong with this host, and how to mend it",
		Prepare: func(*flag.FlagSet) service.Work { return work },
	}
}

// checklist prints one line for each check, and counts the failures.
type checklist struct {
	out      io.Writer
	failures int
}

// item prints what was found if err is nil, and otherwise the error and its remedy.
func (c *checklist) item(what, found string, err error, remedy string) {
	if err == nil {
		fmt.Fprintf(c.out, "ok    %s\n", strings.TrimSuffix(what+": "+found, ": "))
		return
	}
	c.failures++
	fmt.Fprintf(c.out, "FAIL  %s: %s\n      To mend it: %s.\n", what, strings.Join(strings.Fields(apierror.Message(err)), " "), remedy)
}

// warn prints a problem that limits the host, but does not keep it from running and moving guests.
func (c *checklist) warn(what, problem, remedy string) {
	fmt.Fprintf(c.out, "warn  %s: %s\n      To mend it: %s.\n", what, problem, remedy)
}

// hypervisor checks KVM, qemu-img and libvirt. It returns libvirt's facts, which are empty if libvirt gives none.
func (c *checklist) hypervisor(ctx context.Context, config *daemon.Config, h hypervisor.Hypervisor) *hypervisor.Facts {
	if config.Accelerator == droverv1.Accelerator_ACCELERATOR_KVM {
		device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
		if err == nil {
			err = device.Close()
		}
		c.item("KVM", "/dev/kvm", err,
			"run this as root; turn on VT-x or AMD-V in the firmware, or nesting on the host above, and modprobe kvm_intel or kvm_amd")
	}
	qemuImg, err := exec.LookPath("qemu-img")
	c.item("qemu-img", qemuImg, err, "install qemu-utils")
	ctx, cancel := context.WithTimeout(ctx, host.LibvirtTimeout)
	defer cancel()
	facts, err := h.Facts(ctx)
	switch {
	case errors.Is(err, hypervisor.ErrUnavailable):
		c.item("libvirt", "", err,
			"install libvirt-daemon-system, and systemctl enable --now libvirtd.socket or, with the modular daemons, virtqemud.socket")
	case err != nil:
		c.item("libvirt", "", err, "install QEMU for this architecture, mend KVM or set accelerator: emulation, and restart libvirt")
	default:
		c.item("libvirt", fmt.Sprintf("%s, with QEMU %s and a CPU like %s", facts.LibvirtVersion, facts.QEMUVersion, facts.CPU.Model), nil, "")
		return facts
	}
	return new(hypervisor.Facts)
}

func (c *checklist) site(config *daemon.Config, facts *hypervisor.Facts) {
	mtus := host.MeasureMTUs(config.Networks)
	for _, name := range slices.Sorted(maps.Keys(config.Networks)) {
		network := config.Networks[name]
		c.item("network "+name, fmt.Sprintf("%s, with an MTU of %d", network.Bridge, mtus[name]), network.Check(),
			"set up the bridge in the host's network configuration, with vlan_filtering if it has a VLAN")
	}
	files := host.TLSDir(config.QEMUTLSDir)
	var err error
	_, end := files.Validity(config.Credentials.CA())
	if time.Now().After(end) {
		err = fmt.Errorf("%s has no client-cert.pem that is valid", files)
	} else {
		err = storage.As(facts.QEMUUser, func() error {
			_, err := os.ReadFile(files.ClientKey())
			return err
		})
	}
	if files.BelongsToOperator() {
		c.item("QEMU's certificate", "your own, in "+string(files), err,
			"renew yours, for the name "+config.Credentials.Identity.ServerName()+", or empty the directory for the agent to fill")
	} else {
		c.item("QEMU's certificate", "until "+end.Format(time.DateOnly), err,
			"start the agent, which gets one from the cluster; its log says if it cannot; QEMU's user has to be able to enter the directory")
	}
	if path, exists := files.DHParams(); err == nil && !exists {
		remedy := "restart the agent, which writes it"
		if files.BelongsToOperator() {
			remedy = "openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048 -out " + path
		}
		c.warn("QEMU's TLS parameters", "there is no "+path+", so QEMU takes time to make some for every migration to this host", remedy)
	}
}

// port checks that the agent's port is free, or that the agent itself answers on it.
func (c *checklist) port(ctx context.Context, config *daemon.Config) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: config.Credentials.ToHost(config.Credentials.Identity.Name)}
	found := "the agent answers at " + config.Peer.Advertise
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", config.Peer.Listen)
	if err == nil {
		found, err = config.Peer.Listen+" is free, as the agent is not running", listener.Close()
	} else if conn, errDial := dialer.DialContext(ctx, "tcp", config.Peer.Advertise); errDial == nil {
		err = conn.Close()
	} else {
		err = fmt.Errorf("%w, and the agent does not answer at %s: %w", err, config.Peer.Advertise, errDial)
	}
	c.item("port", found, err, "stop what holds the port, or correct peer.listen and peer.advertise")

	if net.ParseIP(config.MigrationAddress) != nil {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(config.MigrationAddress, "0"))
		if err == nil {
			err = listener.Close()
		}
		c.item("migration address", config.MigrationAddress+", whose ports 49152 to 49215 other hosts have to reach", err,
			"set migrationAddress to an address of this host")
	}
}

func (c *checklist) cluster(ctx context.Context, config *daemon.Config, facts *hypervisor.Facts) {
	var answer *nodev1.CheckResponse
	var skew time.Duration
	for _, address := range config.Coordinators {
		conn, err := client.Connect(address, config.Credentials.ToCoordinator())
		if err == nil {
			asking, cancel := context.WithTimeout(ctx, checkTimeout)
			var response *nodev1.CheckResponse
			response, err = nodev1.NewSessionServiceClient(conn).Check(asking, &nodev1.CheckRequest{Uuid: facts.UUID})
			if err == nil {
				answer, skew = response, time.Since(response.GetTime().AsTime()).Abs()
			}
			cancel()
			_ = conn.Close() // it fails only if it is closed already
		}
		c.item("coordinator "+address, "", err,
			"start it, and open its port in any firewall; if a certificate is refused, check the clock, and then join again")
	}
	if answer == nil {
		return
	}
	var err error
	if skew > maxSkew {
		err = fmt.Errorf("it is %s from a coordinator's", skew.Round(time.Second))
	}
	c.item("clock", "within "+maxSkew.String()+" of a coordinator's", err, "timedatectl set-ntp true, here and on the coordinators")
	err = nil
	if len(answer.GetTwins()) > 0 {
		err = fmt.Errorf("%s is also that of %s, so no guest can migrate between them", facts.UUID, spelling.List(answer.GetTwins(), "and"))
	}
	if facts.UUID != "" {
		c.item("UUID", facts.UUID, err,
			"set host_uuid in /etc/libvirt/libvirtd.conf, or virtqemud.conf, to the output of uuidgen, and restart libvirt")
	}
}
