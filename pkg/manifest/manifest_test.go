package manifest_test

import (
	"flag"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// -rapid.seed tries other cases.
func init() { _ = flag.Set("rapid.seed", "1") }

const clean = `apiVersion: drover/v1
kind: VirtualMachine
metadata:
  name: web
  labels: {version: 1.10, public: yes}
  annotations: {owner: Zoë}
spec:
  vcpus: 2
  memory: 1073741824
  cpu: {mode: host-model}
`

var web = &droverv1.VirtualMachine{
	Metadata: &droverv1.ObjectMeta{
		Name: "web", Labels: map[string]string{"version": "1.10", "public": "yes"}, Annotations: map[string]string{"owner": "Zoë"},
	},
	Spec: &droverv1.VirtualMachineSpec{Vcpus: 2, Memory: "1073741824", Cpu: &droverv1.CPUSpec{Mode: droverv1.CPUMode_CPU_MODE_HOST_MODEL}},
}

func TestEverySpellingGivesTheSameObject(t *testing.T) {
	json := `{"apiVersion": "drover\/v1", "kind": "VirtualMachine", "status": null,
	"metadata": {"name": "web", "labels": {"version": "1.10", "public": "yes"}, "annotations": {"owner": "Zo\u00eb"}},
	"spec": {"vcpus": 2.0, "memory": 1073741824, "cpu": {"mode": "CPU_MODE_HOST_MODEL"}}}`
	spellings := map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"letter case":     strings.NewReplacer("host-model", "Host-Model", "VirtualMachine", "virtualmachine").Replace(clean),
		"empty documents": "---\n# nothing\n---\n" + clean + "---\n",
		"merge":           strings.Replace(clean, "  vcpus: 2", "  <<: {vcpus: 2, memory: 1Mi}", 1),
		"JSON":            json,
		"List":            `{"apiVersion": "v1", "kind": "List", "items": [` + json + `]}`,
		"array":           "[" + json + "]",
	}
	for name, e := range map[string]encoding.Encoding{
		"UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE, no mark": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE":          utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"Latin-1":           charmap.ISO8859_1,
	} {
		spellings[name], _ = e.NewEncoder().String(clean)
	}
	for name, text := range spellings {
		if documents, err := manifest.Read("f", []byte(text)); err != nil || len(documents) != 1 || !proto.Equal(documents[0].Object, web) {
			t.Errorf("%s: got %v, %v", name, documents, err)
		}
	}
	if documents, err := manifest.Read("f", []byte(json+json)); err != nil || len(documents) != 2 {
		t.Errorf("one JSON object after another: got %d, %v", len(documents), err)
	}
}

func TestAMistakeIsGivenWithItsPlace(t *testing.T) {
	change := func(old, changed string) string { return strings.Replace(clean, old, changed, 1) }
	for text, want := range map[string]string{
		change("vcpus", "vcpu"): "f:8:3: spec.vcpu: unknown field; did you mean cpu or vcpus?",
		change("2", "two"):      `f:8:10: spec.vcpus: "two" is not a whole number`,
		change("2", "-1"):       `"-1" is not a whole number`,
		change("2", "[2]"):      "expected a single value, found a list",
		change("host-model",
			"host"): `f:10:15: spec.cpu.mode: "host" is not one of host-model, host-passthrough, custom, baseline or none`,
		change("{mode: host-model}", "custom"):  `spec.cpu: expected a mapping, found "custom"`,
		change("drover/v1", "v1"):               "f:1:13: apiVersion: must be drover/v1",
		change("VirtualMachine", "Pod"):         `f:2:7: kind: "Pod" is not one of`,
		clean + "  vcpus: 4\n":                  "f:11:3: spec.vcpus: is given twice",
		clean + "---\n" + change("kind", "knd"): "f:12:1: kind: is missing",
		"{\n\t\"kind\": \"Host\"\n}":            "f:1:1: apiVersion: is missing",
		change("  vcpus", "\tvcpus"):            "line 8 is indented with a tab",
		"a: [":                                  "f is neither YAML nor JSON",
		"&a {items: [*a]}":                      "refer to themselves",
		"# only a comment":                      "f holds no objects",
		"\x7fELF\x02\x01\x01\x00":               "f: this is not a text file",
	} {
		if _, err := manifest.Read("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

// The budget alone would let the stack grow with the size of the file, until the runtime ends the program.
func TestAListThatHoldsItselfIsRefusedOnASmallStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(32 << 20))
	for _, text := range []string{"&a [*a]", "&a {items: *a}"} {
		if _, err := manifest.Read("f", []byte(text)); err == nil || !strings.Contains(err.Error(), "refer to themselves") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestWhatIsWrittenReadsBackTheSame(t *testing.T) {
	awkward := rapid.SampledFrom([]string{
		"", "null", "~", "no", "1e3", "0x10", "52:54:00:12:34:56", "a: b", "- a", " a ", "#", "<<", "2030-01-02", "\ufeff", "a\n\ufeffb\r\n",
	})
	text := rapid.OneOf(awkward, rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		vm := proto.CloneOf(web)
		vm.Metadata.Annotations = rapid.MapOf(text, text).Draw(t, "annotations")
		vm.Metadata.ResourceVersion = rapid.Uint64().Draw(t, "version")
		vm.Spec.Cpu.Features = rapid.SliceOf(text).Draw(t, "features")
		for _, write := range []func(proto.Message) ([]byte, error){manifest.YAML, manifest.JSON} {
			written, err := write(vm)
			if err != nil {
				t.Fatal(err)
			}
			if documents, err := manifest.Read("f", written); err != nil || !proto.Equal(documents[0].Object, vm) {
				t.Fatalf("%s\nreads as %v, %v", written, documents, err)
			}
		}
	})
}
