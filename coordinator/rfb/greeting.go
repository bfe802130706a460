package rfb

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
)

const (
	protocolVersion = "RFB 003.008\n"
	// noSecurity is the only type that either side is offered. The API has checked the caller's role.
	noSecurity = 1
)

type size struct{ Width, Height uint16 }

// pixelFormat begins with the bits of a pixel.
type pixelFormat [16]byte

type screen struct {
	Size   size
	Format pixelFormat
}

// serverInit is the message that ends a greeting.
type serverInit struct {
	screen
	name []byte
}

// protocolError is a message that makes no sense, as opposed to a connection that has ended.
type protocolError string

func (e protocolError) Error() string { return string(e) }

func greetServer(server io.ReadWriter) (init serverInit, _ error) {
	r := reader{from: server}
	if version := r.take(len(protocolVersion)); r.err == nil && !bytes.HasPrefix(version, []byte("RFB 003.")) {
		return init, protocolError("the guest's display is not a VNC server")
	}
	r.reply(server, []byte(protocolVersion))
	if types := r.take(r.number(1)); r.err == nil && !slices.Contains(types, noSecurity) {
		return init, protocolError("the guest's VNC server wants a password or a certificate of its own, which Drover does not have")
	}
	r.reply(server, []byte{noSecurity})
	if r.number(4) != 0 {
		return init, protocolError("the guest's VNC server has refused the connection")
	}
	r.reply(server, []byte{1}) // other viewers may stay
	init.Size = size{uint16(r.number(2)), uint16(r.number(2))}
	copy(init.Format[:], r.take(len(init.Format)))
	init.name = r.take(r.number(4))
	return init, r.err
}

// greetViewer also knows the versions 3.3 and 3.7, which differ in how the security is agreed.
func greetViewer(viewer io.ReadWriter, init serverInit) error {
	r := reader{from: viewer}
	r.reply(viewer, []byte(protocolVersion))
	var minor int
	if _, err := fmt.Sscanf(string(r.take(len(protocolVersion))), "RFB 003.%03d", &minor); err != nil {
		return cmp.Or(r.err, error(protocolError("what has connected is not a VNC viewer")))
	}
	if minor < 7 {
		r.reply(viewer, encode(uint32(noSecurity)))
	} else {
		r.reply(viewer, []byte{1, noSecurity})
		r.take(1)
	}
	if minor >= 8 {
		r.reply(viewer, encode(uint32(0)))
	}
	r.take(1)
	r.reply(viewer, slices.Concat(encode(init.screen), encode(uint32(len(init.name))), init.name))
	return r.err
}
