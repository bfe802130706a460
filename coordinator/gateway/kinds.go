package gateway

import (
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The paths of a kind are those that people expect of objects. Each is a call of ObjectService with the kind and the name filled in.

// Collection returns a kind as a path has it: in the plural and in lower case, as in Kubernetes.
func Collection(kind droverv1.Kind) string {
	name := strings.ToLower(spelling.Of(kind))
	if stem, endsInY := strings.CutSuffix(name, "y"); endsInY {
		return stem + "ies"
	} else if strings.HasSuffix(name, "s") {
		return name + "es"
	}
	return name + "s"
}

func collections() (names []string) {
	for _, kind := range state.Kinds() {
		names = append(names, Collection(kind))
	}
	return names
}

func (g *Gateway) handleKinds() {
	for _, kind := range state.Kinds() {
		g.handleKind(Collection(kind), kind)
	}
	g.handleKind("vms", state.KindVM)
}

func (g *Gateway) handleKind(collection string, kind droverv1.Kind) {
	g.handle(Prefix+collection, []string{http.MethodGet}, func(w http.ResponseWriter, r *http.Request) error { return g.list(w, r, kind) })
	verbs := []string{http.MethodGet, http.MethodPut, http.MethodDelete}
	g.handle(Prefix+collection+"/{name}", verbs, func(w http.ResponseWriter, r *http.Request) error {
		switch name := r.PathValue("name"); r.Method {
		case http.MethodPut:
			return g.put(w, r, kind, name)
		case http.MethodDelete:
			response, err := g.call(r.Context(), g.methods["ObjectService/Delete"], func(request proto.Message) error {
				err := readRequest(r, request) // a body may hold a condition, which must not be passed over
				proto.Merge(request, &droverv1.DeleteRequest{Kind: kind, Name: name})
				return err
			})
			if err != nil {
				return err
			}
			return writeMessage(w, http.StatusOK, response)
		default:
			response, err := g.call(r.Context(), g.methods["ObjectService/Get"], withQuery(r, &droverv1.GetRequest{Kind: kind, Name: name}))
			if got, ok := response.(*droverv1.GetResponse); ok && err == nil {
				return writeMessage(w, http.StatusOK, got.GetObject())
			}
			return err
		}
	})
}

// withQuery fills in a request from the URL's query, and then from what the path says.
func withQuery(r *http.Request, fromPath proto.Message, others ...string) filler {
	return func(request proto.Message) error {
		err := readQuery(r.URL.RawQuery, request, others...)
		proto.Merge(request, fromPath)
		return err
	}
}

func (g *Gateway) list(w http.ResponseWriter, r *http.Request, kind droverv1.Kind) error {
	if r.URL.Query().Has("watch") {
		watch, err := strconv.ParseBool(r.URL.Query().Get("watch"))
		if err != nil {
			return apierror.New(apierror.Invalid, "the query: watch must be true or false")
		} else if watch {
			return g.serveStream(w, r, g.methods["ObjectService/Watch"], withQuery(r, &droverv1.WatchRequest{Kind: kind}, "watch"))
		}
	}
	response, err := g.call(r.Context(), g.methods["ObjectService/List"], withQuery(r, &droverv1.ListRequest{Kind: kind}, "watch"))
	if page, ok := response.(*droverv1.ListResponse); ok && err == nil {
		return writeMessage(w, http.StatusOK, &droverv1.ObjectList{
			ApiVersion: manifest.APIVersion, Kind: "List", Items: page.GetObjects(),
			Metadata: &droverv1.ListMeta{NextPageToken: page.GetNextPageToken(), Revision: page.GetRevision()},
		})
	}
	return err
}

func (g *Gateway) put(w http.ResponseWriter, r *http.Request, kind droverv1.Kind, name string) error {
	response, err := g.call(r.Context(), g.methods["ObjectService/Apply"], func(request proto.Message) error {
		typed, err := readObject(r, kind, name)
		if err != nil {
			return err
		}
		// A PUT replaces the whole spec, so a field that it leaves out is cleared.
		whole := &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(typed)}, Level: uint32(version.CurrentLevel())}
		return withQuery(r, whole)(request)
	})
	applied, ok := response.(*droverv1.ApplyResponse)
	if !ok || err != nil {
		return err
	}
	result := applied.GetResults()[0]
	for _, warning := range result.GetWarnings() {
		w.Header().Add("Warning", "299 - "+strconv.QuoteToASCII(warning))
	}
	if result.GetEffect() == droverv1.Effect_EFFECT_CREATED {
		return writeMessage(w, http.StatusCreated, result.GetObject())
	}
	return writeMessage(w, http.StatusOK, result.GetObject())
}

func readObject(r *http.Request, kind droverv1.Kind, name string) (object.Typed, error) {
	body, err := readBody(r.Body)
	if err != nil {
		return nil, err
	}
	documents, err := manifest.Read("the body", body)
	if err != nil {
		return nil, invalid(err)
	}
	if len(documents) != 1 || object.KindOf(documents[0].Object) != kind || documents[0].Object.GetMetadata().GetName() != name {
		return nil, apierror.New(apierror.Invalid, "the body must be the %s %.100q and nothing else; ObjectService/Apply takes several objects",
			object.Noun(kind), name)
	}
	return documents[0].Object, nil
}
