package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// BinDir returns the directory of Drover's programs: DROVER_BIN, or else bin/test in the checkout,
// which the first call brings up to date. It needs neither root nor libvirt. With -short it skips the test.
func BinDir(tb testing.TB) string {
	tb.Helper()
	skipIfShort(tb)
	dir, err := binDir()
	if err != nil {
		tb.Fatalf("build Drover's programs: %v", err)
	}
	return dir
}

var binDir = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("DROVER_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "bin", "test")
	return dir, build(root, dir)
})

// checkout returns the root of the module that the test is in. It does not ask Go, which sudo's PATH may lack.
func checkout() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("%s is not in a checkout of Drover", start)
}

func build(root, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Each package's tests are a process of their own. The first builds, and the rest find nothing to do.
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir, err)
	}
	for _, what := range [][]string{
		{"-o", dir + "/", "./agent/cmd/...", "./coordinator/cmd/...", "./integration/cmd/..."},
		{"-o", dir + "/hooks/", "-tags", "hooks", "./agent/cmd/..."},
	} {
		// With the flags of make build, it finds the libraries compiled.
		cmd := exec.Command("go", append([]string{"build", "-trimpath", "-gcflags=all=-dwarf=false", "-buildvcs=false"}, what...)...)
		cmd.Dir = root
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOAMD64=v1") // Both for the guest's sake.
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
	}
	return nil
}
