package cli_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-kvm/drover/coordinator/cli"
)

var fenced = regexp.MustCompile("(?s)```(yaml|console)\n(.*?)\n(.*?)```")

// A block of YAML is a file, named in its first line. A console block is a command and its output.
func TestTheExamplesOfTheManual(t *testing.T) {
	for page, examples := range map[string]int{"scheduling.md": 8, "maintenance.md": 4} {
		t.Run(page, func(t *testing.T) { runExamples(t, page, examples) })
	}
}

func runExamples(t *testing.T, name string, examples int) {
	t.Helper()
	page, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	run := func(command string) string {
		var out strings.Builder
		if status := cli.Main(strings.Fields(command), nil, &out, &out); status != 0 {
			t.Errorf("%s: exit status %d:\n%s", command, status, &out)
		}
		return out.String()
	}
	blocks := fenced.FindAllStringSubmatch(string(page), -1)
	for _, block := range blocks {
		if name, isFile := strings.CutPrefix(block[2], "# "); isFile {
			if err := os.WriteFile(name, []byte(block[3]), 0o600); err != nil {
				t.Fatal(err)
			}
		} else if diff := cmp.Diff(block[3], run(strings.TrimPrefix(block[2], "$ drover "))); diff != "" {
			t.Errorf("%s (-page +got):\n%s", block[2], diff)
		}
	}
	if len(blocks) < examples {
		t.Errorf("only %d examples were found", len(blocks))
	}
}
