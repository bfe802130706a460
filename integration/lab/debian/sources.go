package debian

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// sources returns the lines of a sources.list for a release, on the mirrors that this machine uses.
func sources(ctx context.Context, release Release) ([]string, error) {
	indexes, err := output(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI) $(CODENAME)",
		"Identifier: Packages", "Origin: Debian", "Component: main")
	if err != nil {
		return nil, err
	}
	return retarget(indexes, release)
}

// retarget turns lines of "URI CODENAME" into sources of another release. It keeps the suites that a
// new installation has, and so drops backports.
func retarget(indexes string, release Release) ([]string, error) {
	var lines []string
	hasRelease := false
	for index := range strings.Lines(indexes) {
		uri, codename, _ := strings.Cut(strings.TrimSpace(index), " ")
		_, pocket, _ := strings.Cut(codename, "-")
		if !slices.Contains([]string{"", "updates", "security"}, pocket) {
			continue
		}
		hasRelease = hasRelease || pocket == ""
		suite := strings.TrimSuffix(release.Codename()+"-"+pocket, "-")
		if line := fmt.Sprintf("deb [signed-by=%s] %s %s main", keyring, uri, suite); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if !hasRelease {
		return nil, errors.New("apt knows no mirror of Debian; add one to this machine's sources if it has none, and run apt-get update")
	}
	return lines, nil
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), nil
}
