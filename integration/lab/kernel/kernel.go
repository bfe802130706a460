// Package kernel provides what the lab's guest boots from: the distribution's own kernel, fetched
// with apt but not installed, and an initial RAM disk with just the drivers that the guest needs.
package kernel

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Dir is a directory that holds an unpacked kernel.
type Dir string

// Image is the path of the kernel itself.
func (d Dir) Image() string { return filepath.Join(string(d), "vmlinuz") }

func (d Dir) modules() string { return filepath.Join(string(d), "modules") }

// driverList is the file that names the drivers which were wanted when d was filled.
func (d Dir) driverList() string { return filepath.Join(string(d), "drivers") }

// Complete reports whether a fetch into d has finished, for the drivers that the guest needs now.
func (d Dir) Complete() bool {
	_, image := os.Stat(d.Image())
	_, modules := os.Stat(d.modules())
	list, _ := os.ReadFile(d.driverList())
	return image == nil && modules == nil && slices.Equal(strings.Fields(string(list)), drivers)
}

// Fetch downloads and unpacks a kernel into d, unless one is there. Concurrent calls take turns.
func (d Dir) Fetch(ctx context.Context) error {
	if err := d.fetch(ctx); err != nil {
		return fmt.Errorf("fetch the guest's kernel: %w", err)
	}
	return nil
}

func (d Dir) fetch(ctx context.Context) (err error) {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return err
	}
	lock, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", d, err)
	}
	if d.Complete() {
		return nil
	}

	scratch, err := os.MkdirTemp(string(d), "download-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	root, err := download(ctx, scratch)
	if err != nil {
		return err
	}
	return d.take(os.DirFS(root))
}

// take fills d from the files of the kernel's packages.
func (d Dir) take(root fs.FS) error {
	images, err := fs.Glob(root, "boot/vmlinuz-*")
	if err != nil {
		return err
	}
	if len(images) != 1 {
		return fmt.Errorf("its packages should hold one boot/vmlinuz-*, and hold %d", len(images))
	}
	image, err := fs.ReadFile(root, images[0])
	if err != nil {
		return err
	}
	modules, err := loadOrder(root, drivers)
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(d.driverList()), os.RemoveAll(d.modules()), os.MkdirAll(d.modules(), 0o755)); err != nil {
		return err
	}
	for i, m := range modules {
		// The guest loads them in the order of their names.
		if err := os.WriteFile(filepath.Join(d.modules(), fmt.Sprintf("%02d-%s.ko", i, m.name)), m.object, 0o644); err != nil {
			return err
		}
	}
	if err := renameio.WriteFile(d.Image(), image, 0o644, renameio.WithTempDir(string(d))); err != nil {
		return err
	}
	// The list comes last, as it marks d complete.
	return os.WriteFile(d.driverList(), []byte(strings.Join(drivers, "\n")+"\n"), 0o644)
}
