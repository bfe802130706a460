package watchdog

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// KernelDevice is one of Linux's /dev/watchdogN.
type KernelDevice struct {
	Path string
	// Sys is /sys.
	Sys fs.FS
	// fd is no os.File, whose finalizer would close it. That feeds the device.
	fd int
}

// attribute reads what sysfs says of the device. /dev/watchdog is another name for the first.
func (d *KernelDevice) attribute(name string) (string, error) {
	target, err := filepath.EvalSymlinks(d.Path)
	if err != nil {
		return "", fmt.Errorf("there is no %s; load the driver of the machine's watchdog, or softdog", d.Path)
	}
	device := filepath.Base(target)
	if device == "watchdog" {
		device += "0"
	}
	value, err := fs.ReadFile(d.Sys, path.Join("class/watchdog", device, name))
	if err != nil {
		return "", fmt.Errorf("%s is not a watchdog that /sys/class/watchdog describes", d.Path)
	}
	return strings.TrimSpace(string(value)), nil
}

// Running implements Device.
func (d *KernelDevice) Running() (bool, error) {
	switch fixed, err := d.attribute("nowayout"); {
	case err != nil:
		return false, err
	case fixed != "0":
		return false, fmt.Errorf("%s could never be disarmed; load its driver with nowayout=0", d.Path)
	}
	state, err := d.attribute("state")
	return state == "active", err
}

// Open implements Device.
func (d *KernelDevice) Open() (err error) {
	d.fd, err = unix.Open(d.Path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("another program has %s open, such as systemd with RuntimeWatchdogSec", d.Path)
	} else if err != nil {
		return fmt.Errorf("open %s: %w", d.Path, err)
	}
	info, err := unix.IoctlGetWatchdogInfo(d.fd)
	if err == nil && info.Options&unix.WDIOF_MAGICCLOSE == 0 {
		err = errors.New("it would stop if the agent died, as its driver lacks the magic close")
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot rely on %s: %w", d.Path, err), unix.Close(d.fd))
	}
	return nil
}

// SetTimeout implements Device.
func (d *KernelDevice) SetTimeout(timeout time.Duration) {
	_ = unix.IoctlSetPointerInt(d.fd, unix.WDIOC_SETTIMEOUT, int(timeout/time.Second)) // some devices have a fixed one
}

// Timeout implements Device.
func (d *KernelDevice) Timeout() (time.Duration, error) {
	seconds, err := unix.IoctlGetUint32(d.fd, unix.WDIOC_GETTIMEOUT)
	if err != nil {
		return 0, fmt.Errorf("read the timeout of %s: %w", d.Path, err)
	}
	return time.Duration(seconds) * time.Second, nil
}

// Feed implements Device.
func (d *KernelDevice) Feed() error {
	_, err := unix.Write(d.fd, []byte{0})
	return err
}

// Stop implements Device. The magic close alone would not say whether it has worked.
func (d *KernelDevice) Stop() error {
	if err := unix.IoctlSetPointerInt(d.fd, unix.WDIOC_SETOPTIONS, unix.WDIOS_DISABLECARD); err != nil {
		return fmt.Errorf("stop %s: %w", d.Path, err)
	}
	// Without this, older kernels log that the watchdog did not stop. The descriptor is gone whatever close returns.
	_, _ = unix.Write(d.fd, []byte("V"))
	_ = unix.Close(d.fd)
	return nil
}
