package kernel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// metapackages point to the current kernel for virtual machines, on Debian and on Ubuntu.
var metapackages = []string{"linux-image-cloud-amd64", "linux-image-virtual"}

// kernelPart matches a dependency on the image or the modules of one version of the kernel.
var kernelPart = regexp.MustCompile(`(?m)^\s*Depends: (linux-(?:image|binary|modules)-\d\S*)$`)

// download unpacks the kernel's packages under dir, and returns the root of their files.
func download(ctx context.Context, dir string) (string, error) {
	packages, err := resolve(ctx)
	if err != nil {
		return "", err
	}
	if _, err := run(ctx, dir, "apt-get", append([]string{"download"}, packages...)...); err != nil {
		return "", fmt.Errorf("%w; if apt's lists are old, run apt-get update", err)
	}
	archives, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, archive := range archives {
		if _, err := run(ctx, dir, "dpkg-deb", "--extract", archive.Name(), "root"); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, "root"), nil
}

// resolve names the packages behind the first metapackage that apt knows.
func resolve(ctx context.Context) ([]string, error) {
	for _, meta := range metapackages {
		packages, err := parts(ctx, meta, nil)
		// apt-cache fails with this status when it does not know a package.
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 100 {
			continue
		}
		if err != nil || len(packages) > 0 {
			return packages, err
		}
	}
	return nil, fmt.Errorf("apt offers neither %s; run apt-get update", strings.Join(metapackages, " nor "))
}

// parts adds to found the parts of a kernel on which pkg depends, directly or not.
func parts(ctx context.Context, pkg string, found []string) ([]string, error) {
	listing, err := run(ctx, "", "apt-cache", "depends", pkg)
	if err != nil {
		return nil, err
	}
	for _, match := range kernelPart.FindAllStringSubmatch(listing, -1) {
		if part := match[1]; !slices.Contains(found, part) {
			found, err = parts(ctx, part, append(found, part))
			if err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func run(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), "LC_ALL=C") // apt translates "Depends".
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
