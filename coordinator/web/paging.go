package web

import (
	"net/http"
	"strconv"
)

// pager says which part of a list a page has, and where the others are.
type pager struct {
	First, Last, Total int
	// Previous and Next are empty at the ends.
	Previous, Next string
}

// In makes the links lead to a section, for a list that is not at the top of its page.
func (p pager) In(section string) pager {
	for _, link := range []*string{&p.Previous, &p.Next} {
		if *link != "" {
			*link += "#" + section
		}
	}
	return p
}

// paged returns the page of a list that a request asks for, or the nearest that there is.
func paged[T any](r *http.Request, items []T, size int) ([]T, pager) {
	last := max((len(items)+size-1)/size, 1)
	n, _ := strconv.Atoi(r.URL.Query().Get("page"))
	n = min(max(n, 1), last)
	to := func(n int) string {
		if n < 1 || n > last {
			return ""
		}
		query := r.URL.Query()
		query.Set("page", strconv.Itoa(n))
		return "?" + query.Encode()
	}
	p := pager{First: (n-1)*size + 1, Last: min(n*size, len(items)), Total: len(items), Previous: to(n - 1), Next: to(n + 1)}
	return items[p.First-1 : p.Last], p
}
