package manifest_test

import (
	"bytes"
	"testing"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var writers = map[string]func(proto.Message) ([]byte, error){"YAML": manifest.YAML, "JSON": manifest.JSON}

func TestBytesAreWrittenAsBase64(t *testing.T) {
	user := &droverv1.Principal{Name: "ann", KeyDigest: []byte{0, 0xff, 0x9b}}
	for name, write := range writers {
		written, err := write(user)
		if err != nil || !bytes.Contains(written, []byte("AP+b")) {
			t.Fatalf("%s: got %s, %v", name, written, err)
		}
		read := new(droverv1.Principal)
		if err := manifest.Unmarshal("f", written, read); err != nil || !proto.Equal(read, user) {
			t.Errorf("%s reads as %v, %v", written, read, err)
		}
	}
}

func TestNoControlIsWrittenAsItIs(t *testing.T) {
	steers := func(r rune) bool { return r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) }
	for r := range rune(0x2100) {
		if !steers(r) {
			continue
		}
		vm, text := proto.CloneOf(web), `é\`+string(r)+"\n"+string(r)
		vm.Metadata.Annotations = map[string]string{string(r): text}
		vm.Spec.Cpu.Features = []string{text}
		for name, write := range writers {
			written, err := write(vm)
			if err != nil || bytes.ContainsFunc(written, steers) {
				t.Fatalf("%s of %U: got %q, %v", name, r, written, err)
			}
			if documents, err := manifest.Read("f", written); err != nil || !proto.Equal(documents[0].Object, vm) {
				t.Fatalf("%s reads as %v, %v", written, documents, err)
			}
		}
	}
}
