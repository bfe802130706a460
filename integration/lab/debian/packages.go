package debian

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Packages returns the paths of Drover's packages in dir. The agent's must be among them.
func Packages(dir string) ([]string, error) {
	names, _ := fs.Glob(os.DirFS(dir), "drover*_amd64.deb") // It fails only for a malformed pattern.
	var paths []string
	seen := map[string]bool{}
	for _, name := range names {
		pkg, _, _ := strings.Cut(name, "_")
		if seen[pkg] {
			return nil, fmt.Errorf("%s has several versions of the package %s; keep one", dir, pkg)
		}
		seen[pkg] = true
		paths = append(paths, filepath.Join(dir, name))
	}
	if !seen["drover-agent"] {
		return nil, fmt.Errorf("%s has no drover-agent package for amd64; make deb puts one in dist", dir)
	}
	return paths, nil
}

// Needs returns the names of Debian's packages that the given ones depend on or recommend.
func Needs(ctx context.Context, packages []string) ([]string, error) {
	var needs []string
	for _, path := range packages {
		relations, err := output(ctx, "dpkg-deb", "--show", "--showformat", "${Depends},${Recommends}", path)
		if err != nil {
			return nil, err
		}
		needs = append(needs, firstChoices(relations)...)
	}
	return needs, nil
}

// firstChoices reads a list such as "a (>= 1), b | c" as apt would on an empty system, without Drover's own packages.
func firstChoices(relations string) []string {
	var names []string
	for relation := range strings.SplitSeq(relations, ",") {
		words := strings.FieldsFunc(relation, func(r rune) bool { return strings.ContainsRune(" \n|(:", r) })
		if len(words) > 0 && !strings.HasPrefix(words[0], "drover") {
			names = append(names, words[0])
		}
	}
	return names
}
