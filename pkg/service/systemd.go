package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// Supervised tells systemd, if that started the daemon, that it is ready. Until ctx ends it then feeds
// the watchdog each time that alive returns, so a daemon that is stuck is restarted.
func Supervised(ctx context.Context, alive func()) {
	if told, _ := systemd.SdNotify(false, systemd.SdNotifyReady); !told {
		return // either systemd did not start the daemon, or it reports the missing notice itself
	}
	limit, _ := systemd.SdWatchdogEnabled(false)
	for limit > 0 {
		select {
		case <-time.After(limit / 3):
			alive()
			_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog)
		case <-ctx.Done():
			return
		}
	}
}

// UnderSystemd reports whether the machine was booted with it.
func UnderSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// MachineStopping reports whether systemd is shutting the whole machine down.
func MachineStopping(ctx context.Context) bool {
	if !UnderSystemd() {
		return false
	}
	output, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // it fails for any state but running
	return strings.TrimSpace(string(output)) == "stopping"
}

// StartUnit enables a service, and returns once it has been started afresh and is ready.
func StartUnit(ctx context.Context, unit string) error {
	for _, verb := range []string{"enable", "restart"} {
		if output, err := exec.CommandContext(ctx, "systemctl", verb, unit).CombinedOutput(); err != nil {
			return fmt.Errorf("systemctl %s %s: %w", verb, unit, errors.Join(err, errors.New(strings.TrimSpace(string(output)))))
		}
	}
	return nil
}
