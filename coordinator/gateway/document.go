package gateway

import (
	_ "embed" // for the document
	"net/http"
)

// document is written by make generate.
//
//go:embed openapi.json
var document []byte

// serveDocument is open to whoever may use gRPC's reflection, which says the same.
func (g *Gateway) serveDocument(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, http.StatusOK, document, g.guard.Admit(r.Context(), "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"))
}
