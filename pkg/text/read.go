package text

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// ErrTooLarge marks input that is over its limit.
var ErrTooLarge = errors.New("larger than the limit")

// ReadAll reads no more than a limit, so that a wrong file or an endless pipe is refused quickly.
func ReadAll(name string, r io.Reader, limit quantity.Bytes) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && quantity.Bytes(len(data)) > limit {
		return nil, fmt.Errorf("%s is %w of %sB", name, ErrTooLarge, limit)
	}
	return data, err
}

// ReadFile is ReadAll of a file.
func ReadFile(path string, limit quantity.Bytes) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return ReadAll(path, file, limit)
}
