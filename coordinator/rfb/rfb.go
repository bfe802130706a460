// Package rfb keeps a VNC viewer connected while its guest moves from one QEMU to another.
//
// It is a server to the viewer and a client to each QEMU in turn, in the protocol of RFC 6143. A new QEMU is told what the viewer has
// asked of the first, and sends the whole screen. That works only if the viewer holds no state of the old connection, so the package
// passes on only whole messages, and keeps both sides from the encodings that compress across messages.
package rfb

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"
)

// Dial connects to the guest's present VNC server. It returns ErrGone if there will be none.
type Dial func(context.Context) (io.ReadWriteCloser, error)

// ErrGone says that the guest has stopped.
var ErrGone = errors.New("the guest has stopped")

const (
	redialInterval = 250 * time.Millisecond
	// maxRedials bounds the attempts to reach a server in place of one that has been lost.
	maxRedials = 120
)

// session is one viewer.
type session struct {
	viewer io.ReadWriteCloser

	mu sync.Mutex
	// server is nil between two servers. What the viewer types meanwhile is dropped.
	server io.Writer
	screen screen
	// encodings is the viewer's list, without those that cannot be passed on.
	encodings []encoding
}

// Serve joins a viewer to a guest's display until the viewer leaves, the guest stops or ctx ends. It closes the viewer.
func Serve(ctx context.Context, viewer io.ReadWriteCloser, dial Dial) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = viewer.Close() })
	server, first, err := connect(ctx, dial)
	if err != nil {
		return err
	}
	s := &session{viewer: viewer, server: server, screen: first.screen}
	if err := greetViewer(viewer, first); err != nil {
		return errors.Join(err, server.Close())
	}
	go func() { cancel(s.passInput()) }()
	for err == nil {
		err = s.passOutput(ctx, server)
		if err == nil {
			server, err = s.reconnect(ctx, dial)
		}
	}
	err = cmp.Or(context.Cause(ctx), err)
	if errors.Is(err, errLeft) || errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

var errLeft = errors.New("the viewer has left")

func connect(ctx context.Context, dial Dial) (io.ReadWriteCloser, serverInit, error) {
	server, err := dial(ctx)
	if err != nil {
		return nil, serverInit{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	init, err := greetServer(server)
	if err != nil {
		return nil, init, errors.Join(err, server.Close())
	}
	return server, init, nil
}

// reconnect returns the next server, once that has been told all that the viewer has asked for.
func (s *session) reconnect(ctx context.Context, dial Dial) (server io.ReadWriteCloser, err error) {
	var init serverInit
	for range maxRedials {
		server, init, err = connect(ctx, dial)
		if err == nil || errors.Is(err, ErrGone) || ctx.Err() != nil {
			break
		}
		time.Sleep(redialInterval)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	resized := init.Size != s.screen.Size && slices.Contains(s.encodings, desktopSize)
	s.server, s.screen.Size = server, init.Size
	// If these fail, so does the first read.
	_, _ = server.Write(slices.Concat(setPixelFormat(s.screen.Format), setEncodings(s.encodings), requestScreen(init.Size)))
	s.mu.Unlock()
	if resized {
		_, _ = s.viewer.Write(announceSize(init.Size)) // passInput notices a viewer that has left
	}
	return server, nil
}

// passInput returns when the viewer has left, or has said something that is not understood.
func (s *session) passInput() error {
	for from := bufio.NewReader(s.viewer); ; {
		message, err := readViewerMessage(from)
		if _, broken := errors.AsType[protocolError](err); broken {
			return err
		} else if err != nil {
			return errLeft
		}
		s.mu.Lock()
		switch message[0] {
		case typeSetPixelFormat:
			s.screen.Format = pixelFormat(message[4:])
		case typeSetEncodings:
			s.encodings = passable(message[4:])
			message = setEncodings(s.encodings)
		}
		if s.server != nil {
			_, _ = s.server.Write(message) // passOutput notices a server that is gone
		}
		s.mu.Unlock()
	}
}

// passOutput returns nil when the server has hung up, and closes it.
func (s *session) passOutput(ctx context.Context, server io.ReadWriteCloser) error {
	hangUp := sync.OnceFunc(func() { _ = server.Close() })
	defer context.AfterFunc(ctx, hangUp)()
	defer s.edit(func() { s.server = nil })
	defer hangUp()
	for from := bufio.NewReader(server); ; {
		// A viewer changes its format only while it expects no update, so that is read once the next one has begun.
		_, err := from.Peek(1)
		var current screen
		s.edit(func() { current = s.screen })
		var message []byte
		if err == nil {
			message, err = readServerMessage(from, &current)
		}
		if _, broken := errors.AsType[protocolError](err); broken {
			return err
		} else if err != nil {
			return ctx.Err()
		}
		s.edit(func() { s.screen.Size = current.Size })
		if _, err := s.viewer.Write(message); err != nil {
			return errLeft
		}
	}
}

func (s *session) edit(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}
