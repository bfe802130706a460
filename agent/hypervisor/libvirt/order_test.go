package libvirt

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/digitalocean/go-libvirt/socket"
)

func packet(kind uint32, serial int32, payload string) []byte {
	start := packetStart{Header: socket.Header{Type: kind, Serial: serial}}
	start.Length = uint32(binary.Size(start) + len(payload))
	data, _ := binary.Append(nil, binary.BigEndian, start)
	return append(data, payload...)
}

func TestAStreamThatOvertakesItsReplyIsPutBehindIt(t *testing.T) {
	lookUp, reply, event := packet(socket.Reply, 1, "domain"), packet(socket.Reply, 2, "image/png"), packet(socket.Message, 1, "event")
	first, second, end := packet(socket.Stream, 2, "first"), packet(socket.Stream, 2, "second"), packet(socket.Stream, 2, "")
	want := slices.Concat(lookUp, event, reply, first, second, end)
	for name, sent := range map[string][]byte{
		"in order":           want,
		"one packet early":   slices.Concat(lookUp, first, event, reply, second, end),
		"whole stream early": slices.Concat(lookUp, first, second, end, event, reply),
		"cut off after it":   slices.Concat(want, packet(socket.Reply, 3, "goodbye")[:30]),
	} {
		agent, libvirtd := net.Pipe()
		go func() {
			_, _ = libvirtd.Write(sent)
			_ = libvirtd.Close()
		}()
		if got, err := io.ReadAll(&replyFirst{Conn: agent}); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %q and %v, and want %q", name, got, err, want)
		}
	}
}
