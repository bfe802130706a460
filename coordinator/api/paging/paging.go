// Package paging cuts a listing into responses of a bounded size, and says where the next begins.
package paging

import (
	"cmp"
	"encoding/base64"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/apierror"
)

const (
	defaultSize = 500
	// MaxSize is the most items on a page.
	MaxSize = 1000
	// pageBytes keeps a page under the 4 MiB that gRPC clients accept by default.
	pageBytes = 3 << 20
)

// Page is the room left in a response.
type Page struct{ items, bytes int }

// New returns a page with room for as many items as a request asks for, within the limits.
func New(size uint32) *Page {
	return &Page{items: int(min(cmp.Or(size, defaultSize), MaxSize)), bytes: pageBytes}
}

// Take reports whether the page has room for one more item, and counts it.
func (p *Page) Take(item proto.Message) bool {
	if p.items == 0 || p.bytes <= 0 {
		return false
	}
	p.items, p.bytes = p.items-1, p.bytes-proto.Size(item)
	return true
}

// Token says where a listing continues. It needs no state on the server, so any leader can honour it.
type Token struct {
	// Number is the revision of a listing of objects, or the last sequence in one of events.
	Number uint64
	Name   string
}

func (t Token) String() string {
	return base64.RawURLEncoding.EncodeToString([]byte(strconv.FormatUint(t.Number, 10) + "/" + t.Name))
}

// ParseToken reads what Token.String has written. The empty text is the beginning.
func ParseToken(text string) (Token, error) {
	if text == "" {
		return Token{}, nil
	}
	decoded, decodeErr := base64.RawURLEncoding.DecodeString(text)
	digits, name, _ := strings.Cut(string(decoded), "/")
	number, err := strconv.ParseUint(digits, 10, 64)
	if decodeErr != nil || err != nil {
		return Token{}, apierror.New(apierror.Invalid, "pageToken is not the nextPageToken of an earlier page")
	}
	return Token{number, name}, nil
}
