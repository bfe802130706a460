package lab_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/pki"
)

// features returns all that a host's hypervisor can give a guest.
func features(t *testing.T, l *lab.Lab, host string) (names []string) {
	t.Helper()
	var cpu libvirtxml.DomainCPU
	must(t, cpu.Unmarshal(output(t, l, host, "sh", "-c",
		"virsh domcapabilities --virttype qemu | virsh hypervisor-cpu-baseline --virttype qemu --features /dev/stdin")))
	for _, feature := range cpu.Features {
		if feature.Policy == "require" {
			names = append(names, feature.Name)
		}
	}
	return names
}

// boot starts the lab's guest behind Drover's back, with the host's model of CPU.
func boot(t *testing.T, l *lab.Lab, host, name string) *guest.Client {
	t.Helper()
	vm, err := l.Guest(name)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(l.PoolDir(), name+".raw"), make([]byte, 1<<20), 0o644))
	definition := filepath.Join(t.TempDir(), "domain.xml")
	must(t, os.WriteFile(definition, fmt.Appendf(nil, domainXML, name, vm.GetSpec().GetBoot().GetCmdline()), 0o644))
	virsh(t, l, host, "create", definition)
	client, err := l.GuestClient(name)
	must(t, err)
	return client
}

// migrate moves a domain over TLS, expecting the certificate of the host named certified.
func migrate(t *testing.T, l *lab.Lab, domain, source, target, certified string) error {
	t.Helper()
	uri := func(host string) string {
		socket, err := l.LibvirtSocket(t.Context(), host)
		must(t, err)
		return "qemu+unix:///system?socket=" + socket
	}
	output, err := exec.CommandContext(t.Context(), "virsh", "--connect", uri(source), "migrate", domain, uri(target),
		"--live", "--unsafe", "--migrateuri", "tcp://"+l.Address(target).String(),
		"--tls", "--tls-destination", pki.Identity{Role: pki.Host, Name: certified}.ServerName()).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

const domainXML = `<domain type="qemu">
  <name>%[1]s</name>
  <memory unit="MiB">192</memory>
  <os>
    <type machine="q35">hvm</type>
    <kernel>/run/lab/pool/vmlinuz</kernel>
    <initrd>/run/lab/pool/initrd</initrd>
    <cmdline>%[2]s</cmdline>
  </os>
  <features><acpi/></features>
  <cpu mode="host-model"/>
  <devices>
    <disk type="file"><source file="/run/lab/pool/%[1]s.raw"/><target dev="vda" bus="virtio"/></disk>
    <interface type="bridge"><source bridge="br0"/><model type="virtio"/></interface>
    <serial type="file"><source path="/run/lab/logs/console-%[1]s.log"/></serial>
  </devices>
</domain>`

func output(t *testing.T, l *lab.Lab, place, program string, args ...string) string {
	t.Helper()
	out, err := l.Output(t.Context(), place, program, args...)
	must(t, err)
	return out
}

func virsh(t *testing.T, l *lab.Lab, host string, args ...string) string {
	t.Helper()
	return output(t, l, host, "virsh", args...)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
