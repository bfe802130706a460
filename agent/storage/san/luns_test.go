package san_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/storage/san"
)

const (
	dataWWN = "60014051234567890abcdef012345678"
	nvmeWWN = "0025385b71b07e2f"
	bootWWN = "5000c500a1b2c3d4"
)

// newSAN returns a pool on a host with some devices. Each is "NAME FILE TEXT", for the file in sysfs that identifies it, and has 1 MiB.
func newSAN(t *testing.T, devices ...string) (san.LUNs, fstest.MapFS) {
	sys, dev := fstest.MapFS{}, t.TempDir()
	for _, device := range devices {
		fields := strings.SplitN(device, " ", 3)
		sys["block/"+fields[0]+"/"+fields[1]] = &fstest.MapFile{Data: []byte(fields[2] + "\n")}
		sys["block/"+fields[0]+"/size"] = &fstest.MapFile{Data: []byte("2048\n")}
		must(t, os.WriteFile(filepath.Join(dev, fields[0]), nil, 0o600))
	}
	return san.LUNs{Name: "san", Offered: []string{"6001405*", nvmeWWN}, Sys: sys, Dev: dev}, sys
}

func TestEverySpellingOfAWWNNamesTheSameVolume(t *testing.T) {
	for text, want := range map[string]string{
		dataWWN:                   dataWWN,
		"wwn-0x" + dataWWN:        dataWWN,
		"0x" + dataWWN:            dataWWN,
		"naa." + dataWWN + "\n":   dataWWN,
		"3" + dataWWN:             dataWWN,
		strings.ToUpper(dataWWN):  dataWWN,
		"eui." + nvmeWWN:          nvmeWWN,
		"2" + nvmeWWN:             nvmeWWN,
		"50:00:C5:00:A1:B2:C3:D4": bootWWN,
		"naa.6001405*":            "6001405*",
		"":                        "",
		"sda":                     "",
		dataWWN[1:]:               "",
		"1" + dataWWN:             "",
		"600[1*":                  "",
		"t10.ATA QEMU HARDDISK":   "",
	} {
		if got, ok := san.NormalWWN(text); ok != (want != "") || ok && got != want {
			t.Errorf("%q is taken for %q, %t; want %q", text, got, ok, want)
		}
	}
}

func TestALUNIsFoundByItsWWNWhateverItsDeviceIsCalled(t *testing.T) {
	const path, multipath = " device/wwid naa." + dataWWN, " dm/uuid mpath-3" + dataWWN
	for name, test := range map[string]struct {
		devices []string
		want    string
	}{
		"one path":           {[]string{"sda device/wwid naa." + bootWWN, "sdc" + path}, "sdc"},
		"multipath":          {[]string{"sdb" + path, "sdc" + path, "dm-3" + multipath}, "dm-3"},
		"multipath is last":  {[]string{"cciss0" + path, "dm-3" + multipath}, "dm-3"},
		"a partition of it":  {[]string{"dm-3" + multipath, "dm-4 dm/uuid part1-mpath-3" + dataWWN}, "dm-3"},
		"some other mapping": {[]string{"sdb" + path, "dm-0 dm/uuid " + dataWWN}, "sdb"},
	} {
		pool, _ := newSAN(t, test.devices...)
		source, err := pool.Locate(t.Context(), dataWWN)
		if err != nil || source.Path != filepath.Join(pool.Dev, test.want) || !source.Block || !source.Direct {
			t.Errorf("%s: it is at %+v, %v; want %s", name, source, err, test.want)
		}
	}
}

func TestOnlyOfferedLUNsThatHaveASizeAreVolumes(t *testing.T) {
	const unmapped = "6001405ffffffffffffffffffffffff0"
	pool, sys := newSAN(t, "sda device/wwid naa."+bootWWN, "sdb device/wwid naa."+dataWWN, "sdc device/wwid naa."+dataWWN,
		"sdd device/wwid naa."+unmapped, "nvme0n1 wwid eui."+nvmeWWN, "loop0 ro 0")
	sys["block/sdd/size"].Data = []byte("0\n")
	listing, err := pool.List(t.Context())
	must(t, err)
	var names []string
	for _, volume := range listing.Volumes {
		names = append(names, volume.GetName())
		if volume.GetSize() != 1<<20 {
			t.Errorf("%s has %d bytes", volume.GetName(), volume.GetSize())
		}
	}
	if !slices.Equal(names, []string{nvmeWWN, dataWWN}) {
		t.Errorf("the volumes are %v", names)
	}
	for _, volume := range []string{bootWWN, unmapped, "sdb", "6001405*", ""} {
		if source, err := pool.Locate(t.Context(), volume); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q is at %+v, %v", volume, source, err)
		}
	}
}

func TestALinkCountsOnlyForTheLUNThatItLeadsToNow(t *testing.T) {
	pool, sys := newSAN(t, "sdb device/wwid naa."+dataWWN)
	link := domain.Source{Path: filepath.Join(t.TempDir(), "wwn-0x"+dataWWN)}
	must(t, os.Symlink(filepath.Join(pool.Dev, "sdb"), link.Path))
	if !pool.IsVolume(link, dataWWN) {
		t.Error("the link is not taken for its LUN")
	}
	sys["block/sdb/device/wwid"].Data = []byte("naa." + bootWWN)
	if volume, ok := pool.VolumeAt(link); ok {
		t.Errorf("the link is taken for %s, although its device has been reused", volume)
	}
}

func TestALUNIsNeverMadeChangedOrDeleted(t *testing.T) {
	pool, _ := newSAN(t, "sdb device/wwid naa."+dataWWN)
	must(t, pool.Provide(t.Context(), dataWWN, blank))
	if err := pool.Provide(t.Context(), nvmeWWN, blank); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("providing a LUN that is not there gives %v", err)
	}
	if err := pool.Remove(t.Context(), dataWWN); !errors.Is(err, storage.ErrInUse) {
		t.Errorf("removing it gives %v", err)
	}
	if err := pool.Grow(t.Context(), dataWWN, 0, 2<<20); err == nil || !strings.Contains(err.Error(), "pool san") {
		t.Errorf("growing it gives %v", err)
	}
	if data, err := os.ReadFile(filepath.Join(pool.Dev, "sdb")); err != nil || len(data) > 0 {
		t.Errorf("the device has been given %d bytes, %v", len(data), err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func blank() (storage.Content, error) { return storage.Content{Size: 1 << 20}, nil }
