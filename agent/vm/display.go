package vm

import (
	"bytes"
	"net"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// displayPart is the most that one message carries of a guest's screen.
const displayPart = 256 << 10

// RelayDisplay joins a stream to a guest's VNC server until either ends. first is the message that opened the stream.
func (ws *Workers) RelayDisplay(first *nodev1.RelayDisplayRequest, stream nodev1.AgentService_RelayDisplayServer) error {
	live, err := ws.hypervisor.XML(stream.Context(), first.GetUid())
	if err != nil {
		return err
	}
	network, address, err := domain.VNCAddress(live)
	if err != nil {
		return err
	}
	server, err := new(net.Dialer).DialContext(stream.Context(), network, address)
	if err != nil {
		return err
	}
	hangUp := func() { _ = server.Close() } // which ends the read below
	defer hangUp()
	go func() {
		defer hangUp()
		for message, err := first, error(nil); err == nil; message, err = stream.Recv() {
			if _, err := server.Write(message.GetData()); err != nil {
				return
			}
		}
	}()
	for buffer := make([]byte, displayPart); ; {
		n, err := server.Read(buffer)
		if err != nil {
			return nil //nolint:nilerr // one side has hung up, as QEMU does when its guest stops or migrates
		}
		if err := stream.Send(&nodev1.RelayDisplayResponse{Data: bytes.Clone(buffer[:n])}); err != nil {
			return err
		}
	}
}

// CaptureScreen sends a guest's screen as a PNG file.
func (ws *Workers) CaptureScreen(uid string, stream nodev1.AgentService_CaptureScreenServer) error {
	live, err := ws.hypervisor.XML(stream.Context(), uid)
	if err != nil {
		return err
	}
	devices, ok := ws.hypervisor.(hypervisor.Devices)
	if !ok || !domain.HasScreen(live) {
		return domain.ErrNoDisplay
	}
	file, err := devices.Screenshot(stream.Context(), uid)
	for part := range slices.Chunk(file, displayPart) {
		if err == nil {
			err = stream.Send(&nodev1.CaptureScreenResponse{Data: part})
		}
	}
	return err
}
