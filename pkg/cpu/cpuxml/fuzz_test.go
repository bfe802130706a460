package cpuxml_test

import (
	"bytes"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
)

// A file is refused or describes a CPU, and a byte-order mark makes no difference to that.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		`<cpu><arch>x86_64</arch><model>Haswell</model><vendor>Intel</vendor><feature name="avx2"/><maxphysaddr bits="46"/></cpu>`,
		`<domain><name>a</name><cpu mode="custom"><model>Nehalem</model><feature policy="disable" name="sse4.2"/></cpu></domain>`,
		`<domainCapabilities><cpu><mode name="host-model" supported="yes"><model>EPYC</model></mode></cpu></domainCapabilities>`,
		`<?xml version="1.0" encoding="UTF-16"?><capabilities><host><cpu><model>core2duo</model></cpu></host></capabilities>`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		found, err := cpuxml.Read(data)
		if err == nil && len(found) == 0 {
			t.Fatal("there is neither a CPU nor an error")
		}
		if err != nil || !utf8.Valid(data) || bytes.ContainsAny(data, "\x00\ufeff") {
			return
		}
		if marked, err := cpuxml.Read(append([]byte("\ufeff"), data...)); err != nil || !reflect.DeepEqual(marked, found) {
			t.Fatalf("without a mark it is %+v, and with one %+v, %v", found, marked, err)
		}
	})
}
