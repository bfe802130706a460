package gateway

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
)

// stream is a call with several requests or several responses, each of which is a line of JSON. No handler uses the methods of
// grpc.ServerStream that it leaves out, which are for gRPC's headers.
type stream struct {
	grpc.ServerStream
	ctx     context.Context
	method  *method
	w       http.ResponseWriter
	receive filler
	// begun is set once the status has been sent. After that an error is the last line.
	begun bool
}

func (g *Gateway) serveStream(w http.ResponseWriter, r *http.Request, m *method, fill filler) error {
	if err := g.guard.Admit(r.Context(), m.fullName()); err != nil {
		return err
	}
	if m.IsStreamingClient() {
		if r.URL.RawQuery != "" {
			return apierror.New(apierror.Invalid, "this method takes its requests from the body, one a line, and has no query")
		}
		// A console answers while its caller types. HTTP/2 always allows that.
		_ = http.NewResponseController(w).EnableFullDuplex()
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close") // the call may end before its body does
		}
		fill = eachLine(r.Body)
	}
	s := &stream{ctx: withMethod(r.Context(), m), method: m, w: w, receive: fill}
	info := &grpc.StreamServerInfo{FullMethod: m.fullName(), IsClientStream: m.IsStreamingClient(), IsServerStream: m.IsStreamingServer()}
	err := g.guard.Stream(m.service, s, info, m.stream)
	if err != nil && s.begun {
		_ = s.writeLine("error", failureOf(err)) // the caller has left
		return nil
	}
	return err
}

func eachLine(body io.Reader) filler {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, int(maxRequest))
	return func(request proto.Message) error {
		for lines.Scan() {
			if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
				return invalid(manifest.Unmarshal("a line of the body", line, request))
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return apierror.New(apierror.Invalid, "a line of the body is longer than %s", maxRequest)
		} else if lines.Err() != nil {
			return invalid(lines.Err())
		}
		return io.EOF
	}
}

func (s *stream) Context() context.Context { return s.ctx }

func (s *stream) RecvMsg(request any) error { return s.receive(messageOf(request)) }

func (s *stream) SendMsg(response any) error {
	if !s.method.IsStreamingServer() {
		s.begun = true
		return writeMessage(s.w, http.StatusOK, messageOf(response))
	}
	return s.writeLine("result", messageOf(response))
}

func (s *stream) writeLine(key string, message proto.Message) error {
	data, err := manifest.CallJSON(message)
	if err != nil {
		return err
	}
	s.begun = true
	s.w.Header().Set("Content-Type", StreamType)
	lines := json.NewEncoder(s.w)
	lines.SetEscapeHTML(false)
	if err := lines.Encode(map[string]json.RawMessage{key: data}); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}
