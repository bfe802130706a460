package libvirt

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyTheDenialsOfAMergesFilesAreLifted(t *testing.T) {
	const base, denied = "  \"/pool/a\" rk,\n", "  deny \"/pool/a\" w,\n"
	const others = "  \"/pool/a.iso\" rk,\n  deny \"/pool/a.iso\" w,\n"
	file := filepath.Join(t.TempDir(), "rules")
	if err := liftDenials(file, "/pool/a"); err != nil {
		t.Fatalf("without AppArmor: %v", err)
	}
	if err := os.WriteFile(file, []byte(base+denied+others), 0o644); err != nil {
		t.Fatal(err)
	}
	err := liftDenials(file, "/pool/a", "/pool/top")
	if got, _ := os.ReadFile(file); err != nil || string(got) != base+others {
		t.Errorf("the rules are now %q, %v", got, err)
	}
}
