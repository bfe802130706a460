// Drover-lab-guest is the init, and the only program, of the lab's guest.
//
// It brings up the guest's devices and serves the API that package guest is a client of. It must be
// linked statically, and built for GOAMD64=v1 so that it runs on any CPU that a VM can be given.
package main

import (
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/drover-kvm/drover/integration/lab/guest"
)

func main() {
	switch {
	case len(os.Args) == 2 && os.Args[1] == avx2Argument:
		executeAVX2()
	case os.Getpid() != 1:
		fmt.Fprintln(os.Stderr, "drover-lab-guest runs only inside a VM, as its init; see drover-lab guest")
		os.Exit(2)
	default:
		// If init exited, the kernel would panic and reboot into the same failure.
		fmt.Fprintln(os.Stderr, "drover-lab-guest:", run())
		powerOff()
	}
}

// run returns only when the guest can no longer do its job.
func run() error {
	if err := boot(); err != nil {
		return err
	}
	button, err := openPowerButton()
	if err != nil {
		return err
	}
	api, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: guest.HTTPPort})
	if err != nil {
		return err
	}
	pings, err := net.ListenUDP("udp4", &net.UDPAddr{Port: guest.EchoPort})
	if err != nil {
		return err
	}
	failed := make(chan error)
	go func() { failed <- obey(button) }()
	go func() { failed <- echo(pings) }()
	go func() { failed <- http.Serve(api, newAPI("/dev/vda")) }()
	fmt.Println(guest.ReadyMessage)
	return <-failed
}

func echo(conn *net.UDPConn) error {
	buffer := make([]byte, 1500)
	for {
		n, sender, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return err
		}
		_, _ = conn.WriteToUDPAddrPort(buffer[:n], sender) // The sender counts a lost answer.
	}
}
