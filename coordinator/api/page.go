package api

import (
	"cmp"
	"encoding/base64"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/apierror"
)

const (
	defaultPageSize = 500
	maxPageSize     = 1000
	// pageBytes keeps a page under the 4 MiB that gRPC clients accept by default.
	pageBytes = 3 << 20
)

// page is the room left in a response.
type page struct{ items, bytes int }

func newPage(size uint32) *page {
	return &page{items: int(min(cmp.Or(size, defaultPageSize), maxPageSize)), bytes: pageBytes}
}

// take reports whether the page has room for one more item, and counts it.
func (p *page) take(item proto.Message) bool {
	if p.items == 0 || p.bytes <= 0 {
		return false
	}
	p.items, p.bytes = p.items-1, p.bytes-proto.Size(item)
	return true
}

// token says where a listing continues. It needs no state on the server, so any leader can honour it.
type token struct {
	// number is the revision of a listing of objects, or the last sequence in one of events.
	number uint64
	name   string
}

func (t token) String() string {
	return base64.RawURLEncoding.EncodeToString([]byte(strconv.FormatUint(t.number, 10) + "/" + t.name))
}

func parseToken(text string) (token, error) {
	if text == "" {
		return token{}, nil
	}
	decoded, decodeErr := base64.RawURLEncoding.DecodeString(text)
	digits, name, _ := strings.Cut(string(decoded), "/")
	number, err := strconv.ParseUint(digits, 10, 64)
	if decodeErr != nil || err != nil {
		return token{}, apierror.New(apierror.Invalid, "pageToken is not the nextPageToken of an earlier page")
	}
	return token{number, name}, nil
}
