package cpuxml_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
)

const whole = `<cpu mode='custom'>
  <model>Haswell</model>
  <feature policy='require' name='pdpe1gb'/>
</cpu>
`

func TestPromptsAndFencesAreSkipped(t *testing.T) {
	want, err := cpuxml.Read([]byte(whole + whole))
	if err != nil {
		t.Fatal(err)
	}
	for _, pasted := range []string{
		"```xml\nXML```\n", "~~~\nXML~~~", "$ virsh dumpxml web\nXML$", "# virsh cpu-baseline <(cat a b) 2>&1 && echo\nXML# ",
		"[root@h1 ~]# virsh capabilities\nXML[root@h1 ~]# ", "(venv) me@h1:~/x$ sudo virsh \\\n  domcapabilities\n[sudo] password for me: \nXML",
		"virsh # capabilities\nXML\nvirsh # quit\n", "me@mac ~ % ssh h1 virsh capabilities\r\nXML", "PS C:\\Users\\me> type cpu.xml\nXML",
		"```console\nh1:~ # virsh capabilities\nXML```\n", "➜  ~ virsh capabilities\nXML",
	} {
		text := []byte(strings.Repeat(strings.Replace(pasted, "XML", whole, 1)+"\n", 2))
		original := string(text)
		if got, err := cpuxml.Read(text); err != nil || !reflect.DeepEqual(got, want) || string(text) != original {
			t.Errorf("%q: got %v, %v", pasted, got, err)
		}
	}
}

func TestAHostsErrorAmongThePromptsIsRefused(t *testing.T) {
	_, err := cpuxml.Read([]byte("$ ssh h1 virsh capabilities\n" + whole + "$ ssh h2 virsh capabilities\nerror: failed to connect\n"))
	if err == nil || !strings.Contains(err.Error(), "failed to connect") {
		t.Errorf("got %v", err)
	}
}

func TestXMLThatIsCutAnywhereIsRefused(t *testing.T) {
	document := "<?xml version='1.0'?>\n" + strings.TrimSpace(whole)
	for n := 1; n < len(document); n++ {
		for _, text := range []string{document[:n], whole + document[:n], "```\n" + document[:n] + "\n```\n$ ", whole[n%len(whole):]} {
			if _, err := cpuxml.Read([]byte(text)); err == nil && text != whole {
				t.Errorf("%q was taken for whole", text)
			}
		}
	}
}

func TestAbridgedXMLIsRefused(t *testing.T) {
	for _, text := range []string{
		"<cpu><model>Haswell</model>",
		"<cpu><model>Haswell</model>\n...\n</cpu>",
		"<cpu><model>Haswell</model><!-- 40 features omitted --></cpu>",
		"<capabilities><host><cpu><model>Haswell</model>[snip]</cpu></host></capabilities>",
		"<domainCapabilities><cpu><mode name='host-model'><model>Haswell</model>…</mode></cpu></domainCapabilities>",
		"<domain><name>web</name>...</domain>",
	} {
		if _, err := cpuxml.Read([]byte(text)); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("%s: got %v", text, err)
		}
	}
	if _, err := cpuxml.Read([]byte("<domain>...<cpu><!-- old --><model>Haswell</model></cpu>...</domain>")); err != nil {
		t.Errorf("a whole <cpu> in an abridged domain: %v", err)
	}
}
