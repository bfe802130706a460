package lab

import (
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/pki"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

const (
	coordinatorConfig = "coordinator.yaml"
	agentConfig       = "agent.yaml"
	authorityKeyFile  = "ca.key"

	// snapshotThreshold is so low that even a short session restarts from a snapshot.
	snapshotThreshold = 16
)

func (l *Lab) prepareCoordinator(authority *pki.Authority, name string) error {
	if err := issue(authority, pki.Identity{Role: pki.Coordinator, Name: name}, l.dir.coordinator(name)); err != nil {
		return err
	}
	_, key := authority.Files()
	if err := pki.WriteFile(l.dir.coordinator(name, authorityKeyFile), key, 0o600); err != nil {
		return err
	}
	if l.Simulated() {
		return writeConfig(l.dir.coordinator(name, coordinatorConfig), l.configureSimulated(name))
	}
	config := &configv1.Coordinator{
		DataDir:             inside.coordinator(name, "data"),
		Tls:                 tlsIn(inside.coordinator(name)),
		Api:                 &configv1.Endpoint{Listen: l.endpoint(name, apiPort).String()},
		Raft:                &configv1.Endpoint{Listen: l.endpoint(name, raftPort).String()},
		SnapshotThreshold:   snapshotThreshold,
		AuthorityKey:        inside.coordinator(name, authorityKeyFile),
		CertificateLifetime: durationpb.New(authority.Lifetime),
		MetricsListen:       l.Address(name).String(),
		FencingFile:         inside.path(coordinatorsDir, fencingConfig),
	}
	for _, member := range l.plan.Coordinators {
		config.InitialMembers = append(config.InitialMembers, &configv1.Member{Name: member, Address: l.endpoint(member, raftPort).String()})
	}
	return writeConfig(l.dir.coordinator(name, coordinatorConfig), config)
}

func (l *Lab) configureAgent(host string) error {
	return writeConfig(l.dir.host(host, agentConfig), &configv1.Agent{
		DataDir:      inside.host(host, "data"),
		Tls:          tlsIn(inside.host(host)),
		Coordinators: l.apiAddresses(),
		Peer:         &configv1.Endpoint{Listen: l.endpoint(host, peerPort).String()},
		Accelerator:  l.plan.Accelerator,
		Pools: []*configv1.Pool{
			{Name: Pool, Path: inside.path(poolDir), Shared: true}, {Name: LocalPool, Path: inside.host(host, localPoolDir)},
		},
		QemuTlsDir:    "/etc/libvirt/tls",
		MetricsListen: l.Address(host).String(),
		MediaDir:      inside.host(host, "media"),
		Networks:      []*configv1.Network{{Name: Network, Bridge: supervisor.Bridge}},
	})
}

func writeConfig(path string, config proto.Message) error {
	text, err := manifest.ConfigYAML(config)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}
