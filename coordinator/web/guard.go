package web

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
)

const tokenKey = "token"

// IsLoopback reports whether an address names this machine in a way that DNS cannot change.
func IsLoopback(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// guard keeps out other users of the machine, who lack the token, and other sites in the user's browser. The token is in every
// link. It is not in a cookie, because a browser sends cookies to every port of a host.
func (d *Dashboard) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		origin := r.Header.Get("Origin")
		reads := slices.Contains([]string{http.MethodGet, http.MethodHead}, r.Method)
		switch {
		case !IsLoopback(r.Host):
			http.Error(w, "The dashboard answers only under a loopback address or the name localhost.", http.StatusForbidden)
		case origin != "http://"+r.Host && (origin != "" || !reads):
			http.Error(w, "The dashboard answers only its own pages.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(r.URL.Query().Get(tokenKey)), []byte(d.token)) == 0:
			http.Error(w, "Open the URL that drover ui has printed, with its token. Each run has a new one.", http.StatusForbidden)
		default:
			r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
			next.ServeHTTP(w, r)
		}
	})
}

// link returns the address of a page. pairs are the keys and values of its query, alternating.
func (d *Dashboard) link(path string, pairs ...string) string {
	query := url.Values{tokenKey: {d.token}}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}
