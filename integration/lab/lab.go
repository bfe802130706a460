// Package lab runs a whole Drover cluster on one machine: real libvirt hosts with different CPUs,
// an agent on each, coordinators, and a small Linux guest to move between them.
//
// A lab consists of one directory and one supervisor process. Everything else lives in anonymous
// namespaces that end with the supervisor, so labs run side by side and the machine's files, links,
// sysctls and firewall stay as they were.
//
//	machine's loopback ── supervisor ──┐
//	                                  net (the switch)
//	                   ┌───────┬───────┼───────────────┐
//	                  c1 … coordinators               hosts: libvirtd, QEMU, agent
//
// This package decides what runs where. Package supervisor runs it, in the namespaces of package place.
//
// A simulated lab has the same directory, supervisor and coordinators, but no namespaces, and one process
// of package fleet in place of the hosts.
//
// In a lab of machines, each host's place holds one QEMU, which runs a whole Debian system with Drover's
// packages. Packages debian, machine and bmc provide its parts, and the interface runner hides the difference.
package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Lab is a handle on a lab. It is safe for concurrent use, beside other processes' handles too.
type Lab struct {
	dir        layout
	plan       plan
	supervisor supervisor.Client
}

// plan is what stays the same for as long as a lab lives.
type plan struct {
	BinDir       string
	Agent        string
	Libvirtd     string
	QEMU         string
	Accelerator  droverv1.Accelerator
	Hosts        []string
	Coordinators []string
	// Servers are the coordinators' addresses on the machine's loopback.
	Servers []string
	// FirstPort is set in a simulated lab, whose coordinators listen there themselves.
	FirstPort uint16
	// Machines is set in a lab of machines.
	Machines *machinesPlan `json:",omitempty"`
}

// Open finds the lab that Up started in dir.
func Open(dir string) (*Lab, error) {
	l, err := at(dir)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(l.dir.path(planFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no lab in %s; start one with drover-lab up", l.dir)
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &l.plan); err != nil {
		return nil, fmt.Errorf("read %s: %w", l.dir.path(planFile), err)
	}
	return l, nil
}

func at(dir string) (*Lab, error) {
	if dir == "" {
		return nil, UsageError("a lab needs a directory; give --dir, or set DROVER_LAB")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return &Lab{dir: layout(dir), supervisor: supervisor.Client{Dir: dir}}, nil
}

// Dir is the lab's directory.
func (l *Lab) Dir() string { return string(l.dir) }

// Hosts returns the names of the lab's hosts, in the order in which they were given.
func (l *Lab) Hosts() []string { return slices.Clone(l.plan.Hosts) }

// Coordinators returns the names of the lab's coordinators.
func (l *Lab) Coordinators() []string { return slices.Clone(l.plan.Coordinators) }

// Servers returns the loopback addresses of the coordinators, in the order of Coordinators.
func (l *Lab) Servers() []string { return slices.Clone(l.plan.Servers) }

// Accelerator is what executes the lab's guests.
func (l *Lab) Accelerator() droverv1.Accelerator { return l.plan.Accelerator }

// Engine names the accelerator for people, or is "simulated". In a lab of machines it also says what executes the machines.
func (l *Lab) Engine() string {
	if l.Simulated() {
		return "simulated"
	}
	if l.plan.Machines != nil {
		return l.plan.Machines.engine()
	}
	return spelling.Of(l.plan.Accelerator)
}

// Admin names the files of a certificate with the admin role.
func (l *Lab) Admin() pki.Files { return credentialsIn(l.dir.path(adminDir)) }

// Env returns the variables, as KEY=VALUE, with which drover and drover-lab reach this lab.
func (l *Lab) Env() []string {
	admin := l.Admin()
	return []string{
		"DROVER_SERVERS=" + strings.Join(l.plan.Servers, ","),
		"DROVER_CA=" + admin.CA,
		"DROVER_CERT=" + admin.Cert,
		"DROVER_KEY=" + admin.Key,
		"DROVER_LAB=" + l.Dir(),
	}
}

// SourceCommand is what a user types into a shell to export Env.
func (l *Lab) SourceCommand() string { return ". " + shellQuote(l.dir.path(envFile)) }

// Client returns an admin's client of the cluster. The caller closes it.
func (l *Lab) Client() (*client.Client, error) {
	credentials, err := pki.Load(l.Admin())
	if err != nil {
		return nil, err
	}
	return client.Dial(client.Config{Servers: l.Servers(), Credentials: credentials})
}

// StoreDir returns the directory of a coordinator's log and snapshots.
func (l *Lab) StoreDir(coordinator string) string { return l.dir.coordinator(coordinator, "data") }
