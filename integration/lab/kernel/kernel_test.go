package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cavaliergopher/cpio"
	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// object is the smallest ELF file that has a .modinfo section.
func object(t *testing.T, depends string) []byte {
	t.Helper()
	const header, section = 64, 64
	names, info := "\x00.shstrtab\x00.modinfo\x00", "license=GPL\x00depends="+depends+"\x00"
	data := uint64(header + 3*section)
	file, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		Sections [3]elf.Section64
	}{
		elf.Header64{
			Ident:   [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Version: uint32(elf.EV_CURRENT), Shoff: header, Shentsize: section, Shnum: 3, Shstrndx: 1,
		},
		[3]elf.Section64{
			1: {Name: 1, Type: uint32(elf.SHT_STRTAB), Off: data, Size: uint64(len(names))},
			2: {Name: 11, Type: uint32(elf.SHT_PROGBITS), Off: data + uint64(len(names)), Size: uint64(len(info))},
		},
	})
	must(t, err)
	return append(file, names+info...)
}

func compressed[W io.WriteCloser](t *testing.T, data []byte, newWriter func(io.Writer) (W, error)) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := newWriter(&out)
	must(t, err)
	_, err = w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

// packages mixes the habits of several distributions.
func packages(t *testing.T) fstest.MapFS {
	t.Helper()
	const dir = "usr/lib/modules/6.0/"
	const builtIn = "kernel/virtio.ko\nkernel/virtio_pci.ko\nkernel/evdev.ko\nkernel/button.ko\n" +
		"kernel/virtio_balloon.ko\nkernel/virtio_console.ko\nkernel/pvpanic-mmio.ko\n" +
		"kernel/virtio_scsi.ko\nkernel/sd_mod.ko\nkernel/virtio-rng.ko\n"
	newZstd := func(w io.Writer) (*zstd.Encoder, error) { return zstd.NewWriter(w) }
	return fstest.MapFS{
		"boot/vmlinuz-6.0":                 {Data: []byte("image")},
		dir + "modules.builtin":            {Data: []byte(builtIn)},
		dir + "kernel/virtio_net.ko.xz":    {Data: compressed(t, object(t, "virtio,net-failover"), xz.NewWriter)},
		dir + "kernel/net-failover.ko.zst": {Data: compressed(t, object(t, "failover"), newZstd)},
		dir + "kernel/failover.ko":         {Data: object(t, "")},
		dir + "kernel/virtio_blk.ko":       {Data: object(t, "virtio,failover")},
		dir + "kernel/unwanted.ko":         {Data: object(t, "")},
	}
}

func TestInitrdHoldsEachNeededModuleAfterItsDependencies(t *testing.T) {
	d, init := Dir(t.TempDir()), filepath.Join(t.TempDir(), "init")
	must(t, os.WriteFile(init, object(t, ""), 0o755))
	must(t, d.take(packages(t)))
	initrd, err := d.Initrd(init)
	must(t, err)

	var names []string
	for archive := cpio.NewReader(bytes.NewReader(initrd)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		names = append(names, header.Name)
		if content, _ := io.ReadAll(archive); header.Mode.IsRegular() && !bytes.HasPrefix(content, []byte(elf.ELFMAG)) {
			t.Errorf("%s is not an ELF file", header.Name)
		}
	}
	want := []string{
		"modules", "modules/00-failover.ko", "modules/01-net_failover.ko", "modules/02-virtio_net.ko", "modules/03-virtio_blk.ko", "init",
	}
	if diff := cmp.Diff(want, names); diff != "" || !d.Complete() {
		t.Errorf("complete: %t; the initrd (-want +got):\n%s", d.Complete(), diff)
	}
}

func TestADirectoryFilledForOtherDriversIsNotComplete(t *testing.T) {
	d := Dir(t.TempDir())
	must(t, d.take(packages(t)))
	must(t, os.WriteFile(d.driverList(), []byte("virtio_pci\n"), 0o644))
	if d.Complete() {
		t.Error("it would not be fetched again")
	}
}

func TestKernelWithoutADriverIsRefused(t *testing.T) {
	d, files := Dir(t.TempDir()), packages(t)
	delete(files, "usr/lib/modules/6.0/kernel/virtio_blk.ko")
	if err := d.take(files); err == nil || !strings.Contains(err.Error(), "virtio_blk") || d.Complete() {
		t.Errorf("got %v, complete: %t; want an error that names the driver", err, d.Complete())
	}
}

func TestResolveFindsAnImageAndItsModulesOnUbuntu(t *testing.T) {
	bin := t.TempDir()
	must(t, os.WriteFile(filepath.Join(bin, "apt-cache"), []byte(`#!/bin/sh
echo "$2"
case $2 in
linux-image-virtual) echo '  Depends: linux-image-6.8.0-1-generic' ;;
linux-image-6*) printf '  %s\n' 'Depends: kmod' 'Depends: linux-base' \
  'Depends: linux-modules-6.8.0-1-generic' 'Suggests: linux-modules-extra-6.8.0-1-generic' ;;
linux-modules-6*) printf '%s\n' ' |Depends: linux-image-6.8.0-1-generic' '  Depends: linux-image-unsigned-6.8.0-1-generic' ;;
*) exit 100 ;;
esac
`), 0o755))
	t.Setenv("PATH", bin)
	got, err := resolve(t.Context())
	if want := []string{"linux-image-6.8.0-1-generic", "linux-modules-6.8.0-1-generic"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
