package cpuxml_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
)

func TestAModelInheritsAndRemovesFeatures(t *testing.T) {
	dir := fstest.MapFS{
		"index.xml": {
			Data: []byte(`<cpus><arch name='x86'><include filename='a.xml'/></arch><arch name='arm'><include filename='absent.xml'/></arch></cpus>`),
		},
		"a.xml": {Data: []byte(`<cpus>
			<model name='One'><vendor name='Intel'/><feature name='aes'/><feature name='mpx' removed='yes'/><feature name='hle'/></model>
			<model name='One-v2'><decode host='on' guest='off'/><model name='One'/>
		<feature name='hle' removed='yes'/><feature name='avx' added='yes'/></model>
		</cpus>`)},
	}
	m, err := cpuxml.ReadMap(dir)
	if err != nil {
		t.Fatal(err)
	}
	one, two := m.Catalog().Model("One"), m.Catalog().Model("one-v2")
	if one.Features.String() != "aes and hle" || one.OnRequest || two.Features.String() != "aes and avx" || two.Vendor != "Intel" ||
		!two.OnRequest {
		t.Errorf("got %+v", m.Models)
	}
	delete(dir, "a.xml")
	if _, err := cpuxml.ReadMap(dir); err == nil || !strings.Contains(err.Error(), "a.xml") {
		t.Errorf("a missing file gives %v", err)
	}
}
