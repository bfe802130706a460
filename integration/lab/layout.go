package lab

import (
	"path/filepath"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// What a lab keeps in its directory.
const (
	claimFile       = "drover-lab.lock"
	planFile        = "plan.json"
	envFile         = "env"
	guestsFile      = "guests"
	adminDir        = "admin"
	coordinatorsDir = "coordinators"
	hostsDir        = "hosts"
	kernelDir       = "kernel"
	logsDir         = "logs"
	poolDir         = "pool"
	programsDir     = "programs"
)

// contents is all that Down removes. The claim goes last, so that a Down which fails can be repeated.
var contents = []string{
	planFile, envFile, guestsFile, supervisor.Socket, adminDir, coordinatorsDir, hostsDir, kernelDir, logsDir, poolDir,
	programsDir, claimFile,
}

// layout finds things in a lab's directory.
type layout string

// inside is where every place sees the lab's directory. Daemons are given only paths under it, so
// the real one may be of any length and hold any character.
const inside layout = "/run/lab"

func (d layout) path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}

func (d layout) host(name string, names ...string) string {
	return d.path(hostsDir, name, filepath.Join(names...))
}

func (d layout) coordinator(name string, names ...string) string {
	return d.path(coordinatorsDir, name, filepath.Join(names...))
}

func (d layout) log(name string) string { return d.path(logsDir, name+".log") }
