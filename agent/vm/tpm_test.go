package vm

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestTheTPMOfAGuestThatEndsUnseenIsSavedOnlyIfItHasRun(t *testing.T) {
	const secret = "\x02\x01\x00\x0a\x00\x00\x00\x00\x00\x1cthe seeds of a TPM"
	for _, hasRun := range []bool{true, false} {
		withFixture(t, func(f *fixture) {
			own := filepath.Join(string(f.tpms), webUID, "tpm2", "tpm2-00.permall")
			f.check(os.MkdirAll(filepath.Dir(own), 0o700))
			f.check(os.WriteFile(own, []byte(secret), 0o600))
			f.guest.gone = true

			vm := web()
			vm.Spec.Tpm, vm.Spec.TpmState = true, &droverv1.Volume{Pool: f.pool.Name, Volume: "web.tpm"}
			if !hasRun {
				vm.Platform = nil
			}
			f.assign(vm)
			time.Sleep(causeWait)
			if seen := f.seen(); !hasEnded(seen) {
				f.Fatalf("it is reported as %v", seen)
			}
			saved, _ := os.ReadFile(filepath.Join(f.pool.Path, "web.tpm")) // there may be none
			if bytes.Contains(saved, []byte(secret)) != hasRun {
				f.Errorf("it has run: %t, and the pool has %d bytes of it", hasRun, len(saved))
			}
			if _, err := os.Stat(own); err == nil {
				f.Error("the host has kept its copy")
			}
		})
	}
}
