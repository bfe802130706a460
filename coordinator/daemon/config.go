package daemon

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/coordinator/fence"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	defaultDataDir           = "/var/lib/drover/coordinator"
	defaultSnapshotThreshold = 8192
	defaultMetricsPort       = "7423"
	leastLifetime            = 3 * time.Second
)

// Config is a coordinator's configuration, checked and with its defaults filled in.
type Config struct {
	DataDir     string
	Credentials *pki.Credentials
	API, Raft   service.Endpoint
	// InitialMembers is empty for a coordinator that is to join a cluster.
	InitialMembers    []*droverv1.Member
	SnapshotThreshold uint64
	Fencing           leader.Fencer
	// Authority is nil if the configuration does not give its key.
	Authority     *pki.Authority
	MetricsListen string
	Profiling     bool
	Logger        hclog.Logger
	// Dialer and Listen reach the network. They are nil for TCP.
	Dialer client.Dialer
	Listen service.ListenFunc
}

// LoadConfig reads a configuration file.
func LoadConfig(path string) (*Config, error) {
	file, given := service.File(path), new(configv1.Coordinator)
	err := file.Read(given)
	if err != nil {
		return nil, err
	}
	config := &Config{
		DataDir:           file.Path(cmp.Or(given.GetDataDir(), defaultDataDir)),
		SnapshotThreshold: cmp.Or(given.GetSnapshotThreshold(), defaultSnapshotThreshold),
		Profiling:         given.GetProfiling(),
		Logger:            service.NewLogger("coordinator", given.GetLogLevel(), given.GetLogFormat()),
	}
	fencing := fence.File(file.Path(given.GetFencingFile()))
	if err := fencing.Check(); err != nil {
		return nil, err
	}
	config.Fencing = fencing
	if given.GetJoin() && len(given.GetInitialMembers()) > 0 {
		return nil, file.Errorf("join", "a coordinator either forms a cluster with initialMembers, or joins one; leave one of them out")
	}
	config.MetricsListen, err = file.Optional("metricsListen", given.GetMetricsListen(), defaultMetricsPort)
	if err != nil {
		return nil, err
	}
	config.Authority, err = readAuthority(file, given)
	if err != nil {
		return nil, err
	}
	config.Credentials, err = file.Credentials(given.GetTls(), pki.Coordinator)
	if err != nil {
		return nil, err
	}
	config.API, err = file.Endpoint("api", given.GetApi(), client.DefaultPort)
	if err != nil {
		return nil, err
	}
	config.InitialMembers, err = readMembers(file, given.GetInitialMembers(), config.Credentials.Identity.Name)
	if err != nil {
		return nil, err
	}

	// Raft's address defaults to this member's entry in initialMembers, or else to the API's host.
	raft := &configv1.Endpoint{Listen: given.GetRaft().GetListen(), Advertise: given.GetRaft().GetAdvertise()}
	self := slices.IndexFunc(config.InitialMembers, func(m *droverv1.Member) bool { return m.GetName() == config.Credentials.Identity.Name })
	if self >= 0 {
		raft.Advertise = cmp.Or(raft.GetAdvertise(), config.InitialMembers[self].GetRaftAddress())
	} else if raft.GetListen() == "" && raft.GetAdvertise() == "" {
		raft.Advertise, _, _ = net.SplitHostPort(config.API.Advertise)
	}
	config.Raft, err = file.Endpoint("raft", raft, replica.DefaultPort)
	if err != nil {
		return nil, err
	}
	if self < 0 && !given.GetJoin() {
		config.InitialMembers = []*droverv1.Member{{Name: config.Credentials.Identity.Name, RaftAddress: config.Raft.Advertise}}
	}
	return config, nil
}

// readAuthority loads the authority. It also renews the coordinator's own certificate, if that expired while it was stopped.
func readAuthority(file service.File, given *configv1.Coordinator) (*pki.Authority, error) {
	if given.GetAuthorityKey() == "" {
		return nil, nil
	}
	files := file.Files(given.GetTls())
	cert, errCert := os.ReadFile(files.CA)
	key, errKey := os.ReadFile(file.Path(given.GetAuthorityKey()))
	authority, err := pki.ParseAuthority(cert, key)
	if err := cmp.Or(errCert, errKey, err); err != nil {
		return nil, file.Errorf("authorityKey", "%w", err)
	}
	if lifetime := given.GetCertificateLifetime(); lifetime != nil {
		authority.Lifetime = lifetime.AsDuration()
		if authority.Lifetime < leastLifetime {
			return nil, file.Errorf("certificateLifetime", "must be at least %s", leastLifetime)
		}
	}
	data, _ := os.ReadFile(files.Cert) // File.Credentials reports an unreadable file later
	if own, err := pki.ParseCertificate(data); err == nil && time.Now().After(own.NotAfter) {
		if id, _ := pki.IdentityOf(own); id.Role == pki.Coordinator {
			data, err = authority.Sign(id, own.PublicKey, time.Now())
			if err == nil {
				err = pki.WriteFile(files.Cert, data, 0o644)
			}
			return authority, err
		}
	}
	return authority, nil
}

func readMembers(file service.File, given []*configv1.Member, self string) ([]*droverv1.Member, error) {
	if !slices.Contains([]int{0, 1, 3, 5}, len(given)) {
		return nil, file.Errorf("initialMembers", "a cluster has one, three or five members, not %d", len(given))
	}
	var members []*droverv1.Member
	var names, addresses []string
	for i, m := range given {
		field := fmt.Sprintf("initialMembers[%d]", i)
		address, err := file.Address(field+".address", m.GetAddress(), replica.DefaultPort)
		switch {
		case err != nil:
			return nil, err
		case m.GetName() == "" || m.GetAddress() == "":
			return nil, file.Errorf(field, "a member needs a name and an address")
		case slices.Contains(names, m.GetName()) || slices.Contains(addresses, address):
			return nil, file.Errorf(field, "another member has the same name or address")
		}
		members = append(members, &droverv1.Member{Name: m.GetName(), RaftAddress: address})
		names, addresses = append(names, m.GetName()), append(addresses, address)
	}
	if len(given) > 0 && !slices.Contains(names, self) {
		return nil, file.Errorf("initialMembers", "it must include %s, the name in this coordinator's certificate", self)
	}
	return members, nil
}
