package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/drover-kvm/drover/coordinator/cli"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/service"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// structured has the arguments with which each command that takes -o is run, once for each format.
// $DIR is a directory of the test's, and $FORMAT is the format. The commands run in the order of their names.
var structured = map[string][]string{
	"adopt":            {"h1 one two --dry-run"},
	"apply":            {"-f $DIR/vms.yaml", "-f $DIR/vms.yaml --dry-run"},
	"audit":            {""},
	"capacity":         {""},
	"context list":     {""},
	"cpu baseline":     {""},
	"cpu compare":      {"vm/web host/h2"},
	"create vm":        {"dry --image base --dry-run"},
	"drain":            {"h1 --dry-run", "h2 h3 --yes"},
	"explain":          {"vm web"},
	"get":              {"all", "vm web", "hosts", "events", "migrations", "images", "pools", "volumes", "backups"},
	"hazards":          {"", "mtu --defaults"},
	"maintain":         {"--all --dry-run"},
	"member list":      {""},
	"migrate":          {"web --dry-run", "web"},
	"mobility":         {""},
	"rebalance":        {"--dry-run", ""},
	"rehearse":         {"--dry-run", ""},
	"resilience":       {""},
	"restart":          {"--all --dry-run", "--all --outdated"},
	"snapshot inspect": {"$DIR/snapshot", "$DIR/snapshot --objects"},
	"status":           {""},
	"token create":     {""},
	"top hosts":        {""},
	"top vms":          {"", "-l app=none"},
	"user add":         {"bob --role viewer"},
	"user list":        {""},

	"backup create":            {"files --pool lab --name $FORMAT"},
	"backup list":              {""},
	"backup restore":           {"$FORMAT --as restored-$FORMAT"},
	"backup scan":              {""},
	"backup verify":            {"$FORMAT"},
	"cdrom eject":              {"files"},
	"cdrom insert":             {"files lab/initrd"},
	"clone":                    {"files clone-$FORMAT"},
	"cluster snapshot inspect": {"$DIR/snapshot"},
	"disk attach":              {"files lab/$FORMAT --size 1Mi"},
	"disk detach":              {"files $FORMAT"},
	"disk grow":                {"files vda 2Mi"},
	"disk move":                {"restored-$FORMAT vda local"},
	"snapshot create":          {"files $FORMAT"},
	"snapshot delete":          {"files $FORMAT"},
	"snapshot list":            {""},
	"snapshot revert":          {"files kept --yes"},
}

// triedElsewhere has the commands that need a dead host, a display or the like. The tests that set those up run them with -o json.
var triedElsewhere = []string{"fence", "pool accept", "release", "reopen", "resolve", "screenshot"}

// commandsWithOutput returns the commands that take -o, without the program's name.
func commandsWithOutput(command *cobra.Command) (paths []string) {
	if command.Flags().Lookup("output") != nil {
		paths = append(paths, strings.TrimPrefix(command.CommandPath(), "drover "))
	}
	for _, child := range command.Commands() {
		paths = append(paths, commandsWithOutput(child)...)
	}
	return paths
}

// This needs no lab, so it fails on any machine.
func TestEveryCommandWithOutputIsListed(t *testing.T) {
	commands := commandsWithOutput(cli.Command())
	listed := slices.AppendSeq(slices.Clone(triedElsewhere), maps.Keys(structured))
	for _, step := range inOrder {
		listed = append(listed, step[0])
	}
	for _, command := range commands {
		if !slices.Contains(listed, command) {
			t.Errorf("drover %s takes -o; add it to structured or inOrder", command)
		}
	}
	for _, command := range listed {
		if !slices.Contains(commands, command) {
			t.Errorf("drover %s is listed, and does not take -o", command)
		}
	}
}

type decoder interface{ Decode(any) error }

var decoders = map[string]func(io.Reader) decoder{
	"json": func(r io.Reader) decoder { return json.NewDecoder(r) },
	"yaml": func(r io.Reader) decoder { return yaml.NewDecoder(r) },
}

// login adds a viewer, and logs in at the lab's loopback endpoint. The context keeps only the loopback
// addresses: those that the coordinators advertise are valid only within the lab's network namespace.
func (c cluster) login(config service.File, user string) {
	c.Helper()
	c.bash(fmt.Sprintf(`DROVER_CONFIG=%s drover login %s --token "$(drover user add %s --role viewer | grep -o 'drover1.*')"`,
		config, c.lab.Servers()[0], user))
	stored := new(configv1.Client)
	c.check(config.Read(stored))
	for _, context := range stored.GetContexts() {
		context.Servers = c.lab.Servers()
	}
	c.check(config.Write("The lab, on loopback.", stored))
}

func TestEveryCommandWritesJSONAndYAML(t *testing.T) {
	const hostile = "a\u009b2J\u202eb\u0085"
	c := up(t, lab.Options{Hosts: []lab.Host{{Name: "h1"}, {Name: "h2"}, {Name: "h3"}}, Coordinators: 1})
	dir := t.TempDir()
	c.check(os.WriteFile(filepath.Join(dir, "vms.yaml"), []byte(`
- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web, annotations: {note: "a\u009b2J\u202eb\u0085"}},
   spec: {vcpus: 1, memory: 128Mi, cpu: {mode: baseline}}}
- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: db}, spec: {vcpus: 1, memory: 128Mi, cpu: {mode: baseline}}}
`), 0o600))
	c.drover("apply -f %s/vms.yaml", dir)
	c.drover("wait vm web db --for Running")
	c.drover("image import base %s", c.imageFile("base"))
	c.succeeded(c.tryApply(c.firmwareOnlyWith("files",
		"powerState: Stopped, disks: [{pool: lab, volume: files.raw, size: 1Mi}], cdroms: [{empty: true}]")))
	c.drover("snapshot create files kept")
	c.createForeign("h1", "one")
	c.createForeign("h1", "two")
	c.drover("snapshot save %s/snapshot", dir)
	config := "export DROVER_CONFIG=" + dir + "/config.yaml; "
	c.login(service.File(dir+"/config.yaml"), "ann")
	c.contains(c.drover("user list -o json"), `"ann"`)

	for _, command := range commandsWithOutput(cli.Command()) {
		for _, args := range structured[command] {
			for format, newDecoder := range decoders {
				c.Run(command+" "+args+" -o "+format, func(t *testing.T) {
					c := cluster{t, c.lab}
					c.drover("uncordon h2 h3")
					output := c.bash(config + "DIR=" + dir + " FORMAT=" + format + "; drover " + command + " " + args + " -o " + format +
						" 2>$DIR/stderr || { cat $DIR/stderr; exit 1; }")
					c.isStructured(output, newDecoder)
					if format == "yaml" && json.Valid([]byte(output)) && len(output) > len("{}\n") {
						t.Errorf("this is JSON:\n%s", output)
					}
				})
			}
		}
	}
	if got := c.vm("web").GetMetadata().GetAnnotations()["note"]; got != hostile {
		t.Errorf("the annotation reads back as %q, want %q", got, hostile)
	}
}

// isStructured checks that output is one or more mappings or lists, and is safe for a terminal.
func (c cluster) isStructured(output string, newDecoder func(io.Reader) decoder) {
	c.Helper()
	if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
		c.Errorf("a control character is not escaped in %q", output)
	}
	documents := newDecoder(strings.NewReader(output))
	for n := 0; ; n++ {
		var document any
		if err := documents.Decode(&document); errors.Is(err, io.EOF) && n > 0 {
			return
		} else if err != nil {
			c.Fatalf("%v in:\n%s", err, output)
		}
		switch document.(type) {
		case map[string]any, []any:
		default:
			c.Fatalf("this is neither a mapping nor a list:\n%s", output)
		}
	}
}
