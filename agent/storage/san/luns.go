// Package san is the pool of block devices that a SAN already provides.
package san

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// lunsID is the ID of every pool of LUNs. A WWN names one device in the whole world, so hosts need share nothing else.
const lunsID = "luns"

// LUNs is a storage.Pool. A volume's name is its WWN, in lower-case hexadecimal.
//
// A device is found by asking the kernel for the WWN of each, and never by a link or a name that could have been reused. So a
// target that finds a volume has proved that it sees the source's LUN.
type LUNs struct {
	Name string
	// Offered has the patterns of the WWNs that VMs may have, as NormalWWN returns them. The host's own disks have WWNs too.
	Offered []string
	// Sys is the host's /sys, and Dev the path of its /dev.
	Sys fs.FS
	Dev string
}

var (
	wwnPrefix  = regexp.MustCompile(`^(wwn-0x|0x|naa\.|eui\.)`)
	wwnPattern = regexp.MustCompile(`^([0-9a-f]{16}|[0-9a-f]{32}|[0-9a-f]*\*[0-9a-f*]*)$`)
)

// NormalWWN returns a WWN as volumes are named, from the spellings of udev, the kernel, multipath and storage arrays.
// It reports false if the text is neither a WWN nor a pattern for some.
func NormalWWN(text string) (wwn string, ok bool) {
	wwn = wwnPrefix.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "")
	wwn = strings.ReplaceAll(wwn, ":", "")
	isPattern := strings.Contains(wwn, "*")
	if n := len(wwn); !isPattern && (n == 17 || n == 33) && (wwn[0] == '2' || wwn[0] == '3') || isPattern && strings.HasPrefix(wwn, "36") {
		wwn = wwn[1:] // multipath puts the type of the identifier first
	}
	return wwn, wwnPattern.MatchString(wwn)
}

// wwnOf returns the WWN of one of the kernel's block devices, or "".
func (l LUNs) wwnOf(device string) string {
	for _, file := range []string{"dm/uuid", "device/wwid", "wwid"} {
		data, err := fs.ReadFile(l.Sys, path.Join("block", device, file))
		text, isMultipath := strings.CutPrefix(string(data), "mpath-")
		if wwn, ok := NormalWWN(text); err == nil && ok && isMultipath == (file == "dm/uuid") {
			return wwn
		}
	}
	return ""
}

// devices maps each offered WWN to the kernel's name for it. A multipath device outranks its paths.
func (l LUNs) devices() (map[string]string, error) {
	entries, err := fs.ReadDir(l.Sys, "block")
	if err != nil {
		return nil, fmt.Errorf("pool %s: %w", l.Name, err)
	}
	devices := map[string]string{}
	for _, entry := range entries {
		wwn := l.wwnOf(entry.Name())
		offered := slices.ContainsFunc(l.Offered, func(pattern string) bool {
			matches, _ := path.Match(pattern, wwn) // NormalWWN has checked the pattern
			return matches
		})
		if wwn != "" && offered && l.size(entry.Name()) > 0 && (devices[wwn] == "" || strings.HasPrefix(entry.Name(), "dm-")) {
			devices[wwn] = entry.Name()
		}
	}
	return devices, nil
}

func (l LUNs) size(device string) uint64 {
	data, _ := fs.ReadFile(l.Sys, path.Join("block", device, "size")) // a device that has gone has no size
	sectors, _ := strconv.ParseUint(strings.TrimSpace(string(data)), 10, 64)
	return sectors * 512
}

type missingLUN struct{ pool, wwn string }

func (m missingLUN) Error() string {
	return fmt.Sprintf("pool %s has no LUN with the WWN %s here; drover get volumes --pool %[1]s lists those that it has", m.pool, m.wwn)
}

func (missingLUN) Unwrap() error { return fs.ErrNotExist }

func (l LUNs) device(wwn string) (string, error) {
	devices, err := l.devices()
	if err == nil && devices[wwn] == "" {
		err = missingLUN{l.Name, wwn}
	}
	return devices[wwn], err
}

// isHeld reports whether the host itself has mounted a device, or made it part of another. QEMU does not count.
func (l LUNs) isHeld(device string) bool {
	f, err := os.OpenFile(filepath.Join(l.Dev, device), os.O_RDONLY|os.O_EXCL|syscall.O_NONBLOCK, 0)
	if err == nil {
		_ = f.Close() // it was not read
	}
	return errors.Is(err, syscall.EBUSY)
}

func (l LUNs) cannot(what string) error {
	return fmt.Errorf("pool %s holds the LUNs of a SAN, and Drover cannot %s one; use the SAN's own tools", l.Name, what)
}

// Traits implements Pool.
func (l LUNs) Traits() storage.Traits {
	return storage.Traits{Type: droverv1.PoolType_POOL_TYPE_LUNS, Place: lunsID}
}

// ID implements Pool.
func (LUNs) ID(context.Context) (string, error) { return lunsID, nil }

// ReadID implements Pool.
func (LUNs) ReadID(context.Context) (string, error) { return lunsID, nil }

// List implements Pool.
func (l LUNs) List(context.Context) (listing storage.Listing, err error) {
	devices, err := l.devices()
	for _, wwn := range slices.Sorted(maps.Keys(devices)) {
		size := l.size(devices[wwn])
		volume := &droverv1.VolumeInfo{Name: wwn, Format: diskimage.Raw, Size: size, Used: size}
		if l.isHeld(devices[wwn]) {
			volume.Message = "the host itself uses it, as " + devices[wwn]
		}
		listing.Volumes = append(listing.Volumes, volume)
	}
	return listing, err
}

// Size implements Pool.
func (l LUNs) Size(_ context.Context, volume string, _ droverv1.DiskFormat) (uint64, error) {
	device, err := l.device(volume)
	return l.size(device), err
}

// Locate implements Pool.
func (l LUNs) Locate(_ context.Context, volume string) (domain.Source, error) {
	device, err := l.device(volume)
	if err == nil && l.isHeld(device) {
		err = fmt.Errorf("pool %s: this host has mounted the LUN %s (%s), or made it part of another device; keep LVM and udev off it",
			l.Name, volume, device)
	}
	return domain.Source{Path: filepath.Join(l.Dev, device), Block: true, Direct: true}, err
}

// Origin implements Pool.
func (l LUNs) Origin(ctx context.Context, volume string, _ droverv1.DiskFormat, snapshot string) (storage.Origin, error) {
	if snapshot != "" {
		return storage.Origin{}, l.cannot("take a snapshot of")
	}
	source, err := l.Locate(ctx, volume)
	return storage.Origin{Address: source.Path}, err
}

// Provide implements Pool. It never writes to a LUN, which may hold anything.
func (l LUNs) Provide(_ context.Context, volume string, _ func() (storage.Content, error)) error {
	_, err := l.device(volume)
	return err
}

// Grow implements Pool.
func (l LUNs) Grow(context.Context, string, droverv1.DiskFormat, uint64) error {
	return l.cannot("grow")
}

// Remove implements Pool.
func (l LUNs) Remove(_ context.Context, volume string) error {
	return fmt.Errorf("pool %s: %s is a LUN of a SAN, so %w", l.Name, volume, storage.ErrInUse)
}

// Retire implements Pool. The LUN stays as it is.
func (LUNs) Retire(context.Context, string) error { return nil }

// Purge implements Pool.
func (LUNs) Purge(context.Context, string) error { return nil }

// ForgetImage implements Pool.
func (LUNs) ForgetImage(context.Context, string) error { return nil }

// VolumeAt implements Pool.
func (l LUNs) VolumeAt(source domain.Source) (volume string, ok bool) {
	device, err := filepath.EvalSymlinks(source.Path)
	if err != nil || filepath.Dir(device) != l.Dev {
		return "", false
	}
	volume = l.wwnOf(filepath.Base(device))
	_, err = l.device(volume)
	return volume, err == nil
}

// VolumeNamed implements Pool.
func (l LUNs) VolumeNamed(source domain.Source) (volume string, ok bool) { return l.VolumeAt(source) }

// IsVolume implements Pool.
func (l LUNs) IsVolume(source domain.Source, volume string) bool {
	found, ok := l.VolumeAt(source)
	return ok && found == volume
}

// Diagnose implements Pool.
func (l LUNs) Diagnose(hypervisor.User, droverv1.SecurityDriver) (diagnosis storage.Diagnosis) {
	if devices, _ := l.devices(); len(devices) == 0 { // Try reports an error
		diagnosis.Warnings = []storage.Warning{{
			Problem: "the host sees none of its LUNs", Remedy: "log in to the SAN, and compare lsblk -o NAME,WWN with its luns",
		}}
	}
	return diagnosis
}

// Try implements Pool. libvirt gives QEMU access to a device by itself.
func (l LUNs) Try(context.Context, *hypervisor.User) error {
	_, err := l.devices()
	return err
}

// LeaveProof implements Pool. Locate is the proof.
func (LUNs) LeaveProof(context.Context, uuid.UUID) error { return nil }

// CheckProof implements Pool.
func (LUNs) CheckProof(context.Context, uuid.UUID) error { return nil }

// RemoveProof implements Pool.
func (LUNs) RemoveProof(context.Context, uuid.UUID) error { return nil }
