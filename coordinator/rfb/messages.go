package rfb

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// maxMessage is more than a screen of 4096 by 2160 takes without compression.
const maxMessage = 64 << 20

// The types of a viewer's messages.
const (
	typeSetPixelFormat = 0
	typeSetEncodings   = 2
	typeRequestUpdate  = 3
	typeKey            = 4
	typePointer        = 5
	typeViewerText     = 6
	typeQEMUKey        = 255
)

// The types of a server's.
const (
	typeUpdate = iota
	typeColours
	typeBell
	typeServerText
)

type encoding int32

// The encodings that need nothing of an earlier message. The negative ones carry no pixels of the screen.
const (
	raw         encoding = 0
	copyRect    encoding = 1
	hextile     encoding = 5
	desktopSize encoding = -223
	cursor      encoding = -239
	pointerType encoding = -257
	qemuKeys    encoding = -258
	lockKeys    encoding = -261
)

// passable returns those of a viewer's encodings that are listed above.
func passable(list []byte) (encodings []encoding) {
	for entry := range slices.Chunk(list, 4) {
		switch e := encoding(binary.BigEndian.Uint32(entry)); e {
		case raw, copyRect, hextile, desktopSize, cursor, pointerType, qemuKeys, lockKeys:
			encodings = append(encodings, e)
		}
	}
	return encodings
}

func encode[T uint16 | uint32 | encoding | []encoding | size | screen](value T) []byte {
	data, _ := binary.Append(nil, binary.BigEndian, value) // each of these types has a fixed size
	return data
}

func setPixelFormat(format pixelFormat) []byte {
	return append([]byte{typeSetPixelFormat, 0, 0, 0}, format[:]...)
}

func setEncodings(encodings []encoding) []byte {
	return slices.Concat([]byte{typeSetEncodings, 0}, encode(uint16(len(encodings))), encode(encodings))
}

func requestScreen(whole size) []byte {
	return append([]byte{typeRequestUpdate, 0, 0, 0, 0, 0}, encode(whole)...)
}

func announceSize(whole size) []byte {
	return slices.Concat([]byte{typeUpdate, 0, 0, 1, 0, 0, 0, 0}, encode(whole), encode(desktopSize))
}

// reader collects a message. After its first error it reads nothing more, and returns zeros.
type reader struct {
	from    io.Reader
	message []byte
	err     error
}

func (r *reader) take(n int) []byte {
	if r.err == nil && n > maxMessage-len(r.message) {
		r.err = protocolError("a VNC message is too long")
	}
	if r.err != nil {
		return nil
	}
	r.message = append(r.message, make([]byte, n)...)
	taken := r.message[len(r.message)-n:]
	_, r.err = io.ReadFull(r.from, taken)
	if r.err != nil {
		return nil
	}
	return taken
}

// number reads one of some bytes.
func (r *reader) number(length int) (n int) {
	for _, b := range r.take(length) {
		n = n<<8 | int(b)
	}
	return n
}

func (r *reader) reply(to io.Writer, message []byte) {
	if r.err == nil {
		_, r.err = to.Write(message)
	}
}

func (r *reader) fail(format string, n int) {
	r.err = cmp.Or(r.err, error(protocolError(fmt.Sprintf(format, n))))
}

func readViewerMessage(from io.Reader) ([]byte, error) {
	r := reader{from: from}
	switch kind := r.number(1); kind {
	case typeSetPixelFormat:
		r.take(3 + len(pixelFormat{}))
	case typeSetEncodings:
		r.take(1)
		r.take(4 * r.number(2))
	case typeRequestUpdate:
		r.take(9)
	case typeKey:
		r.take(7)
	case typePointer:
		r.take(5)
	case typeViewerText:
		r.take(3)
		r.take(r.number(4))
	case typeQEMUKey:
		r.take(11)
	default:
		r.fail("the viewer has sent a message of type %d, which it was not offered", kind)
	}
	return r.message, r.err
}

// readServerMessage notes a new size in the screen.
func readServerMessage(from io.Reader, s *screen) ([]byte, error) {
	r := reader{from: from}
	switch kind := r.number(1); kind {
	case typeUpdate:
		r.take(1)
		for range r.number(2) {
			r.rectangle(s)
		}
	case typeColours:
		r.take(3)
		r.take(6 * r.number(2))
	case typeBell:
	case typeServerText:
		r.take(3)
		r.take(r.number(4))
	default:
		r.fail("the guest's VNC server has sent a message of type %d, which it was not asked for", kind)
	}
	return r.message, r.err
}

func (r *reader) rectangle(s *screen) {
	r.take(4)
	width, height, pixel := r.number(2), r.number(2), int(s.Format[0])/8
	switch e := encoding(r.number(4)); e {
	case raw:
		r.take(width * height * pixel)
	case copyRect:
		r.take(4)
	case hextile:
		const side = 16
		for y := 0; y < height && r.err == nil; y += side {
			for x := 0; x < width; x += side {
				r.tile(min(side, width-x)*min(side, height-y), pixel)
			}
		}
	case desktopSize:
		s.Size = size{uint16(width), uint16(height)}
	case cursor:
		r.take(width*height*pixel + (width+7)/8*height)
	case lockKeys:
		r.take(1)
	case pointerType, qemuKeys:
	default:
		r.fail("the guest's VNC server has used the encoding %d, which it was not asked for", int(e))
	}
}

// tile reads one tile of hextile, which has some pixels of some bytes each.
func (r *reader) tile(pixels, pixel int) {
	const isRaw, hasBackground, hasForeground, hasRectangles, areColoured = 1, 2, 4, 8, 16
	flags := r.number(1)
	ifSet := func(flag, n int) int { return min(flags&flag, 1) * n }
	if flags&isRaw != 0 {
		r.take(pixels * pixel)
		return
	}
	r.take(ifSet(hasBackground, pixel) + ifSet(hasForeground, pixel))
	r.take(r.number(ifSet(hasRectangles, 1)) * (ifSet(areColoured, pixel) + 2))
}
