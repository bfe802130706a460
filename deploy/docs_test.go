package deploy_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli"
)

var (
	// exampleEnd matches what ends a manifest: a code fence, a document marker or the next item of a list.
	exampleEnd    = regexp.MustCompile("(?m)^\\s*(```.*|---|EOF)$|^- ")
	clusterConfig = regexp.MustCompile(`(?i)kind"?: *"?ClusterConfig`)
	// policy matches an evictionPolicy that is neither null nor in a comment.
	policy = regexp.MustCompile(`(?m)^[^#\n]*evictionPolicy"?: *(\{|\n +(evictionStrategy|maxMigration|migrationTarget))`)
)

// published returns the text of the README, the docs, the files here and each command's help.
func published(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, root := range []string{"../README.md", "../docs", "."} {
		check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			texts[path] = string(text)
			return err
		}))
	}
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		texts[command.CommandPath()] = command.Long + "\n---\n" + command.Example
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(cli.Command())
	return texts
}

// Apply replaces the whole spec. If a user copied an example without an eviction policy, drains would cut their guests' power.
func TestEveryExampleOfAClusterConfigKeepsTheEvictionPolicy(t *testing.T) {
	found := 0
	for name, text := range published(t) {
		for _, example := range exampleEnd.Split(text, -1) {
			if !clusterConfig.MatchString(example) {
				continue
			}
			found++
			if !policy.MatchString(example) {
				t.Errorf("%s has a ClusterConfig without an evictionPolicy:\n%s", name, example)
			}
		}
	}
	if found == 0 {
		t.Error("no example was found, so the search for them is broken")
	}
}
