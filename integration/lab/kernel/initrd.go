package kernel

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cavaliergopher/cpio"
)

// Initrd builds an initial RAM disk that holds the program init as /init and d's modules in /modules.
// It is not compressed, because an emulated CPU is slow to undo that.
func (d Dir) Initrd(init string) ([]byte, error) {
	if err := requireStatic(init); err != nil {
		return nil, err
	}
	modules, err := os.ReadDir(d.modules())
	if err != nil {
		return nil, err
	}
	var initrd bytes.Buffer
	archive := cpio.NewWriter(&initrd)
	if err := archive.WriteHeader(&cpio.Header{Name: "modules", Mode: cpio.TypeDir | 0o755}); err != nil {
		return nil, err
	}
	for _, m := range modules {
		if err := pack(archive, "modules/"+m.Name(), filepath.Join(d.modules(), m.Name())); err != nil {
			return nil, err
		}
	}
	if err := pack(archive, "init", init); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return initrd.Bytes(), nil
}

func pack(archive *cpio.Writer, name, source string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err = archive.Write(content)
	return err
}

func requireStatic(program string) error {
	file, err := elf.Open(program)
	if err != nil {
		return fmt.Errorf("read the guest's init %s: %w", program, err)
	}
	defer func() { _ = file.Close() }()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return fmt.Errorf("%s needs shared libraries, and the guest has none; build it with CGO_ENABLED=0 and without -race", program)
		}
	}
	return nil
}
