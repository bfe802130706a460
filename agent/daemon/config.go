package daemon

import (
	"cmp"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/spelling"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	defaultDataDir    = "/var/lib/drover/agent"
	defaultPeerPort   = "7422"
	defaultSocket     = "/run/libvirt/libvirt-sock"
	defaultReserve    = "512Mi"
	defaultOvercommit = 4
	maxOvercommit     = 100
)

// Config is an agent's configuration, checked and with its defaults filled in.
type Config struct {
	DataDir       string
	Credentials   *pki.Credentials
	Coordinators  []string
	Peer          service.Endpoint
	LibvirtSocket string
	Accelerator   droverv1.Accelerator
	Pools         map[string]storage.Pool
	// Bridges maps the name of a network to its bridge.
	Bridges                         map[string]string
	Reserved                        quantity.Resources
	CPUOvercommit, MemoryOvercommit float64
	Logger                          hclog.Logger
}

// LoadConfig reads a configuration file.
func LoadConfig(path string) (*Config, error) {
	file, given := service.File(path), new(configv1.Agent)
	err := file.Read(given)
	if err != nil {
		return nil, err
	}
	config := &Config{
		DataDir:       file.Path(cmp.Or(given.GetDataDir(), defaultDataDir)),
		LibvirtSocket: file.Path(cmp.Or(given.GetLibvirtSocket(), defaultSocket)),
		Accelerator:   cmp.Or(given.GetAccelerator(), droverv1.Accelerator_ACCELERATOR_KVM),
		Logger:        service.NewLogger("agent", spelling.Of(given.GetLogLevel())),
	}
	if err := config.readAllowance(file, given); err != nil {
		return nil, err
	}
	if config.Credentials, err = file.Credentials(given.GetTls(), pki.Host); err != nil {
		return nil, err
	}
	if config.Peer, err = file.Endpoint("peer", given.GetPeer(), defaultPeerPort); err != nil {
		return nil, err
	}
	if len(given.GetCoordinators()) == 0 {
		return nil, file.Errorf("coordinators", "list the address of each coordinator")
	}
	for i, address := range given.GetCoordinators() {
		if address, err = file.Address(fmt.Sprintf("coordinators[%d]", i), address, client.DefaultPort); err != nil {
			return nil, err
		}
		config.Coordinators = append(config.Coordinators, address)
	}
	return config, config.readSite(file, given)
}

func (c *Config) readAllowance(file service.File, given *configv1.Agent) (err error) {
	c.CPUOvercommit, c.MemoryOvercommit = cmp.Or(given.GetCpuOvercommit(), defaultOvercommit), cmp.Or(given.GetMemoryOvercommit(), 1)
	for field, ratio := range map[string]float64{"cpuOvercommit": c.CPUOvercommit, "memoryOvercommit": c.MemoryOvercommit} {
		if ratio < 0 || ratio > maxOvercommit {
			return file.Errorf(field, "%g is not between 0 and %d", ratio, maxOvercommit)
		}
	}
	if c.Reserved.Memory, err = quantity.ParseBytes(cmp.Or(given.GetReservedMemory(), defaultReserve)); err != nil {
		return file.Errorf("reservedMemory", "%w", err)
	}
	if c.Reserved.CPU, err = quantity.ParseCPU(cmp.Or(given.GetReservedCpu(), "0")); err != nil {
		return file.Errorf("reservedCPU", "%w", err)
	}
	return nil
}

func (c *Config) readSite(file service.File, given *configv1.Agent) error {
	c.Pools, c.Bridges = map[string]storage.Pool{}, map[string]string{}
	for i, pool := range given.GetPools() {
		if _, again := c.Pools[pool.GetName()]; again || pool.GetName() == "" || pool.GetPath() == "" {
			return file.Errorf(fmt.Sprintf("pools[%d]", i), "a pool needs a name of its own and a path")
		}
		c.Pools[pool.GetName()] = storage.Pool{Name: pool.GetName(), Dir: file.Path(pool.GetPath())}
	}
	for i, network := range given.GetNetworks() {
		if _, again := c.Bridges[network.GetName()]; again || network.GetName() == "" || network.GetBridge() == "" {
			return file.Errorf(fmt.Sprintf("networks[%d]", i), "a network needs a name of its own and a bridge")
		}
		c.Bridges[network.GetName()] = network.GetBridge()
	}
	return nil
}
