package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const awkward = `it's "$HOME" * ` + "`id`"

func TestEmulatorHidesFeaturesAndPassesTheRestOn(t *testing.T) {
	qemu := filepath.Join(t.TempDir(), awkward)
	if err := os.WriteFile(qemu, []byte("#!/bin/sh\nprintf '%s\\n' \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	script := emulatorScript(qemu, []string{"avx2", "sse4.2"})
	output, err := exec.Command("sh", "-c", script, "qemu", "-append", awkward, "", "-cpu", "max,avx2=on", "-S",
		"-m", "192", "-m", "size=1024k,slots=16,maxmem=4096k", "-object", `{"id":"pc.ram","size":1048576,"x":1}`).Output()
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"-global", "driver=x86_64-cpu,property=avx2,value=off",
		"-global", "driver=x86_64-cpu,property=sse4.2,value=off",
		"-append", awkward, "", "-cpu", "max,avx2=on,avx2=off,sse4.2=off", "-S",
		"-m", "196600k", "-m", "size=1016k,slots=16,maxmem=4096k", "-object", `{"id":"pc.ram","size":1040384,"x":1}`, "",
	}
	if diff := cmp.Diff(want, strings.Split(string(output), "\n")); diff != "" {
		t.Errorf("QEMU's arguments (-want +got):\n%s", diff)
	}
}

func TestExportsSurviveAShell(t *testing.T) {
	output, err := exec.Command("sh", "-c", exports([]string{"DROVER_LAB=a=" + awkward})+"printenv DROVER_LAB").Output()
	if want := "a=" + awkward + "\n"; err != nil || string(output) != want {
		t.Errorf("got %q, %v; want %q", output, err, want)
	}
}
