package rehearsal

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	canaryDiskSize = int64(quantity.MiB)
	pollInterval   = 50 * time.Millisecond
	// beatPatience is how long a canary may take to show that its program runs. It is long for the sake of an overloaded host.
	beatPatience = 15 * time.Second
	// firmwareWatch is how long a canary without a program has to stay up.
	firmwareWatch = 500 * time.Millisecond
	// beatsWanted is more than one, as a tick may have been pending when the canary was paused.
	beatsWanted = 3
)

var errSilent = errors.New("it runs, but no longer reacts to its timer")

// canary is a rehearsal's throw-away guest on this host.
type canary struct {
	domain.Canary
	name, uuid, consoleLog string
	hypervisor             hypervisor.Hypervisor
}

// defineCanary makes a canary's XML from that of a guest or of a canary, and creates its disks. firmware is as in domain.Site.
func (e *end) defineCanary(definition string, firmware *droverv1.FirmwareImage) (*canary, error) {
	c := &canary{name: domain.CanaryName(e.id), uuid: domain.CanaryUUID(e.id).String(), hypervisor: e.Hypervisor}
	c.consoleLog = e.Host.Logs().Console(c.name, c.uuid)
	scratch := e.Store.Scratch(e.id)
	var err error
	c.Canary, err = domain.DefineCanary(definition, e.id, domain.CanarySite{Dir: scratch.Dir, ConsoleLog: c.consoleLog, Firmware: firmware})
	if err != nil {
		return nil, err
	}
	// A limit on bandwidth holds for a canary too, which then sends no more than a second's worth.
	noise, _ := quantity.ParseBytes(e.move.GetSettings().GetBandwidth())
	if noise == 0 || noise > mostNoise {
		noise = mostNoise
	}
	content := bootSector(noise)
	for _, path := range c.Disks {
		err = errors.Join(err, scratch.Write(path, bytes.NewReader(content), canaryDiskSize))
		content = nil
	}
	return c, errors.Join(err, os.MkdirAll(string(e.Host.Logs()), 0o755))
}

// canaryMode returns the migration's options, for the canary's own disk. It leaves out post-copy, which a migration drops by itself
// where it does not work.
func canaryMode(mode hypervisor.Mode, c *canary) hypervisor.Mode {
	if len(mode.Disks) > 0 {
		mode.Disks = []string{c.BootDrive}
	}
	mode.PostCopy = false
	return mode
}

// beats returns how many dots the canary's program has written on this host. It reports false if the canary has no such log.
func (c *canary) beats() (int64, bool) {
	info, err := os.Stat(c.consoleLog)
	if err != nil || !c.HasBIOS {
		return 0, false
	}
	return info.Size(), true
}

// watch returns nil once the canary has shown life. With beating set, that is its program's heartbeat. Otherwise it only has to run
// its firmware for a moment.
func (c *canary) watch(ctx context.Context, beating bool) error {
	for began := time.Now(); ; {
		state, err := c.hypervisor.State(ctx, c.uuid)
		beats, _ := c.beats()
		switch {
		case errors.Is(err, hypervisor.ErrNoDomain):
			return errors.New("it crashed or was reset")
		case err != nil:
			return err
		case state.Paused:
			return errors.New("its QEMU has stopped its vCPUs")
		case beating && beats >= beatsWanted, !beating && time.Since(began) >= firmwareWatch:
			return nil
		case time.Since(began) >= beatPatience:
			return errSilent
		case !wait.Sleep(ctx, pollInterval):
			return context.Cause(ctx)
		}
	}
}
