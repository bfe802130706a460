package network_test

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess/network"
)

// pair is a connection from the machine a to the machine b.
type pair struct {
	*testing.T
	*network.Network
	a, b      *network.Process
	near, far net.Conn
}

func withPair(t *testing.T, test func(pair)) {
	synctest.Test(t, func(t *testing.T) {
		p := pair{T: t, Network: network.New()}
		p.a, p.b = p.Start("a"), p.Start("b")
		listener, err := p.b.Listen(t.Context(), "b:1")
		p.wantError(err, nil)
		p.near, err = p.a.Dial(t.Context(), "b:1")
		p.wantError(err, nil)
		p.far, err = listener.Accept()
		p.wantError(err, nil)
		test(p)
	})
}

func (p pair) wantError(err, want error) {
	p.Helper()
	if !errors.Is(err, want) {
		p.Fatalf("got %v, want %v", err, want)
	}
}

func (p pair) send(text string) {
	p.Helper()
	_, err := io.WriteString(p.near, text)
	p.wantError(err, nil)
}

// receives reads until the stream ends, or for a minute.
func (p pair) receives(want string, wantErr error) {
	p.Helper()
	p.wantError(p.far.SetDeadline(time.Now().Add(time.Minute)), nil)
	got, err := io.ReadAll(p.far)
	p.wantError(err, wantErr)
	if string(got) != want {
		p.Fatalf("received %q, want %q", got, want)
	}
}

func (p pair) dialFails(want error) {
	p.Helper()
	_, err := p.a.Dial(p.Context(), "b:1")
	p.wantError(err, want)
}

func TestACutLinkHoldsDataBackUntilItIsHealed(t *testing.T) {
	withPair(t, func(p pair) {
		p.Cut("b", "a")
		p.send("held")
		p.receives("", os.ErrDeadlineExceeded)
		p.dialFails(os.ErrDeadlineExceeded)
		p.Heal()
		p.receives("held", os.ErrDeadlineExceeded)
	})
}

func TestASlowLinkKeepsTheOrder(t *testing.T) {
	withPair(t, func(p pair) {
		p.Slow("a", "b", 90*time.Second)
		p.send("first ")
		p.Heal()
		p.send("second")
		p.receives("", os.ErrDeadlineExceeded)
		p.receives("first second", os.ErrDeadlineExceeded)
	})
}

func TestAKilledProcessClosesItsConnectionsAndPorts(t *testing.T) {
	withPair(t, func(p pair) {
		p.b.Kill()
		p.dialFails(syscall.ECONNREFUSED)
		_, err := p.near.Read(make([]byte, 1))
		p.wantError(err, io.EOF)
	})
}

func TestAnUnpluggedMachineIsSilent(t *testing.T) {
	withPair(t, func(p pair) {
		p.SetPlugged("a", false)
		p.a.Kill()
		p.Heal()
		p.receives("", os.ErrDeadlineExceeded)
		p.SetPlugged("a", true)
		p.receives("", nil)
	})
}
