package setup

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// defaultPool is inside libvirt's own directory for images, which its security policies let QEMU use.
const defaultPool = "/var/lib/libvirt/images/drover"

const configHeader = "docs/configuration.md lists every field. A relative path is relative to this file."

func joinCommand() service.Command {
	return service.Command{
		Name: "join", Operands: "SERVER --token TOKEN", Summary: "make this machine a host of a cluster, or give it a new certificate",
		Example: "join 192.0.2.11 --token drover1.… --network lan=br0 --shared-pool nfs=/mnt/vms", Prepare: prepareJoin,
	}
}

// pairFlag defines a flag that takes NAME=VALUE, and can be repeated.
func pairFlag(flags *flag.FlagSet, name, usage string, add func(name, value string) error) {
	flags.Func(name, usage, func(text string) error {
		name, value, _ := strings.Cut(text, "=")
		if !object.IsPlainName(name) || value == "" {
			return errors.New("give a name of letters and digits, '=' and a value")
		}
		return add(name, value)
	})
}

func siteFlags(flags *flag.FlagSet) *configv1.Agent {
	config := new(configv1.Agent)
	pool := func(shared bool) func(name, path string) error {
		return func(name, path string) error {
			path, err := filepath.Abs(path)
			config.Pools = append(config.Pools, &configv1.Pool{Name: name, Path: path, Shared: shared})
			return err
		}
	}
	pairFlag(flags, "pool", "a directory of this host's for disks, as `NAME=PATH` (default: local="+defaultPool+")", pool(false))
	pairFlag(flags, "shared-pool", "a directory that other hosts mount too, as `NAME=PATH`", pool(true))
	pairFlag(flags, "network", "a bridge that guests can join, as `NAME=BRIDGE`", func(name, bridge string) error {
		config.Networks = append(config.Networks, &configv1.Network{Name: name, Bridge: bridge})
		return nil
	})
	flags.BoolFunc("emulate", "run guests without KVM, which is slow", func(string) error {
		config.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
		return nil
	})
	return config
}

func prepareJoin(flags *flag.FlagSet) service.Work {
	setup, readToken, config := service.SetupFlags(flags), service.TokenFlag(flags), siteFlags(flags)
	return func(ctx context.Context, call service.Call) error {
		token, err := readToken(call)
		if err != nil {
			return err
		}
		if err := service.CheckToken(token, pki.Host); err != nil {
			return err
		}
		// A host that joins again keeps its configuration.
		again := call.File.Exists()
		if again {
			config = new(configv1.Agent)
			err = call.File.Read(config)
		} else {
			err = completeConfig(call, setup, config)
		}
		if err != nil {
			return err
		}
		files := call.File.Files(config.GetTls())
		joined, err := client.Join(ctx, client.Joining{Servers: call.Args[0], Token: token, Name: setup.Name, Files: files})
		if err != nil {
			return err
		}
		config.Coordinators = joined.GetServers()
		if again {
			fmt.Fprintf(call.Stdout, "%s is kept as it is.\n", call.File)
		} else if err := call.File.Write(configHeader, config); err != nil {
			return err
		}
		loaded, err := daemon.LoadConfig(string(call.File))
		if err != nil {
			return err
		}
		name := loaded.Credentials.Identity.Name
		fmt.Fprintf(call.Stdout, "Joined as the host %s. If it does not become Ready, drover-agent check says why.\n", name)
		_, err = setup.Start(ctx, call)
		return err
	}
}

// completeConfig fills in everything of a new configuration except its coordinators.
func completeConfig(call service.Call, setup *service.Setup, config *configv1.Agent) (err error) {
	if err := setup.FindAddress(cmp.Or(client.SplitServers(call.Args[0])...)); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(client.WithPort(setup.Advertise, daemon.DefaultPeerPort))
	config.Peer = &configv1.Endpoint{Listen: ":" + port, Advertise: net.JoinHostPort(host, port)}
	if net.ParseIP(host).IsLoopback() {
		config.Peer.Listen = config.GetPeer().GetAdvertise()
	}
	if _, err := call.File.Endpoint("--advertise", config.GetPeer(), daemon.DefaultPeerPort); err != nil {
		return service.Wrongf("%w", err)
	}
	if err := new(daemon.Config).ReadSite(call.File, config); err != nil {
		return service.Wrongf("two pools, or two networks, have the same name")
	}
	if setup.DataDir != "" {
		config.DataDir, err = filepath.Abs(setup.DataDir)
		if err != nil {
			return err
		}
		config.MediaDir = config.GetDataDir() + "-media"
	}
	if call.Usual {
		config.MetricsListen = "127.0.0.1:" + daemon.DefaultMetricsPort
	}
	if call.Usual && len(config.GetPools()) == 0 {
		config.Pools = []*configv1.Pool{{Name: "local", Path: defaultPool}}
		err = os.MkdirAll(defaultPool, 0o711)
	}
	if err == nil {
		config.Tls, _, err = call.File.Identity("agent")
	}
	return err
}
