package daemon

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/agent/hook"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/storage/san"
	"github.com/drover-kvm/drover/agent/tpm"
	"github.com/drover-kvm/drover/agent/watchdog"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/validate"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The ports that an agent listens on unless its configuration names others.
const (
	DefaultPeerPort    = "7422"
	DefaultMetricsPort = "7424"
)

const (
	defaultDataDir    = "/var/lib/drover/agent"
	defaultMediaDir   = "/var/lib/drover/media"
	defaultCephConfig = "/etc/ceph/ceph.conf"
	maxVLAN           = 4094
	defaultQEMUTLSDir = "/etc/pki/qemu"
	defaultReserve    = "512Mi"
	defaultOvercommit = 4
	maxOvercommit     = 100
)

// Config is an agent's configuration, checked and with its defaults filled in.
type Config struct {
	DataDir      string
	Credentials  *pki.Credentials
	Coordinators []string
	Peer         service.Endpoint
	// LibvirtSocket is "" to use whichever of libvirt's usual sockets answers.
	LibvirtSocket             string
	QEMUTLSDir, MetricsListen string
	// VMMetrics is set if the metrics have the figures of each VM.
	VMMetrics   bool
	Accelerator droverv1.Accelerator
	Pools       map[string]storage.Pool
	Media       storage.Media
	Networks    map[string]host.Network
	// MigrationAddress has no port.
	MigrationAddress string
	// OnlyMigrationAddress is set if QEMU listens on no other.
	OnlyMigrationAddress bool
	// QEMUUser is shared with the pools. It may be nil.
	QEMUUser                        *storage.QEMUUser
	Reserved                        quantity.Resources
	CPUOvercommit, MemoryOvercommit float64
	CPUs                            hardware.CPUSets
	// PCIDevices has those that are offered, in lower case.
	PCIDevices []string
	// Watchdog is nil unless the host fences itself.
	Watchdog *watchdog.Settings
	Logger   hclog.Logger
	Machine
}

// Machine is what an agent takes from the machine and not from its file, so that a simulation can stand in for it.
type Machine struct {
	BootID     string
	Sys        fs.FS
	ConsoleDir string
	TPMs       tpm.Dir
	// SharesDisk is set when thousands of simulated agents use one disk. Their journals are then not synced.
	SharesDisk bool
	// Handshakes, if it is set, limits how many TLS handshakes with coordinators are under way at once. Simulated hosts share one.
	Handshakes chan struct{}
	// Dialer and Listen reach the network. They are nil for TCP.
	Dialer client.Dialer
	Listen service.ListenFunc
	// BeforeStep, if it is set, is called before each step of a hand-over, so that a test can stop the agent there.
	BeforeStep func(ctx context.Context, step string)
	// OnStart, if it is set, is given a function that ends the agent as SIGKILL would: its journal takes no
	// more writes, and it waits for nothing.
	OnStart func(kill func())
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
		Media:         storage.Media(file.Path(cmp.Or(given.GetMediaDir(), defaultMediaDir))),
		LibvirtSocket: file.Path(given.GetLibvirtSocket()),
		QEMUTLSDir:    file.Path(cmp.Or(given.GetQemuTlsDir(), defaultQEMUTLSDir)),
		Accelerator:   cmp.Or(given.GetAccelerator(), droverv1.Accelerator_ACCELERATOR_KVM),
		VMMetrics:     given.VmMetrics == nil || given.GetVmMetrics(),
		Logger:        service.NewLogger("agent", given.GetLogLevel(), given.GetLogFormat()),
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("tell this boot of the host from others: %w", err)
	}
	// Consoles are recorded beside libvirt's own logs, where its security policies let them be written.
	config.Machine = Machine{BootID: strings.TrimSpace(string(boot)), Sys: os.DirFS("/sys"), ConsoleDir: "/var/log/libvirt/qemu"}
	config.TPMs, config.BeforeStep = tpm.LibvirtDir, hook.Reach
	if err := cmp.Or(config.readAllowance(file, given), config.readOffer(file, given), config.readWatchdog(file, given)); err != nil {
		return nil, err
	}
	config.Credentials, err = file.Credentials(given.GetTls(), pki.Host)
	if err != nil {
		return nil, err
	}
	config.MetricsListen, err = file.Optional("metricsListen", given.GetMetricsListen(), DefaultMetricsPort)
	if err != nil {
		return nil, err
	}
	config.Peer, err = file.Endpoint("peer", given.GetPeer(), DefaultPeerPort)
	if err != nil {
		return nil, err
	}
	config.OnlyMigrationAddress = given.GetMigrationAddress() != ""
	config.MigrationAddress = given.GetMigrationAddress()
	if config.MigrationAddress == "" {
		config.MigrationAddress, _, _ = net.SplitHostPort(config.Peer.Advertise) // Endpoint has checked it
	} else if ip := net.ParseIP(config.MigrationAddress); ip == nil || ip.IsUnspecified() {
		return nil, file.Errorf("migrationAddress", "%q is not an IP address of a host; give no port", config.MigrationAddress)
	}
	if len(given.GetCoordinators()) == 0 {
		return nil, file.Errorf("coordinators", "list the address of each coordinator")
	}
	for i, address := range given.GetCoordinators() {
		address, err = file.Address(fmt.Sprintf("coordinators[%d]", i), address, client.DefaultPort)
		if err != nil {
			return nil, err
		}
		config.Coordinators = append(config.Coordinators, address)
	}
	return config, config.ReadSite(file, given)
}

// KnownPools returns the directory in which the agent remembers the IDs of its pools.
func (c *Config) KnownPools() storage.KnownIDs {
	return storage.KnownIDs(filepath.Join(c.DataDir, "pools"))
}

// readAllowance reads how much of the host is offered to VMs.
func (c *Config) readAllowance(file service.File, given *configv1.Agent) (err error) {
	c.CPUOvercommit = cmp.Or(given.GetCpuOvercommit(), defaultOvercommit)
	c.MemoryOvercommit = cmp.Or(given.GetMemoryOvercommit(), 1)
	checkRatio := func(field string, ratio float64) error {
		if ratio < 0 || ratio > maxOvercommit {
			return file.Errorf(field, "%g is not between 0 and %d", ratio, maxOvercommit)
		}
		return nil
	}
	if err := cmp.Or(checkRatio("cpuOvercommit", c.CPUOvercommit), checkRatio("memoryOvercommit", c.MemoryOvercommit)); err != nil {
		return err
	}
	c.Reserved.Memory, err = quantity.ParseBytes(cmp.Or(given.GetReservedMemory(), defaultReserve))
	if err != nil {
		return file.Errorf("reservedMemory", "%w", err)
	}
	c.Reserved.CPU, err = quantity.ParseCPU(cmp.Or(given.GetReservedCpu(), "0"))
	if err != nil {
		return file.Errorf("reservedCPU", "%w", err)
	}
	return nil
}

// readOffer reads which CPUs and devices the host offers to particular guests.
func (c *Config) readOffer(file service.File, given *configv1.Agent) (err error) {
	online := hardware.OnlineCPUs(c.Sys)
	c.CPUs.Dedicated, err = readCPUs(given.GetDedicatedCpus(), online)
	if err != nil {
		return file.Errorf("dedicatedCPUs", "%w", err)
	}
	c.CPUs.Shared, err = readCPUs(given.GetSharedCpus(), online)
	if err != nil {
		return file.Errorf("sharedCPUs", "%w", err)
	}
	if both := c.CPUs.Shared.Intersection(c.CPUs.Dedicated); !both.IsEmpty() {
		return file.Errorf("sharedCPUs", "%s cannot also be in dedicatedCPUs", both)
	}
	if shared, _ := c.CPUs.Split(online); shared.IsEmpty() && c.CPUs.IsSplit() {
		return file.Errorf("dedicatedCPUs", "leave at least one CPU for the host itself and for the guests that share theirs")
	}
	for i, device := range given.GetPciDevices() {
		field := fmt.Sprintf("pciDevices[%d]", i)
		if violations := validate.PCIDevice(field, device); len(violations) > 0 {
			return file.Errorf(field, "%s", violations[0].Message)
		}
		c.PCIDevices = append(c.PCIDevices, strings.ToLower(device))
	}
	return nil
}

func (c *Config) readWatchdog(file service.File, given *configv1.Agent) error {
	w := given.GetWatchdog()
	if w == nil {
		return nil
	}
	path := file.Path(cmp.Or(w.GetDevice(), "/dev/watchdog0"))
	c.Watchdog = &watchdog.Settings{
		Device: &watchdog.KernelDevice{Path: path, Sys: c.Sys}, Name: path, Timeout: watchdog.DefaultTimeout, Lease: watchdog.DefaultLease,
	}
	read := func(field string, given *durationpb.Duration, into *time.Duration, least, most time.Duration) error {
		if given != nil {
			*into = given.AsDuration()
		}
		if *into < least || *into > most || *into%time.Second != 0 {
			return file.Errorf("watchdog."+field, "must be a whole number of seconds from %.0fs to %.0fs", least.Seconds(), most.Seconds())
		}
		return nil
	}
	// A shorter lease would not outlast a leader that vanishes, which an agent takes 15 s to give up.
	return cmp.Or(read("timeout", w.GetTimeout(), &c.Watchdog.Timeout, 5*time.Second, 5*time.Minute),
		read("lease", w.GetLease(), &c.Watchdog.Lease, 25*time.Second, time.Hour))
}

func readCPUs(text string, online cpuset.CPUSet) (cpuset.CPUSet, error) {
	cpus, err := validate.ParseCPUs(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		return cpus, err
	}
	if absent := cpus.Difference(online); !absent.IsEmpty() {
		return cpus, fmt.Errorf("this host has the CPUs %s online, and not %s", online, absent)
	}
	return cpus, nil
}

// ReadSite fills in the pools and the networks from a file's content.
func (c *Config) ReadSite(file service.File, given *configv1.Agent) error {
	c.Pools = map[string]storage.Pool{}
	c.Networks = map[string]host.Network{}
	c.QEMUUser = new(storage.QEMUUser)
	return cmp.Or(c.readPools(file, given), c.readNetworks(file, given))
}

func (c *Config) readPools(file service.File, given *configv1.Agent) error {
	for i, pool := range given.GetPools() {
		name, rbd := pool.GetName(), pool.GetRbd()
		places := slices.DeleteFunc([]bool{pool.GetPath() != "", rbd != nil, len(pool.GetLuns()) > 0}, func(given bool) bool { return !given })
		switch _, again := c.Pools[name]; {
		case again || name == "" || len(places) != 1:
			return file.Errorf(fmt.Sprintf("pools[%d]", i), "a pool needs a name of its own and a path, or rbd or luns in place of that")
		case len(pool.GetLuns()) > 0:
			luns := san.LUNs{Name: name, Sys: os.DirFS("/sys"), Dev: "/dev"}
			for j, text := range pool.GetLuns() {
				wwn, ok := san.NormalWWN(text)
				if !ok {
					return file.Errorf(fmt.Sprintf("pools[%d].luns[%d]", i, j),
						"%q is not a WWN of 16 or 32 hexadecimal digits; see lsblk -o NAME,WWN", text)
				}
				luns.Offered = append(luns.Offered, wwn)
			}
			c.Pools[name] = luns
		case rbd == nil:
			c.Pools[name] = storage.Directory{Name: name, Path: file.Path(pool.GetPath()), Local: !pool.GetShared(), QEMU: c.QEMUUser}
		case !object.IsPlainName(rbd.GetPool()):
			return file.Errorf(fmt.Sprintf("pools[%d].rbd", i), "give Ceph's name for the pool")
		case rbd.GetSecret() == "" && cmp.Or(rbd.GetUser(), "admin") != "admin":
			return file.Errorf(fmt.Sprintf("pools[%d].rbd", i), "libvirt takes a user other than admin only with a secret")
		default:
			access := domain.CephAccess{
				Config: file.Path(cmp.Or(rbd.GetConfig(), defaultCephConfig)), User: cmp.Or(rbd.GetUser(), "admin"), Secret: rbd.GetSecret(),
			}
			c.Pools[name] = storage.RBD{Name: name, CephPool: rbd.GetPool(), CephAccess: access}
		}
	}
	return nil
}

func (c *Config) readNetworks(file service.File, given *configv1.Agent) error {
	for i, network := range given.GetNetworks() {
		if _, again := c.Networks[network.GetName()]; again || network.GetName() == "" || network.GetBridge() == "" {
			return file.Errorf(fmt.Sprintf("networks[%d]", i), "a network needs a name of its own and a bridge")
		}
		if network.GetVlan() > maxVLAN {
			return file.Errorf(fmt.Sprintf("networks[%d].vlan", i), "must be from 1 to %d", maxVLAN)
		}
		c.Networks[network.GetName()] = host.Network{Bridge: network.GetBridge(), VLAN: uint16(network.GetVlan())}
	}
	return nil
}
