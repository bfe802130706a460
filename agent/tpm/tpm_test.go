package tpm_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/drover-kvm/drover/agent/tpm"
)

func TestAStateIsReplacedOnlyByAWholeOne(t *testing.T) {
	const uid, secret = "0b0e5c1e-0000-4000-8000-000000000001", "\x02\x01\x00\x0a\x00\x00\x00\x00\x00\x1cthe seeds of a TPM"
	source, target := tpm.Dir(t.TempDir()), tpm.Dir(t.TempDir())
	fileIn := func(dir tpm.Dir) string { return filepath.Join(string(dir), uid, "tpm2", "tpm2-00.permall") }
	err := errors.Join(os.MkdirAll(filepath.Dir(fileIn(source)), 0o700), os.WriteFile(fileIn(source), []byte(secret), 0o600))
	volume, errPack := source.Pack(uid)
	if err := errors.Join(err, errPack); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name    string
		volume  []byte
		refused bool
	}{
		{"padded, as by qemu-img", slices.Concat(volume, make([]byte, 4096)), false},
		{"cut short", volume[:515], true},
		{"a file system, which begins with zeros", append(make([]byte, 1024), secret...), true},
		{"not an archive", []byte(secret), true},
	} {
		err := target.Unpack(uid, c.volume)
		if state, _ := os.ReadFile(fileIn(target)); (err != nil) != c.refused || string(state) != secret {
			t.Errorf("a volume that is %s gives the error %v and leaves %q", c.name, err, state)
		}
	}

	for _, torn := range []string{"", secret[:12], string(make([]byte, len(secret)))} {
		err := os.WriteFile(fileIn(source), []byte(torn), 0o600)
		if _, errPack := source.Pack(uid); err != nil || !errors.Is(errPack, tpm.ErrNoState) {
			t.Errorf("packing %q, as a loss of power may leave it, gives %v and %v", torn, err, errPack)
		}
	}

	if err := target.Unpack(uid, make([]byte, 4096)); err != nil {
		t.Fatal(err)
	}
	if _, err := target.Pack(uid); !errors.Is(err, tpm.ErrNoState) {
		t.Errorf("after a blank volume, the host still has a state: %v", err)
	}
}
