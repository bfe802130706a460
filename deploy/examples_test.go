package deploy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	agent "github.com/drover-kvm/drover/agent/daemon"
	coordinator "github.com/drover-kvm/drover/coordinator/daemon"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// install puts an example, with old replaced by changed, in a directory that has its certificates.
func install(t *testing.T, example, old, changed string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/pki", 0o700))
	authority, err := pki.NewAuthority()
	check(t, err)
	for _, id := range []pki.Identity{{Role: pki.Coordinator, Name: "c1"}, {Role: pki.Host, Name: "h1"}} {
		pem, err := authority.Issue(id)
		check(t, err)
		stem := filepath.Join(dir, "pki", string(id.Role))
		check(t, pem.Write(pki.Files{CA: dir + "/pki/ca.pem", Cert: stem + ".pem", Key: stem + ".key"}))
	}
	text, err := os.ReadFile(example)
	check(t, err)
	if !strings.Contains(string(text), old) {
		t.Fatalf("%s has no %q", example, old)
	}
	path := filepath.Join(dir, example)
	check(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), old, changed)), 0o600))
	return path
}

func TestTheCoordinatorsExample(t *testing.T) {
	config, err := coordinator.LoadConfig(install(t, "coordinator.yaml", "", ""))
	check(t, err)
	if config.API.Listen != ":7420" || config.API.Advertise != "192.0.2.11:7420" || config.Raft.Advertise != "192.0.2.11:7421" ||
		len(config.InitialMembers) != 3 {
		t.Errorf("got %+v", config)
	}
}

func TestTheAgentsExample(t *testing.T) {
	config, err := agent.LoadConfig(install(t, "agent.yaml", "", ""))
	check(t, err)
	if config.Peer.Advertise != "192.0.2.101:7422" || config.Coordinators[2] != "192.0.2.13:7420" || config.Networks["lan"].Bridge != "br0" {
		t.Errorf("got %+v", config)
	}
	if config.Accelerator.String() != "ACCELERATOR_KVM" {
		t.Errorf("the default accelerator is %s", config.Accelerator)
	}
}

func TestTheVMsExample(t *testing.T) {
	text, err := os.ReadFile("vm.yaml")
	check(t, err)
	documents, err := manifest.Read("vm.yaml", text)
	check(t, err)
	if violations := validate.Object(documents[0].Object); len(violations) > 0 {
		t.Error(violations)
	}
}

func TestAMistakeInAConfigurationIsNamed(t *testing.T) {
	for _, c := range []struct{ example, old, changed, want string }{
		{"coordinator.yaml", "  - {name: c3, address: 192.0.2.13}\n", "", "one, three or five members, not 2"},
		{"coordinator.yaml", "name: c1", "name: c9", "it must include c1"},
		{"coordinator.yaml", "name: c3", "name: c2", "same name or address"},
		{"coordinator.yaml", "advertise: 192.0.2.11", "listen: 0.0.0.0", "api.advertise: set it"},
		{"coordinator.yaml", "pki/coordinator.", "pki/host.", "needs the role coordinator"},
		{"coordinator.yaml", "initialMembers", "initalMembers", "did you mean initialMembers?"},
		{"agent.yaml", "  key: pki/host.key\n", "", "no key is given, and every connection uses mutual TLS"},
		{"agent.yaml", "192.0.2.13", "'192.0.2.13:http'", "coordinators[2]"},
		{"agent.yaml", "pools:", "accelerator: tcg\npools:", `"tcg" is not one of kvm or emulation`},
		{"agent.yaml", "pools:", "reservedMemory: lots\npools:", "reservedMemory"},
		{"agent.yaml", ", bridge: br0", "", "networks[0]"},
	} {
		path := install(t, c.example, c.old, c.changed)
		_, err := agent.LoadConfig(path)
		if c.example == "coordinator.yaml" {
			_, err = coordinator.LoadConfig(path)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %q: got %v, want an error with %q", c.example, c.changed, err, c.want)
		}
	}
}
