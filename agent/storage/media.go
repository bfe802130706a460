package storage

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kdomanski/iso9660"

	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Media is the directory of what guests only read: images by their checksums, and seeds by their VMs' UIDs.
type Media string

var checksum = regexp.MustCompile(`^[0-9a-f]{64}$`)

// ErrBadImage marks a file that is refused for what it holds.
var ErrBadImage = errors.New("the image is refused")

// Open makes the directory, and removes what a crash left half made in it.
func (m Media) Open() error {
	err := os.MkdirAll(string(m), 0o711)
	entries, _ := os.ReadDir(string(m)) // MkdirAll has said what is wrong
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

// PutImage stores a file that stands alone. Once it has been read, wanted gives its checksum, or "" for any.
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
	defer func() { _ = os.Remove(draft.Name()) }() // Open gets another chance
	hash := sha256.New()
	length, err := io.Copy(io.MultiWriter(draft, hash), buffered)
	if err = errors.Join(err, draft.Chmod(0o644), draft.Sync(), draft.Close()); err != nil {
		return nil, err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if want := wanted(); want != "" && want != sum {
		return nil, fmt.Errorf("%w: its SHA-256 is %s, and should be %s", ErrBadImage, sum, want)
	}
	if format == diskimage.QCOW2 {
		// It names no other file, so qemu-img may see it. Leaked clusters do no harm.
		const corrupt, unreadable = 2, 1
		if _, err := run(ctx, "qemu-img", "check", "-q", "-f", "qcow2", draft.Name()); says(err, corrupt) || says(err, unreadable) {
			return nil, fmt.Errorf("%w: qemu-img check finds it damaged or cut short", ErrBadImage)
		}
	}
	spec := &droverv1.ImageSpec{Sha256: sum, Format: format, Size: quantity.Bytes(cmp.Or(size, uint64(length))).String()}
	return spec, errors.Join(os.Rename(draft.Name(), filepath.Join(string(m), sum)), syncDir(string(m)))
}

func (m Media) seedPath(uid string) string {
	return filepath.Join(string(m), "seed-"+filepath.Base(uid)+".iso")
}

// PutSeed writes a VM's NoCloud seed. Every host makes one of the same size and layout from the same VM.
func (m Media) PutSeed(uid, hostname string, given *droverv1.CloudInit) (path string, err error) {
	metadata, err := json.Marshal(map[string]string{"instance-id": uid, "local-hostname": hostname})
	if err != nil {
		return "", err
	}
	image, err := iso9660.NewWriter()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, image.Cleanup()) }()
	err = errors.Join(image.AddFile(strings.NewReader(string(metadata)), "meta-data"), image.AddFile(strings.NewReader(given.GetUserData()), "user-data"))
	if network := given.GetNetworkConfig(); network != "" {
		err = errors.Join(err, image.AddFile(strings.NewReader(network), "network-config"))
	}
	if err = errors.Join(err, m.RemoveSeed(uid)); err != nil {
		return "", err
	}
	return m.seedPath(uid), publish(m.seedPath(uid), 0o600, func(f *os.File) error { return image.WriteTo(f, "cidata") })
}

// Seed reads back what PutSeed was given.
func (m Media) Seed(uid string) (*droverv1.CloudInit, error) {
	data, err := os.ReadFile(m.seedPath(uid))
	if err != nil {
		return nil, err
	}
	image, err := iso9660.OpenImage(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	root, err := image.RootDir()
	if err != nil {
		return nil, err
	}
	files, err := root.GetChildren()
	given := new(droverv1.CloudInit)
	for _, file := range files {
		if field := map[string]*string{"user-data": &given.UserData, "network-config": &given.NetworkConfig}[file.Name()]; field != nil {
			content, errRead := io.ReadAll(file.Reader())
			*field, err = string(content), errors.Join(err, errRead)
		}
	}
	return given, err
}

// RemoveSeed succeeds if there is none.
func (m Media) RemoveSeed(uid string) error { return remove(m.seedPath(uid)) }
