package manifest_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/validate"
)

// Whatever is read can be checked, and is written in a way that reads the same.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		clean, "\xff\xfek\x00:\x00", "a: &a [*a]", "---\n---\n[]",
		`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "drover/v1", "kind": "Host", ` +
			`"metadata": {"name": "h", "labels": {"a": true}}, "status": {"allocatable": {"cpu": 8}}}]}`,
		"{apiVersion: drover/v1, kind: ClusterConfig, metadata: &m {name: default}, " +
			"spec: {evictionPolicy: {<<: {migrationTargetInitializationTimeout: 1h30m}}}}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		documents, err := manifest.Read("file", data)
		if err != nil {
			return
		}
		for _, document := range documents {
			validate.Object(document.Object)
			for _, write := range []func(proto.Message) ([]byte, error){manifest.YAML, manifest.JSON} {
				text, err := write(document.Object)
				if err != nil {
					t.Fatal(err)
				}
				if again, err := manifest.Read("again", text); err != nil || len(again) != 1 || !proto.Equal(again[0].Object, document.Object) {
					t.Fatalf("%v was written as\n%s\nwhich reads as %v, %v", document.Object, text, again, err)
				}
			}
		}
	})
}
