package place

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// bootID backs the place's own /proc/sys/kernel/random/boot_id, so that each start is a new boot.
const bootID = "/run/boot-id"

// prepare turns a fresh copy of the machine's namespaces into what spec describes.
func prepare(spec Spec) error {
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the hostname: %w", err)
	}
	// A slave follows the machine's unmounts, and sends nothing back.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE); err != nil {
		return err
	}
	// Detaching /sys takes the machine's cgroups out of reach. libvirt would make directories in
	// those, and in /dev/hugepages.
	for _, path := range []string{"/sys", "/dev/hugepages"} {
		_ = unix.Unmount(path, unix.MNT_DETACH) // Either may not be mounted.
	}
	if err := errors.Join(mount("proc", "/proc", "proc", 0), mount("sysfs", "/sys", "sysfs", 0)); err != nil {
		return err
	}
	files := map[string]File{bootID: {Content: uuid.NewString() + "\n", Mode: 0o444}}
	maps.Copy(files, spec.Files)
	if err := replace(spec.Binds, files, spec.Hidden); err != nil {
		return err
	}
	return mount(bootID, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND)
}

func replace(binds map[string]string, files map[string]File, hidden []string) error {
	// Sources are opened first, because one may lie under a path that is about to be replaced.
	sources := map[string]*os.File{}
	defer func() {
		for _, source := range sources {
			_ = source.Close()
		}
	}()
	for path, source := range binds {
		dir, err := os.Open(source)
		if err != nil {
			return err
		}
		sources[path] = dir
	}

	replaced := map[string][]string{}
	for _, path := range slices.Concat(hidden, slices.Collect(maps.Keys(binds)), slices.Collect(maps.Keys(files))) {
		parent := filepath.Dir(path)
		replaced[parent] = append(replaced[parent], filepath.Base(path))
	}
	for _, parent := range slices.Sorted(maps.Keys(replaced)) {
		if err := shadow(parent, replaced[parent]); err != nil {
			return err
		}
	}

	for path, source := range sources {
		if err := bindAt(pathOf(source), path, fs.ModeDir); err != nil {
			return err
		}
	}
	for path, file := range files {
		if err := os.WriteFile(path, []byte(file.Content), file.Mode); err != nil {
			return err
		}
	}
	return nil
}

// shadow covers dir with a tmpfs that shows the same entries but for those left out. That makes room
// for mount points which the machine lacks. An overlay would too, but it would hide the mounts
// below dir and swallow writes to the files that stay visible.
func shadow(dir string, leaveOut []string) error {
	original, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = original.Close() }()
	entries, err := original.ReadDir(-1)
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", dir, err)
	}
	for _, entry := range entries {
		if slices.Contains(leaveOut, entry.Name()) {
			continue
		}
		err := bindAt(filepath.Join(pathOf(original), entry.Name()), filepath.Join(dir, entry.Name()), entry.Type())
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // Entries of /run come and go.
			return err
		}
	}
	return nil
}

// bindAt makes source, a file of the given kind, appear at the new path target.
func bindAt(source, target string, kind fs.FileMode) error {
	var err error
	switch kind {
	case fs.ModeSymlink:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case fs.ModeDir:
		err = os.Mkdir(target, 0o755)
	default:
		err = os.WriteFile(target, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC)
}

// pathOf is a path that leads to f whatever has been mounted over it.
func pathOf(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

func mount(source, target, filesystem string, flags uintptr) error {
	if err := unix.Mount(source, target, filesystem, flags, ""); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}
