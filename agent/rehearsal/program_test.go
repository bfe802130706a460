package rehearsal

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

func TestTheProgramIsWhatItsSourceSays(t *testing.T) {
	if _, err := exec.LookPath("as"); err != nil || runtime.GOARCH != "amd64" {
		t.Skip("this needs GNU as for x86")
	}
	object := filepath.Join(t.TempDir(), "program")
	for _, command := range [][]string{{"as", "--32", "-o", object, "program.asm"}, {"objcopy", "-O", "binary", "-j", ".text", object}} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	if assembled, err := os.ReadFile(object); err != nil || !bytes.Equal(assembled, program) {
		t.Errorf("program.bin is not program.asm assembled (%v); run go generate", err)
	}
}
