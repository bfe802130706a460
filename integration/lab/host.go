package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/integration/lab/place"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/pki"
)

// libvirtd runs without --listen, so it has only its Unix sockets.
const libvirtdConf = `# libvirt refuses to migrate between hosts with one UUID.
host_uuid = "%s"
# The lab has no polkit, and only root can enter a host.
auth_unix_rw = "none"
auth_unix_ro = "none"
`

const qemuConf = `# Accounts, security modules and cgroups belong to the machine, so libvirt leaves them alone.
user = "root"
group = "root"
security_driver = "none"
dynamic_ownership = 0
remember_owner = 0
namespaces = []
cgroup_controllers = []
# The lab runs no virtlogd.
stdio_handler = "file"
migrate_tls_x509_cert_dir = "/etc/libvirt/tls"
migrate_tls_x509_verify = 1
`

// What a host keeps in its directory, beside its agent's files.
const (
	libvirtConfigDir = "libvirt-config"
	libvirtStateDir  = "libvirt-state"
	libvirtLogDir    = "libvirt-logs"
	localPoolDir     = "pool"
	emulatorFile     = "qemu-wrapper"
)

const libvirtSocket = "/run/libvirt/libvirt-sock"

func (l *Lab) prepareHost(authority *pki.Authority, host Host) error {
	if err := issue(authority, pki.Identity{Role: pki.Host, Name: host.Name}, l.dir.host(host.Name)); err != nil {
		return err
	}
	etc := l.dir.host(host.Name, libvirtConfigDir)
	// libvirtd does not start without the directory, which the agent fills.
	for _, dir := range []string{
		filepath.Join(etc, "tls"), l.LocalPoolDir(host.Name), l.dir.host(host.Name, libvirtStateDir), l.dir.host(host.Name, libvirtLogDir),
	} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return errors.Join(
		os.WriteFile(etc+"/libvirtd.conf", fmt.Appendf(nil, libvirtdConf, uuid.New()), 0o644),
		os.WriteFile(etc+"/qemu.conf", []byte(qemuConf), 0o644),
		namespaces{l}.setCPU(host),
		l.configureAgent(host.Name),
	)
}

func (n namespaces) setCPU(host Host) error {
	return os.WriteFile(n.dir.host(host.Name, emulatorFile), []byte(emulatorScript(n.plan.QEMU, host.Lacks)), 0o644)
}

// site returns the settings that all places have in common.
func (l *Lab) site(name string) supervisor.Site {
	return supervisor.Site{
		Name:    name,
		Address: netip.PrefixFrom(l.Address(name), prefixLength),
		Spec: place.Spec{
			Hostname: name,
			Binds:    map[string]string{string(inside): l.Dir()},
			Files:    map[string]place.File{"/etc/hosts": {Content: l.etcHosts(), Mode: 0o644}},
			// Through these sockets, a place would act on the machine's own libvirt, systemd and
			// firewall, and get its answers to name look-ups.
			Hidden: []string{"/run/libvirt", "/run/dbus", "/run/systemd", "/run/udev", "/run/nscd"},
		},
	}
}

func (l *Lab) hostSite(name string) (supervisor.Site, error) {
	site := l.site(name)
	emulator, err := os.ReadFile(l.dir.host(name, emulatorFile))
	if err != nil {
		return site, err
	}
	site.Spec.Files[emulatorPath] = place.File{Content: string(emulator), Mode: 0o755}
	site.Spec.Binds["/etc/libvirt"] = l.dir.host(name, libvirtConfigDir)
	site.Spec.Binds["/var/lib/libvirt"] = l.dir.host(name, libvirtStateDir)
	site.Spec.Binds["/var/log/libvirt"] = l.dir.host(name, libvirtLogDir)
	// libvirt caches what it has learnt of QEMU, which may have other features after the next boot.
	site.Spec.Hidden = append(site.Spec.Hidden, "/var/cache/libvirt", "/run/libvirtd.pid")
	// libvirt would probe this emulator at every start, which takes longer than probing the one that guests use.
	site.Spec.Hidden = append(site.Spec.Hidden, "/usr/bin/qemu-system-i386")

	// libvirtd looks up the accounts that it was built for before it reads qemu.conf, and they come
	// only with the package that also starts it on the machine.
	for path, entries := range map[string][]string{
		"/etc/passwd": {"libvirt-qemu:x:64055:64055::/var/lib/libvirt:/usr/sbin/nologin"},
		"/etc/group":  {"libvirt-qemu:x:64055:", "kvm:x:64056:"},
	} {
		table, err := os.ReadFile(path)
		if err != nil {
			return site, err
		}
		site.Spec.Files[path] = place.File{Content: withAccounts(string(table), entries), Mode: 0o644}
	}
	return site, nil
}

// withAccounts adds to a passwd or group table those entries whose names it lacks.
func withAccounts(table string, entries []string) string {
	table = strings.TrimSuffix(table, "\n") + "\n"
	for _, entry := range entries {
		if name, _, _ := strings.Cut(entry, ":"); !strings.Contains("\n"+table, "\n"+name+":") {
			table += entry + "\n"
		}
	}
	return table
}

// bootHosts starts each host's place and libvirtd, and its agent once libvirtd answers.
func (l *Lab) bootHosts(ctx context.Context, names ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.NumCPU()) // So that no host's time runs out merely because there are many.
	for _, name := range names {
		group.Go(func() error {
			site, err := l.hostSite(name)
			if err != nil {
				return err
			}
			if err := l.supervisor.Boot(ctx, site); err != nil {
				return err
			}
			if err := l.spawn(ctx, Libvirtd(name)); err != nil {
				return err
			}
			if err := l.awaitReady(ctx, Libvirtd(name)); err != nil {
				return err
			}
			return l.spawn(ctx, Agent(name))
		})
	}
	return group.Wait()
}

// QEMUTLSDir is where the machine finds the certificates of the QEMU of a host in namespaces.
func (l *Lab) QEMUTLSDir(host string) string { return l.dir.host(host, libvirtConfigDir, "tls") }

// LibvirtSocket returns a path at which the machine reaches a host's libvirtd, until that host is killed.
func (l *Lab) LibvirtSocket(ctx context.Context, host string) (string, error) {
	if err := l.check(Libvirtd(host)); err != nil {
		return "", err
	}
	if l.plan.Machines != nil {
		return "", usagef("the socket of libvirtd is inside the machine %s; run virsh there", host)
	}
	door, err := l.door(ctx, host)
	if err != nil {
		return "", err
	}
	return door.Path(libvirtSocket), nil
}
