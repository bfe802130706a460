package service

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
)

// Setup has the flags that are shared by the commands which write a daemon's configuration.
type Setup struct {
	Name, Advertise, DataDir string
	noStart                  bool
}

// SetupFlags declares those flags.
func SetupFlags(flags *flag.FlagSet) *Setup {
	s := new(Setup)
	machine, _ := os.Hostname() // the name is checked
	machine, _, _ = strings.Cut(strings.ToLower(machine), ".")
	flags.StringVar(&s.Name, "name", "", "its `name` in the cluster (default: this machine's)")
	s.Name = machine
	flags.StringVar(&s.Advertise, "advertise",
		"", "the `address` at which the others reach it (default: this machine's, on the route to them)")
	flags.StringVar(&s.DataDir, "data-dir", "", "the `directory` for what it stores (default: under /var/lib/drover)")
	flags.BoolVar(&s.noStart, "no-start", false, "do not start its systemd service")
	return s
}

// FindAddress fills in Advertise from the route to an address. Nothing is sent there.
func (s *Setup) FindAddress(towards string) error {
	if s.Advertise != "" {
		return nil
	}
	route, err := net.Dial("udp", client.WithPort(towards, client.DefaultPort))
	if err != nil {
		return Wrongf("cannot tell this machine's address (%w); give --advertise", err)
	}
	s.Advertise, _, _ = net.SplitHostPort(route.LocalAddr().String())
	return route.Close()
}

// Start starts a daemon's service if that would read this file, and otherwise says how to run it.
func (s *Setup) Start(ctx context.Context, call Call) (started bool, err error) {
	if s.noStart || !call.Usual || !UnderSystemd() {
		fmt.Fprintf(call.Stdout, "Start it with: %s --config %s\n", call.Program, call.File)
		return false, nil
	}
	if err := StartUnit(ctx, call.Program); err != nil {
		return false, err
	}
	fmt.Fprintf(call.Stdout, "%s.service is running.\n", call.Program)
	return true, nil
}

// TokenFlag declares --token, and returns a way to read it. Other users can see a command's arguments, so it can come on standard input.
func TokenFlag(flags *flag.FlagSet) func(Call) (string, error) {
	given := flags.String("token", "", "the `token`, or - to read it from standard input")
	return func(call Call) (string, error) {
		if *given == "" || len(call.Args) != 1 {
			return "", Wrongf("give a coordinator's address and --token, as drover token create prints them")
		} else if *given != "-" {
			return *given, nil
		}
		token, err := io.ReadAll(io.LimitReader(call.Stdin, 4096))
		return string(token), err
	}
}

// CheckToken refuses a token that is for another role, before it is used up.
func CheckToken(token string, role pki.Role) error {
	grant, _, err := pki.ReadToken(token)
	if err != nil {
		return WrongCall{err}
	}
	if grant.Role != role {
		return Wrongf("the token is for the role %s; make one with drover token create --role %s", grant.Role, role)
	}
	return nil
}
