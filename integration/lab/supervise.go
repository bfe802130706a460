package lab

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// The hidden commands through which drover-lab plays the parts of a lab.
const (
	// SuperviseCommand calls Supervise with the values of its flags --dir and --lifetime.
	SuperviseCommand = "supervise"
	// InitCommand calls place.Init.
	InitCommand = "init-place"
)

func (l *Lab) launchSupervisor(c *claim, o Options) (*supervisor.Lifeline, error) {
	log, err := os.OpenFile(l.dir.log("supervisor"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(filepath.Join(l.plan.BinDir, labProgram), SuperviseCommand, "--dir", l.Dir(), "--lifetime", o.Lifetime.String())
	cmd.Dir = "/"
	cmd.Env = daemonEnv()
	cmd.Stdout = log
	cmd.Stderr = log
	// A new session or a new process group keeps the terminal's signals away. Linux may share the CPUs between sessions first, so
	// the idle priority of simulated hosts yields only to clients in the same session.
	ownSession := o.Detach || !l.Simulated()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: ownSession, Setpgid: !ownSession}
	return supervisor.Launch(cmd, l.Dir(), c.file)
}

// Supervise is the main function of the supervisor that Up starts for the lab in dir.
func Supervise(ctx context.Context, dir string, lifetime time.Duration) error {
	return supervisor.Run(ctx, supervisor.Config{
		InitArguments: []string{InitCommand},
		Lifetime:      lifetime,
		Log:           hclog.New(&hclog.LoggerOptions{Name: "supervisor"}),
		Expired: func() error {
			c, err := openClaim(layout(dir))
			if err != nil {
				return err
			}
			defer c.close()
			return c.clear()
		},
	})
}
