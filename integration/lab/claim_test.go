package lab

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func touch(t *testing.T, path string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
}

func tree(t *testing.T, root string) (paths []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func TestDownRemovesOnlyWhatTheLabMade(t *testing.T) {
	for name, test := range map[string]struct {
		dir, usersFile string
		want           []string
	}{
		"a directory that was there": {dir: ".", want: []string{"."}},
		"directories that it made":   {dir: "a/b/c", want: []string{"."}},
		"beside the user's file":     {dir: "a/b", usersFile: "a/b/vm.json", want: []string{".", "a", "a/b", "a/b/vm.json"}},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			dir := layout(filepath.Join(root, test.dir))
			c, err := newClaim(dir)
			if err != nil {
				t.Fatal(err)
			}
			c.close()
			touch(t, dir.log("supervisor"))
			if test.usersFile != "" {
				touch(t, filepath.Join(root, test.usersFile))
			}
			for range 2 {
				if err := Down(string(dir)); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(test.want, tree(t, root)); diff != "" {
				t.Errorf("what is left (-want +got):\n%s", diff)
			}
		})
	}
}

func TestOtherDirectoriesAreLeftAlone(t *testing.T) {
	dir := layout(t.TempDir())
	touch(t, dir.path(envFile))
	if _, err := newClaim(dir); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("stake: got %v, want a refusal", err)
	}
	if err := Down(string(dir)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{".", envFile}, tree(t, string(dir))); diff != "" {
		t.Errorf("what is left (-want +got):\n%s", diff)
	}
}
