package manifest_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/manifest"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

const floodSize = 16 << 20

// flood is a file of floodSize that is mostly one unit, over and over.
type flood struct{ name, head, unit, tail string }

func (f flood) text() []byte {
	return []byte(f.head + strings.Repeat(f.unit, (floodSize-len(f.head)-len(f.tail))/len(f.unit)) + f.tail)
}

var floods = []flood{
	{"JSON array", "[", "0,", "0]"},
	{"JSON arrays", "[", "[],", "[]]"},
	{"JSON objects", `{"items":[`, "{},", "{}]}"},
	{"JSON map", "{", `"a":0,`, `"a":0}`},
	{"JSON documents", "", "0 ", ""},
	{"YAML flow list", "[", "a,", "a]"},
	{"YAML block list", "", "-\n", ""},
	{"YAML list with other line ends", "# a\u0085", "-\u0085", ""},
	{"YAML map", "", "a:\n", ""},
	{"YAML keys", "", "?\n", ""},
	{"YAML aliases", "[&a a,", "*a,", "a]"},
	{"YAML documents", "", "---\na\n", ""},
	{"after what is no comment", "['a #',", "a,", "a]"},
	{"within an object", "{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: a}, spec: {disks: [", "{},", "{}]}}"},
	{"within a configuration", "devices: [", "{},", "{}]"},
}

var readers = map[string]func([]byte) error{
	"Read":      func(text []byte) error { _, err := manifest.Read("f", text); return err },
	"Unmarshal": func(text []byte) error { return manifest.Unmarshal("f", text, new(configv1.Fencing)) },
}

func TestAFloodOfValuesIsRefusedInLittleMemory(t *testing.T) {
	for _, f := range floods {
		text := f.text()
		for name, read := range readers {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := read(text)
			runtime.ReadMemStats(&after)
			if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 4*floodSize {
				t.Errorf("%s of %s took %d MiB, and gave %v", name, f.name, used>>20, err)
			}
		}
	}
	const want = "f: from line 1 on, it has more than the limit of 400000 values"
	if _, err := manifest.Read("f", floods[0].text()); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAValidFileMayHaveAnyNumberOfValues(t *testing.T) {
	// Each of these is nearly as large as an object may be, and as dense.
	const objects = 8
	spec := `"spec": {"cpu": {"features": [` + strings.Repeat(`"a",`, 60_000) + `"a"]}}`
	vm := `{"apiVersion": "drover/v1", "kind": "VirtualMachine", "metadata": {"name": "a"}, ` + spec + "}"
	for name, text := range map[string]string{
		"JSON list":      `{"kind": "List", "items": [` + strings.Repeat(vm+",", objects-1) + vm + "]}",
		"YAML documents": strings.Repeat("---\n"+vm+"\n", objects),
		"merges":         "- &vm " + vm + "\n" + strings.Repeat("- {<<: *vm, metadata: {name: b}, "+spec+"}\n", objects-1),
		"comments":       strings.Repeat("# a, b: [c, d]\n", 200_000) + strings.Repeat("- "+vm+"\n", objects),
	} {
		if documents, err := manifest.Read("f", []byte(text)); err != nil || len(documents) != objects {
			t.Errorf("%s: got %d objects, %v", name, len(documents), err)
		}
	}

	const hosts = 70_000
	var text strings.Builder
	text.WriteString("devices:\n- agent: fence_ipmilan\n  hosts:\n")
	for i := range hosts {
		fmt.Fprintf(&text, "  - {name: h%d, options: {plug: %[1]d}}\n", i)
	}
	fencing := new(configv1.Fencing)
	if err := manifest.Unmarshal("f", []byte(text.String()), fencing); err != nil || len(fencing.GetDevices()[0].GetHosts()) != hosts {
		t.Errorf("the fencing of %d hosts: %v", hosts, err)
	}
}

// BenchmarkFlood shows in B/op the memory that it takes to refuse each file.
func BenchmarkFlood(b *testing.B) {
	for _, f := range floods {
		b.Run(f.name, func(b *testing.B) {
			text := f.text()
			b.ReportAllocs()
			for b.Loop() {
				if _, err := manifest.Read("f", text); err == nil {
					b.Fatal("it was read")
				}
			}
		})
	}
}
