package vms

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// openImage opens a file, or begins to download a URL. The size is 0 if it is not known.
//
// It is this program that downloads, with its user's network and proxy, so nobody can make the cluster fetch from an address.
func openImage(ctx context.Context, source string) (content io.ReadCloser, size int64, err error) {
	address, err := url.Parse(source)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" {
		file, err := os.Open(source)
		if err != nil {
			return nil, 0, env.WrongCall(err)
		}
		if info, err := file.Stat(); err == nil {
			size = info.Size()
		}
		return file, size, nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, http.NoBody)
	if err != nil {
		return nil, 0, env.WrongCall(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, 0, err
	}
	switch {
	case response.StatusCode != http.StatusOK:
		err = fmt.Errorf("cannot download %s: the server says %s", address.Redacted(), response.Status)
	case strings.HasPrefix(response.Header.Get("Content-Type"), "text/html"):
		err = fmt.Errorf("cannot import %s: it is a web page, and not an image", address.Redacted())
	default:
		return download{response.Body}, max(response.ContentLength, 0), nil
	}
	return nil, 0, errors.Join(err, response.Body.Close())
}

// download keeps a body that was cut short from passing for the short last part of a whole one.
type download struct{ io.ReadCloser }

func (d download) Read(into []byte) (int, error) {
	n, err := d.ReadCloser.Read(into)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the download was cut short")
	}
	return n, err
}
