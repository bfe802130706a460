// Package bmc gives a machine a baseboard management controller that speaks IPMI 2.0 over the network.
//
// OpenIPMI's ipmi_sim plays the controller. It keeps no state of its own about the power: it runs a
// program for every question and every order, and that program calls Control.
package bmc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	// Program is the simulator.
	Program = "ipmi_sim"
	// FenceAgent is the agent that takes FenceOptions.
	FenceAgent = "fence_ipmilan"
	// User is a controller's only account.
	User = "drover"
	// MaxPassword is the length of the longest password that the simulator takes.
	MaxPassword = 16
)

// A controller's files.
const (
	configFile   = "lan.conf"
	commandsFile = "commands"
	chassisFile  = "chassis"
)

const config = `name "bmc"
set_working_mc 0x20
startlan 1
  addr %s %d
  priv_limit admin
  allowed_auths_admin md5
  guid 00000000000000000000000000000001
endlan
chassis_control "%s"
user 2 true "%s" "%s" admin 32 md5
`

// commands make one controller, which is also a chassis device.
const commands = `mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
`

// BMC is one machine's controller.
type BMC struct {
	// Dir is where the simulator sees the controller's files. A shell must take it for one word.
	Dir      string
	Endpoint netip.AddrPort
	Password string
}

// WriteFiles writes the controller's files into dir, which is b.Dir as this process sees it. The line of
// shell in control must pass the arguments that are added to it on to Control.
func (b BMC) WriteFiles(dir, control string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	text := fmt.Appendf(nil, config, b.Endpoint.Addr(), b.Endpoint.Port(), filepath.Join(b.Dir, chassisFile), User, b.Password)
	return errors.Join(
		os.WriteFile(filepath.Join(dir, configFile), text, 0o600),
		os.WriteFile(filepath.Join(dir, commandsFile), []byte(commands), 0o600),
		os.WriteFile(filepath.Join(dir, chassisFile), []byte("#!/bin/sh\nexec "+control+` "$@"`+"\n"), 0o700),
	)
}

// Arguments returns the arguments with which Program simulates b.
func (b BMC) Arguments() []string {
	return []string{"-n", "-c", filepath.Join(b.Dir, configFile), "-f", filepath.Join(b.Dir, commandsFile), "-s", b.Dir}
}

// FenceOptions returns the options with which FenceAgent reaches b.
func (b BMC) FenceOptions() map[string]string {
	return map[string]string{
		"ip": b.Endpoint.Addr().String(), "ipport": strconv.Itoa(int(b.Endpoint.Port())), "username": User, "password": b.Password,
		// Without a cipher suite, ipmitool asks for the list, and waits seconds for an answer that never comes.
		"lanplus": "1", "cipher": "3",
	}
}

// Chassis is the power supply of one machine.
type Chassis interface {
	Powered(context.Context) (bool, error)
	// SetPower returns once the power is cut, or the machine has begun to boot. If the power is already in that state, it does nothing.
	SetPower(ctx context.Context, on bool) error
}

// Control carries out one request of the simulator, and writes the answer that it expects.
func Control(ctx context.Context, chassis Chassis, args []string, answer io.Writer) error {
	switch request := strings.Join(args, " "); request {
	case "get power":
		on, err := chassis.Powered(ctx)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(answer, map[bool]string{false: "power:0", true: "power:1"}[on])
		return err
	case "set power 0":
		return chassis.SetPower(ctx, false)
	case "set power 1":
		return chassis.SetPower(ctx, true)
	case "set reset 1":
		if err := chassis.SetPower(ctx, false); err != nil {
			return err
		}
		return chassis.SetPower(ctx, true)
	default:
		return fmt.Errorf("the chassis cannot %q; it only has a power switch and a reset button", request)
	}
}
