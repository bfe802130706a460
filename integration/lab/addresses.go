package lab

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// Net is the place that holds the lab's switch, and from which guests are reached.
const Net = supervisor.Switch

// Every lab has the same addresses, as none is connected to anything else.
var (
	netAddress       = netip.MustParseAddr("10.77.0.1")
	nfsAddress       = netip.MustParseAddr("10.77.0.2")
	firstCoordinator = netip.MustParseAddr("10.77.0.11")
	firstHost        = netip.MustParseAddr("10.77.1.1")
	firstGuest       = netip.MustParseAddr("10.77.128.1")
)

const (
	prefixLength = 16
	maxGuests    = 1<<15 - 2

	apiPort  = 7420
	raftPort = 7421
	peerPort = 7422
	// firstBMCPort is that of the first host's BMC, on Net.
	firstBMCPort = 6231
)

func nth(first netip.Addr, n int) netip.Addr {
	var address [4]byte
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(first.AsSlice())+uint32(n))
	return netip.AddrFrom4(address)
}

// placeAround returns the address of the place that holds the machine with the given address.
func placeAround(machine netip.Addr) netip.Addr { return nth(machine, 64<<8) }

// Address returns the address of a place on the lab's network. It is not valid if there is no such place.
func (l *Lab) Address(place string) netip.Addr {
	if i := slices.Index(l.plan.Hosts, place); i >= 0 {
		return nth(firstHost, i)
	}
	if i := slices.Index(l.plan.Coordinators, place); i >= 0 {
		return nth(firstCoordinator, i)
	}
	if place == Net {
		return netAddress
	}
	if place == NFS && l.plan.Machines != nil {
		return nfsAddress
	}
	return netip.Addr{}
}

func (l *Lab) endpoint(place string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(l.Address(place), port)
}

// apiAddresses returns the coordinators' addresses as seen from inside the lab.
func (l *Lab) apiAddresses() []string {
	var addresses []string
	for _, name := range l.plan.Coordinators {
		addresses = append(addresses, l.endpoint(name, apiPort).String())
	}
	return addresses
}

func (l *Lab) places() []string {
	places := slices.Concat(l.plan.Hosts, l.plan.Coordinators, []string{Net})
	if l.plan.Machines != nil {
		places = append(places, NFS)
	}
	return places
}

// etcHosts stands in for the DNS that a lab does not have.
func (l *Lab) etcHosts() string {
	var table strings.Builder
	table.WriteString("127.0.0.1 localhost\n")
	for _, place := range l.places() {
		fmt.Fprintln(&table, l.Address(place), place)
	}
	return table.String()
}
