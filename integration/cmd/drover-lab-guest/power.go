package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// inputEvent and keyPower are struct input_event and KEY_POWER of linux/input.h.
type inputEvent struct {
	Time       unix.Timeval
	Type, Code uint16
	Value      int32
}

const keyPower = 116

// openPowerButton finds the ACPI button that libvirt presses for a graceful shutdown. A VM without
// ACPI has none, and could not power off either.
func openPowerButton() (*os.File, error) {
	const class = "/sys/class/input"
	devices, err := filepath.Glob(class + "/event*")
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		name, err := os.ReadFile(device + "/device/name")
		if err != nil {
			return nil, err
		}
		if strings.TrimSpace(string(name)) == "Power Button" {
			return os.Open("/dev/input/" + filepath.Base(device))
		}
	}
	return nil, errors.New("the VM has no power button; its domain needs the acpi feature")
}

func obey(button io.Reader) error {
	for {
		var event inputEvent
		if err := binary.Read(button, binary.NativeEndian, &event); err != nil {
			return fmt.Errorf("read the power button: %w", err)
		}
		if event.Type == unix.EV_KEY && event.Code == keyPower {
			powerOff()
		}
	}
}

func powerOff() {
	fmt.Println("drover-lab-guest is powering off")
	if err := unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF); err != nil {
		fmt.Fprintln(os.Stderr, "drover-lab-guest: power off:", err)
	}
}
