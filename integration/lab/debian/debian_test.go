package debian

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
)

func TestSourcesKeepTheMirrorsAndChangeTheRelease(t *testing.T) {
	got, err := retarget(`http://mirror.example/debian/ bookworm
http://mirror.example/debian/ bookworm
http://mirror.example/debian/ bookworm-backports
http://mirror.example/security/ bookworm-security
`, Trixie)
	want := []string{
		"deb [signed-by=" + keyring + "] http://mirror.example/debian/ trixie main",
		"deb [signed-by=" + keyring + "] http://mirror.example/security/ trixie-security main",
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v; sources (-want +got):\n%s", err, diff)
	}
	if _, err := retarget("", Trixie); err == nil || !strings.Contains(err.Error(), "apt-get update") {
		t.Errorf("without a mirror: got %v", err)
	}
}

func TestFirstChoices(t *testing.T) {
	got := firstChoices("systemd (>= 252), qemu-kvm | qemu,python3:any, drover,")
	if diff := cmp.Diff([]string{"systemd", "qemu-kvm", "python3"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func touch(t *testing.T, path string) {
	t.Helper()
	if err := os.WriteFile(path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestPackagesWantsOneAgent(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct{ file, failure string }{
		{"drover-agent_1_arm64.deb", "make deb"},
		{"drover-agent_1_amd64.deb", ""},
		{"drover-agent_2_amd64.deb", "several versions"},
	} {
		touch(t, filepath.Join(dir, step.file))
		paths, err := Packages(dir)
		if step.failure == "" && len(paths) != 1 || step.failure != "" && (err == nil || !strings.Contains(err.Error(), step.failure)) {
			t.Errorf("with %s: got %v, %v; want the failure %q", step.file, paths, err, step.failure)
		}
	}
}

func TestACachedRootServesOnlyItsOwnRecipe(t *testing.T) {
	cache, log := Cache(t.TempDir()), hclog.NewNullLogger()
	recipe := Recipe{Name: "host", Release: Trixie, Packages: []string{"a", "b"}}
	cached := Root(filepath.Join(string(cache), recipe.fileName()))
	touch(t, cached.Disk())
	// While another build holds the lock, a cached root is returned and any other is waited for.
	lock, err := cache.lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = lock.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	if got, err := cache.Root(ctx, Recipe{"host", Trixie, []string{"b", "a", "b"}}, log); got != cached || err != nil {
		t.Errorf("the same packages in another order: got %q, %v", got, err)
	}
	for _, other := range []Recipe{{"host", Bookworm, recipe.Packages}, {"host", Trixie, []string{"a"}}} {
		if got, err := cache.Root(ctx, other, log); !errors.Is(err, context.Canceled) {
			t.Errorf("%v: got %q, %v; want it to wait for the lock", other, got, err)
		}
	}
}
