package rfb_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/drover-kvm/drover/coordinator/rfb"
)

// Messages are written in hexadecimal, as RFC 6143 lays them out.
const (
	format32 = "20180001 00ff00ff00ff 100800 000000"
	format8  = "08080001 000700070003 000306 000000"
	aKey     = "04 01 0000 00000041"
)

func version(minor int) string { return hex.EncodeToString(fmt.Appendf(nil, "RFB 003.%03d\n", minor)) }

// end is the test's end of a connection.
type end struct {
	*testing.T
	conn net.Conn
}

func (e end) says(message string) {
	e.Helper()
	data, _ := hex.DecodeString(strings.ReplaceAll(message, " ", ""))
	if _, err := e.conn.Write(data); err != nil {
		e.Fatal(err)
	}
}

func (e end) hears(message string) {
	e.Helper()
	want := strings.ReplaceAll(message, " ", "")
	got := make([]byte, len(want)/2)
	if _, err := io.ReadFull(e.conn, got); err != nil || hex.EncodeToString(got) != want {
		e.Fatalf("got %x and %v, want %s", got, err, want)
	}
}

type session struct {
	*testing.T
	viewer end
	// servers is closed once the guest has stopped.
	servers chan net.Conn
	ended   chan error
}

func withSession(t *testing.T, test func(*session)) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		s := &session{T: t, viewer: end{t, ours}, servers: make(chan net.Conn), ended: make(chan error, 1)}
		go func() {
			s.ended <- rfb.Serve(t.Context(), theirs, func(ctx context.Context) (io.ReadWriteCloser, error) {
				select {
				case server, ok := <-s.servers:
					if ok {
						return server, nil
					}
				case <-ctx.Done():
				}
				return nil, rfb.ErrGone
			})
		}()
		test(s)
	})
}

func (s *session) accept() end {
	ours, theirs := net.Pipe()
	s.servers <- theirs
	server := end{s.T, ours}
	server.says(version(8))
	server.hears(version(8))
	return server
}

func (s *session) nextServer(size string) end {
	server := s.accept()
	server.says("01 01")
	server.hears("01")
	server.says("00000000")
	server.hears("01")
	server.says(size + format32 + "00000002 766d")
	return server
}

func (s *session) connect(minor int) (server end) {
	server = s.nextServer("0280 01e0")
	s.viewer.hears(version(8))
	s.viewer.says(version(minor))
	if minor == 3 {
		s.viewer.hears("00000001")
	} else {
		s.viewer.hears("01 01")
		s.viewer.says("01")
	}
	if minor == 8 {
		s.viewer.hears("00000000")
	}
	s.viewer.says("00")
	s.viewer.hears("0280 01e0" + format32 + "00000002 766d")
	return server
}

func (s *session) endsWith(phrase string) {
	s.Helper()
	if err := <-s.ended; !strings.Contains(fmt.Sprint(err), phrase) {
		s.Fatalf("it ends with %v, want %q", err, phrase)
	}
}

func TestEveryVersionOfViewerIsServed(t *testing.T) {
	for _, minor := range []int{3, 7, 8} {
		withSession(t, func(s *session) {
			server := s.connect(minor)
			s.viewer.says(aKey)
			server.hears(aKey)
			_ = s.viewer.conn.Close()
			s.endsWith("<nil>")
		})
	}
}

func TestAViewerSurvivesAChangeOfServerInTheMiddleOfAMessage(t *testing.T) {
	withSession(t, func(s *session) {
		const stateless, pixels = "02 00 0002 00000005 ffffff21", "00 00 0001 0000 0000 0002 0001 00000000 aa"
		source := s.connect(8)
		s.viewer.says("00 000000" + format8)
		source.hears("00 000000" + format8)
		s.viewer.says("02 00 0005 00000007 00000010 00000006 00000005 ffffff21") // Tight, ZRLE and zlib come first
		source.hears(stateless)
		source.says(pixels)
		_ = source.conn.Close()
		synctest.Wait()
		s.viewer.says(aKey) // which is dropped
		synctest.Wait()

		target := s.nextServer("0400 0300")
		target.hears("00 000000" + format8 + stateless + "03 00 0000 0000 0400 0300")
		s.viewer.hears("00 00 0001 0000 0000 0400 0300 ffffff21")
		target.says(pixels + "bb")
		s.viewer.hears(pixels + "bb")
		_ = target.conn.Close()
		close(s.servers)
		s.endsWith("the guest has stopped")
	})
}

func TestAServersMessagesArePassedOnWhole(t *testing.T) {
	withSession(t, func(s *session) {
		server := s.connect(8)
		const update = "00 00 0001 0000 0000"
		for _, message := range []string{
			update + "0001 0001 00000001 0002 0003",
			update + "0011 0001 00000005 1a 11111111 01 22222222 0000 01 33333333", // two tiles of hextile
			update + "0001 0001 ffffff11 11111111 80",
			update + "0000 0000 fffffefb 04",
			"01 00 0000 0001 111122223333", "02", "03 000000 00000002 6869",
		} {
			server.says(message)
			s.viewer.hears(message)
		}
	})
}

func TestNonsenseEndsTheSession(t *testing.T) {
	for message, phrase := range map[string]string{
		"00 00 0001 0000 0000 0001 0001 00000010": "the encoding 16",
		"00 00 0001 0000 0000 ffff ffff 00000000": "too long",
		"63": "type 99",
	} {
		withSession(t, func(s *session) { s.connect(8).says(message); s.endsWith(phrase) })
	}
	withSession(t, func(s *session) { s.connect(8); s.viewer.says("06 000000 ffffffff"); s.endsWith("too long") })
	withSession(t, func(s *session) { s.accept().says("01 02"); s.endsWith("wants a password") })
}
