package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/drover-kvm/drover/pkg/manifest"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// FenceCommand is the hidden command of drover-lab that calls FenceAgent.
const FenceCommand = "fence-agent"

// These are in the directory of the coordinators.
const (
	fencingConfig = "fencing.yaml"
	fenceProgram  = "fence_lab"
	// fencePassword is what the lab's power switch expects, as a BMC would.
	fencePassword = "power-password"
)

// FencingFile is where the machine finds the file that all coordinators share.
func (l *Lab) FencingFile() string { return l.dir.path(coordinatorsDir, fencingConfig) }

func (l *Lab) writeFencing(devices ...*configv1.FenceDevice) error {
	text, err := manifest.ConfigYAML(&configv1.Fencing{Devices: devices})
	if err != nil {
		return err
	}
	return os.WriteFile(l.FencingFile(), text, 0o600)
}

func (l *Lab) prepareFencing() error {
	password := rand.Text()
	device := &configv1.FenceDevice{Agent: "./" + fenceProgram, Options: map[string]string{"password": password}}
	for _, host := range l.plan.Hosts {
		device.Hosts = append(device.Hosts, &configv1.FencedHost{Name: host, Options: map[string]string{"plug": host}})
	}
	script := fmt.Sprintf("#!/bin/sh\nexec %s %s --dir %s\n", shellQuote(filepath.Join(l.plan.BinDir, labProgram)), FenceCommand, inside)
	return errors.Join(
		l.writeFencing(device),
		os.WriteFile(l.dir.path(coordinatorsDir, fencePassword), []byte(password), 0o600),
		os.WriteFile(l.dir.path(coordinatorsDir, fenceProgram), []byte(script), 0o755),
	)
}

// FenceAgent does what a fence agent of ClusterLabs does with its standard input, and returns its exit
// status. It cuts the power by killing everything on the host.
func (l *Lab) FenceAgent(ctx context.Context, stdin io.Reader) (exit int, err error) {
	const statusOff = 2
	input, errInput := io.ReadAll(stdin)
	password, errPassword := os.ReadFile(l.dir.path(coordinatorsDir, fencePassword))
	s, errStatus := l.status(ctx)
	options := map[string]string{}
	for line := range strings.Lines(string(input)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		options[key] = value
	}
	host, action := options["plug"], options["action"]
	switch err := errors.Join(errInput, errPassword, errStatus, l.check(WholeHost(host))); {
	case err != nil:
		return 1, err
	case options["password"] != string(password):
		return 1, errors.New("unable to log in")
	case action == "off" && s.hostUp(host):
		return 0, l.supervisor.Halt(ctx, host)
	case action == "status" && !s.hostUp(host):
		return statusOff, nil
	case action == "off" || action == "status":
		return 0, nil
	default:
		return 1, fmt.Errorf("the action %q is not off or status", action)
	}
}
