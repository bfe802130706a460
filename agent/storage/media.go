package storage

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Media is the directory of files that guests only read: images, named by their checksums, and cloud-init seeds, named by their
// VMs' UIDs.
type Media string

var checksum = regexp.MustCompile(`^[0-9a-f]{64}$`)

// ErrBadImage marks a file that is refused for what it holds.
var ErrBadImage = errors.New("the image is refused")

// Open makes the directory, and removes what a crash left half made in it.
func (m Media) Open() error {
	err := os.MkdirAll(string(m), 0o711)
	entries, _ := os.ReadDir(string(m)) // MkdirAll has already reported any problem
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			err = errors.Join(err, remove(filepath.Join(string(m), entry.Name())))
		}
	}
	return err
}

// Images returns the checksums of the images that are here, in order.
func (m Media) Images() (sums []string, err error) {
	entries, err := os.ReadDir(string(m))
	for _, entry := range entries {
		if checksum.MatchString(entry.Name()) {
			sums = append(sums, entry.Name())
		}
	}
	return sums, err
}

// Image returns the path of an image, and whether it is here.
func (m Media) Image(sum string) (path string, here bool) {
	if !checksum.MatchString(sum) {
		return "", false
	}
	path = filepath.Join(string(m), sum)
	_, err := os.Stat(path)
	return path, err == nil
}

// RemoveImage succeeds if the image is gone already.
func (m Media) RemoveImage(sum string) error {
	if path, here := m.Image(sum); here {
		return remove(path)
	}
	return nil
}

// PutImage stores an image, which must not refer to another file. After reading the content it calls wanted, which returns the
// expected checksum, or "" to accept any.
func (m Media) PutImage(ctx context.Context, content io.Reader, wanted func() string) (*droverv1.ImageSpec, error) {
	buffered := bufio.NewReader(content)
	header, err := buffered.Peek(diskimage.HeaderSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	format, size, err := diskimage.Inspect(header)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadImage, err)
	}
	draft, err := os.CreateTemp(string(m), draftPrefix)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(draft.Name()) }() // if this fails, the next Open removes it
	hash := sha256.New()
	length, err := io.Copy(io.MultiWriter(draft, hash), buffered)
	if err := errors.Join(err, draft.Chmod(0o644), draft.Sync(), draft.Close()); err != nil {
		return nil, err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if want := wanted(); want != "" && want != sum {
		return nil, fmt.Errorf("%w: its SHA-256 is %s, and should be %s", ErrBadImage, sum, want)
	}
	if format == diskimage.QCOW2 {
		// The image refers to no other file, so it is safe to run qemu-img on it. Leaked clusters do no harm.
		const corrupt, unreadable, leaky = 2, 1, 3
		_, err := tool.Run(ctx, "qemu-img", "check", "-q", "-f", "qcow2", draft.Name())
		if tool.ExitedWith(err, corrupt) || tool.ExitedWith(err, unreadable) {
			return nil, fmt.Errorf("%w: qemu-img check finds it damaged or cut short", ErrBadImage)
		} else if err != nil && !tool.ExitedWith(err, leaky) {
			return nil, fmt.Errorf("cannot check the image: %w", err)
		}
	}
	// A caller who has given up would not know that the file is here, and so could not remove it.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	spec := &droverv1.ImageSpec{Sha256: sum, Format: format, Size: quantity.Bytes(cmp.Or(size, uint64(length))).String()}
	return spec, errors.Join(os.Rename(draft.Name(), filepath.Join(string(m), sum)), Sync(string(m)))
}
