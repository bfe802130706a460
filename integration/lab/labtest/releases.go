package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Releases returns the released commits, oldest first.
func Releases(tb testing.TB) []string {
	tb.Helper()
	root, err := checkout()
	if err != nil {
		tb.Fatal(err)
	}
	path := filepath.Join(root, ".ci", "releases")
	list, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	var commits []string
	for line := range strings.Lines(string(list)) {
		if !strings.HasPrefix(line, "#") {
			commits = append(commits, strings.Fields(line)...)
		}
	}
	if len(commits) == 0 {
		tb.Fatalf("%s lists no release", path)
	}
	return commits
}

// ReleaseDir returns the directory of a released commit's programs. They must be in DROVER_BIN/releases
// if that variable is set, and otherwise the first call builds them from git history. Where they
// cannot be had it skips the test, or with CI=true fails it.
func ReleaseDir(tb testing.TB, commit string) string {
	tb.Helper()
	releases, err := releasesDir()
	if err != nil {
		tb.Fatalf("build the releases: %v", err)
	}
	dir := filepath.Join(releases, commit)
	if _, err := os.Stat(dir); err != nil {
		reason := fmt.Sprintf("the release is not built: %v; run make releases in a clone with the whole history", err)
		if os.Getenv("CI") == "true" {
			tb.Fatalf("CI must test every release, but %s", reason)
		}
		tb.Skip(reason)
	}
	return dir
}

var releasesDir = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("DROVER_BIN"); dir != "" {
		return filepath.Abs(filepath.Join(dir, "releases"))
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	if output, err := exec.Command("make", "-C", root, "releases").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return filepath.Join(root, "bin", "releases"), nil
})
