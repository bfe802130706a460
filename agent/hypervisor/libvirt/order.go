package libvirt

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"

	"github.com/digitalocean/go-libvirt/socket"
)

// replyFirst is a connection to libvirtd on which the reply to a call always comes before that call's stream.
//
// libvirtd begins a stream on one thread and replies on another, so on a busy host the stream can be first. The client library takes
// the first packet for the reply, and the reply for the end of the stream. A screenshot would be lost, and a console would end at once.
type replyFirst struct {
	net.Conn
	// ready has the packets to pass on, and early those that wait for their reply.
	ready, early bytes.Buffer
	// answered is the highest serial that has had its reply. A connection with a stream makes one call at a time.
	answered int32
}

// packetStart is the first bytes of every packet. The length includes them.
type packetStart struct {
	Length uint32
	socket.Header
}

func (c *replyFirst) Read(into []byte) (int, error) {
	for c.ready.Len() == 0 {
		if err := c.readPacket(); err != nil {
			c.ready.Reset() // half a packet is of no use
			return 0, err
		}
	}
	return c.ready.Read(into)
}

func (c *replyFirst) readPacket() error {
	var start packetStart
	if err := binary.Read(c.Conn, binary.BigEndian, &start); err != nil {
		return err
	}
	queue := &c.ready
	if start.Type == socket.Stream && start.Serial > c.answered {
		queue = &c.early
	}
	_ = binary.Write(queue, binary.BigEndian, start) // a buffer takes anything
	if _, err := io.CopyN(queue, c.Conn, int64(start.Length)-int64(binary.Size(start))); err != nil {
		return err
	}
	if start.Type == socket.Reply {
		c.answered = max(c.answered, start.Serial)
		_, _ = c.early.WriteTo(&c.ready)
	}
	return nil
}
