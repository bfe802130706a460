package debian

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

//go:embed build-root
var buildScript string

// essentials are what any machine needs to boot and to be logged in to.
var essentials = []string{"linux-image-amd64", "systemd-sysv", "dbus", "udev", "kmod", "iproute2", "procps", "e2fsprogs", "openssh-server"}

// Recipe says what a root holds.
type Recipe struct {
	// Name tells people what the root is for.
	Name     string
	Release  Release
	Packages []string
}

func (r Recipe) packageList() string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(slices.Concat(essentials, r.Packages)))), ",")
}

// fileName changes with anything that would change the root, other than the state of the mirror.
func (r Recipe) fileName() string {
	digest := sha256.Sum256([]byte(buildScript + r.packageList()))
	return fmt.Sprintf("%s-%d-%x", r.Name, r.Release, digest[:6])
}

// Root is the path that the files of a built root start with.
type Root string

// Disk is a raw image of the file system, without a partition table. Nothing may write to it.
func (r Root) Disk() string { return string(r) + ".disk" }

// Kernel is a copy of the root's kernel.
func (r Root) Kernel() string { return string(r) + ".kernel" }

// Initrd is a copy of the root's initial RAM disk.
func (r Root) Initrd() string { return string(r) + ".initrd" }

func (r Root) complete() bool {
	_, err := os.Stat(r.Disk())
	return err == nil
}

// Cache is a directory of roots. It never removes one, since a lab may be running on it.
type Cache string

// Root returns the root of a recipe, and first builds it if need be. Concurrent builds take turns.
func (c Cache) Root(ctx context.Context, recipe Recipe, log hclog.Logger) (Root, error) {
	root := Root(filepath.Join(string(c), recipe.fileName()))
	if root.complete() {
		return root, nil
	}
	log.Info("building a root file system, which takes a few minutes once",
		"for", recipe.Name, "debian", int(recipe.Release), "into", string(c))
	if err := c.build(ctx, recipe, root); err != nil {
		return "", fmt.Errorf("build a root of Debian %d: %w", recipe.Release, err)
	}
	return root, nil
}

func (c Cache) build(ctx context.Context, recipe Recipe, root Root) (err error) {
	lock, err := c.lock(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if root.complete() {
		return nil
	}
	mirrors, err := sources(ctx, recipe.Release)
	if err != nil {
		return err
	}

	// A build that was killed may have left this directory.
	scratch := filepath.Join(string(c), "building")
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := runScript(ctx, scratch, slices.Concat([]string{recipe.Release.Codename(), recipe.packageList()}, mirrors)); err != nil {
		return err
	}
	// The disk comes last, as it marks the root complete.
	for _, path := range []string{root.Kernel(), root.Initrd(), root.Disk()} {
		if err := os.Rename(filepath.Join(scratch, strings.TrimPrefix(filepath.Ext(path), ".")), path); err != nil {
			return err
		}
	}
	return nil
}

// lock makes the cache's directory and locks it, until the returned file is closed.
func (c Cache) lock(ctx context.Context) (*os.File, error) {
	if err := os.MkdirAll(string(c), 0o755); err != nil {
		return nil, err
	}
	dir, err := os.Open(string(c))
	if err != nil {
		return nil, err
	}
	// A blocking flock would ignore ctx for as long as another build takes.
	for {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return dir, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("lock %s: %w", c, err), dir.Close())
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), dir.Close())
		case <-time.After(time.Second):
		}
	}
}

// runScript runs buildScript in namespaces of its own, so that its processes and the mounts that
// mmdebstrap makes end with it, and never show in the directory that is then removed.
func runScript(ctx context.Context, dir string, args []string) error {
	const quotedLines = 20
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat(
		[]string{"--mount-proc", "--pid", "--kill-child", "sh", "-c", buildScript, "build-root"}, args)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C")
	// Pdeathsig follows the thread and not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	printed, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		lines := strings.Split(strings.TrimSpace(string(printed)), "\n")
		return fmt.Errorf("%w; its output ends:\n%s", err, strings.Join(lines[max(0, len(lines)-quotedLines):], "\n"))
	}
	return nil
}
