// Package gateway serves the API as JSON over HTTPS, on the port that gRPC has.
//
// It has no handlers and no rules of its own. Its routes and its OpenAPI document are made from the descriptors of the services that
// are registered with it, and each call passes through the interceptors and the handler that a gRPC call would. So a new method is
// here as soon as it exists, under the same roles, limits and audit.
//
// The JSON is that of manifests and of drover get -o json, which differs from protobuf's own in how it spells enums, durations and
// objects. That is why this is not grpc-gateway, whose document would describe protobuf's.
package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
)

const (
	// Prefix begins every path.
	Prefix       = "/v1/"
	documentPath = Prefix + "openapi.json"

	// JSONType is the media type of one message.
	JSONType = "application/json"
	// StreamType is that of several, a line each.
	StreamType = "application/x-ndjson"
)

// Guard is what a call has to pass.
type Guard struct {
	// Admit refuses a caller who may not call a method. It is asked before a request is read.
	Admit  func(ctx context.Context, method string) error
	Unary  grpc.UnaryServerInterceptor
	Stream grpc.StreamServerInterceptor
}

// Gateway is an http.Handler, and a grpc.ServiceRegistrar.
type Gateway struct {
	guard  Guard
	routes *http.ServeMux
	// methods is by SERVICE/METHOD.
	methods map[string]*method
}

// method is one of a registered service. It has either a unary handler or a stream's.
type method struct {
	protoreflect.MethodDescriptor
	service any
	unary   grpc.MethodHandler
	stream  grpc.StreamHandler
}

// New returns a gateway with no services.
func New(guard Guard) *Gateway {
	g := &Gateway{guard: guard, routes: http.NewServeMux(), methods: map[string]*method{}}
	g.handle("/", nil, g.unknownPath)
	g.handle(documentPath, []string{http.MethodGet}, g.serveDocument)
	g.handleKinds()
	return g
}

// RegisterService implements grpc.ServiceRegistrar.
func (g *Gateway) RegisterService(described *grpc.ServiceDesc, service any) {
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(described.ServiceName))
	descriptor, _ := found.(protoreflect.ServiceDescriptor)
	add := func(name string, m *method) {
		m.MethodDescriptor = descriptor.Methods().ByName(protoreflect.Name(name))
		g.methods[nameOf(m)] = m
		g.handle(Prefix+nameOf(m), Verbs(m), func(w http.ResponseWriter, r *http.Request) error { return g.serveMethod(w, r, m) })
	}
	for _, m := range described.Methods {
		add(m.MethodName, &method{service: service, unary: m.Handler})
	}
	for _, s := range described.Streams {
		add(s.StreamName, &method{service: service, stream: s.Handler})
	}
}

func nameOf(m protoreflect.MethodDescriptor) string {
	return string(m.Parent().Name() + "/" + m.Name())
}

// fullName is what gRPC calls the method.
func (m *method) fullName() string {
	return "/" + string(m.Parent().FullName()) + "/" + string(m.Name())
}

// Verbs returns the HTTP methods by which a method can be called.
func Verbs(m protoreflect.MethodDescriptor) []string {
	if options, _ := m.Options().(*descriptorpb.MethodOptions); options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS {
		return []string{http.MethodGet, http.MethodPost}
	}
	return []string{http.MethodPost}
}

// handle adds a route for some verbs, or for all. serve returns an error only if it has written nothing.
func (g *Gateway) handle(pattern string, verbs []string, serve func(http.ResponseWriter, *http.Request) error) {
	g.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if verbs != nil && !slices.Contains(verbs, r.Method) {
			w.Header().Set("Allow", strings.Join(verbs, ", "))
			wrong := apierror.New(apierror.Invalid, "this path takes %s, and not %.20s", spelling.List(verbs, "or"), r.Method)
			_ = writeMessage(w, http.StatusMethodNotAllowed, failureOf(wrong)) // the caller has left
		} else if err := serve(w, r); err != nil {
			writeError(w, err)
		}
	})
}

func (g *Gateway) unknownPath(_ http.ResponseWriter, r *http.Request) error {
	known := collections()
	for name := range g.methods {
		known = append(known, name)
	}
	slices.Sort(known)
	asked := strings.TrimPrefix(r.URL.Path[:min(len(r.URL.Path), 100)], Prefix)
	return apierror.New(apierror.NotFound, "%s lists the paths, and %.100q is not one%s", documentPath, r.URL.Path,
		spelling.Suggest(asked, known))
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A browser that holds a user's certificate presents it for any page's request.
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		writeError(w, apierror.New(apierror.Forbidden, "%v", err))
		return
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	caller := &peer.Peer{AuthInfo: credentials.TLSInfo{State: *r.TLS}}
	g.routes.ServeHTTP(w, r.WithContext(peer.NewContext(r.Context(), caller)))
}
