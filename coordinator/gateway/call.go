package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/text"
)

// maxRequest bounds one request, or one message of a stream.
const maxRequest = 4 * quantity.MiB

// filler fills in the request of a call.
type filler func(request proto.Message) error

func (g *Gateway) serveMethod(w http.ResponseWriter, r *http.Request, m *method) error {
	fill := func(request proto.Message) error { return readRequest(r, request) }
	if m.stream != nil {
		return g.serveStream(w, r, m, fill)
	}
	response, err := g.call(r.Context(), m, fill)
	if err != nil {
		return err
	}
	return writeMessage(w, http.StatusOK, response)
}

func (g *Gateway) call(ctx context.Context, m *method, fill filler) (proto.Message, error) {
	if err := g.guard.Admit(ctx, m.fullName()); err != nil {
		return nil, err
	}
	decode := func(request any) error { return fill(messageOf(request)) }
	response, err := m.unary(m.service, withMethod(ctx, m), decode, g.guard.Unary)
	return messageOf(response), err
}

// messageOf is for the values that gRPC passes around, which are all messages.
func messageOf(value any) proto.Message {
	message, _ := value.(proto.Message)
	return message
}

// namedStream tells grpc.Method the name of a call. No handler uses the rest of the interface, which is for gRPC's headers.
type namedStream struct {
	grpc.ServerTransportStream
	name string
}

func (s namedStream) Method() string { return s.name }

func withMethod(ctx context.Context, m *method) context.Context {
	return grpc.NewContextWithServerTransportStream(ctx, namedStream{name: m.fullName()})
}

// readRequest takes the fields of a request from the URL's query and from the body, which is JSON or YAML. Either may be empty.
func readRequest(r *http.Request, request proto.Message) error {
	if err := readQuery(r.URL.RawQuery, request); err != nil {
		return err
	}
	body, err := readBody(r.Body)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return invalid(manifest.Unmarshal("the body", body, request))
}

func readBody(body io.Reader) ([]byte, error) {
	data, err := text.ReadAll("the body", body, maxRequest)
	return data, invalid(err)
}

// readQuery passes over the parameters that are named in others. An unknown one is an error, so a mistyped dryRun changes nothing.
func readQuery(query string, request proto.Message, others ...string) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return apierror.New(apierror.Invalid, "the query: %v", err)
	}
	for _, name := range others {
		values.Del(name)
	}
	fields, given := request.ProtoReflect().Descriptor().Fields(), map[string]json.RawMessage{}
	for name, list := range values {
		field := fields.ByJSONName(name)
		if field == nil {
			field = fields.ByName(protoreflect.Name(name))
		}
		// Strings always encode.
		if len(list) > 1 || field != nil && field.IsList() {
			given[name], _ = json.Marshal(list)
		} else {
			given[name], _ = json.Marshal(list[0])
		}
	}
	data, _ := json.Marshal(given)
	return invalid(manifest.Unmarshal("the query", data, request))
}

func writeMessage(w http.ResponseWriter, status int, message proto.Message) error {
	data, err := manifest.CallJSON(message)
	return writeJSON(w, status, data, err)
}

// writeJSON writes the result of an encoder.
func writeJSON(w http.ResponseWriter, status int, data []byte, err error) error {
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", JSONType)
	w.WriteHeader(status)
	_, _ = w.Write(data) // the caller has left
	return nil
}
