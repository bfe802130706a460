package storage_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/storage"
)

func TestAPoolWithoutItsMountIsNotTakenForANewOne(t *testing.T) {
	known, pool := storage.KnownIDs(filepath.Join(t.TempDir(), "pools")), storage.Directory{Path: filepath.Join(t.TempDir(), "pool")}
	mount := func() string {
		t.Helper()
		if err := errors.Join(os.RemoveAll(pool.Path), os.Mkdir(pool.Path, 0o700)); err != nil {
			t.Fatal(err)
		}
		if id, err := known.Check(t.Context(), "shared", pool); id != "" || err != nil && !strings.Contains(err.Error(), "is it mounted?") {
			t.Fatalf("an empty directory gives %q, %v", id, err)
		}
		if entries, _ := os.ReadDir(pool.Path); len(entries) > 0 {
			t.Fatalf("the check has written %v", entries)
		}
		id, err := known.Accept(t.Context(), "shared", pool)
		if checked, errCheck := known.Check(t.Context(), "shared", pool); err != nil || errCheck != nil || checked != id {
			t.Fatalf("%q was accepted (%v), and the check gives %q, %v", id, err, checked, errCheck)
		}
		return id
	}
	if first, second := mount(), mount(); first == second {
		t.Errorf("two pools have the ID %s", first)
	}
}
