package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// drivers are the modules for the guest's bus, network card, disks, power button, balloon, agent's channel, entropy source and
// panic device.
var drivers = []string{
	"virtio_pci", "virtio_net", "virtio_blk", "virtio_scsi", "sd_mod", "evdev", "button", "virtio_balloon", "virtio_console", "virtio_rng",
	"pvpanic_mmio",
}

// module is a driver, ready to be loaded.
type module struct {
	name   string
	object []byte
}

// loadOrder returns the wanted drivers that are not built in, each after the modules that it needs.
// Packages lack modules.dep, which is made at installation, so it asks the modules themselves.
func loadOrder(root fs.FS, wanted []string) ([]module, error) {
	files, present, err := index(root)
	if err != nil {
		return nil, err
	}
	var order []module
	var add func(names []string) error
	add = func(names []string) error {
		for _, name := range names {
			name = moduleName(name)
			if present[name] {
				continue
			}
			present[name] = true
			file, ok := files[name]
			if !ok {
				return fmt.Errorf("it has no driver %s, built in or as a module", name)
			}
			object, needs, err := readModule(root, file)
			if err != nil {
				return fmt.Errorf("read %s: %w", file, err)
			}
			if err := add(needs); err != nil {
				return err
			}
			order = append(order, module{name, object})
		}
		return nil
	}
	err = add(wanted)
	return order, err
}

// index finds the file of every module, and the names of the drivers that are built in.
func index(root fs.FS) (files map[string]string, builtIn map[string]bool, err error) {
	files, builtIn = map[string]string{}, map[string]bool{}
	err = fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "modules.builtin":
			list, err := fs.ReadFile(root, file)
			for name := range strings.FieldsSeq(string(list)) {
				builtIn[moduleName(name)] = true
			}
			return err
		case strings.Contains(entry.Name(), ".ko"):
			files[moduleName(file)] = file
		}
		return nil
	})
	return files, builtIn, err
}

// moduleName is the kernel's name for the module in file.
func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func readModule(root fs.FS, file string) (object []byte, needs []string, err error) {
	object, err = fs.ReadFile(root, file)
	if err != nil {
		return nil, nil, err
	}
	object, err = decompress(object, path.Ext(file))
	if err != nil {
		return nil, nil, err
	}
	needs, err = dependencies(object)
	return object, needs, err
}

func decompress(data []byte, extension string) ([]byte, error) {
	switch extension {
	case ".ko":
		return data, nil
	case ".xz":
		r, err := xz.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	case ".zst":
		r, err := zstd.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return io.ReadAll(r)
	}
	return nil, fmt.Errorf("unknown compression %s", extension)
}

func dependencies(object []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo section")
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			return strings.Split(list, ","), nil
		}
	}
	return nil, nil
}
