package journal

import (
	"errors"
	"os"
	"strings"
	"testing"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Journal {
	t.Helper()
	j, err := Open(dir, "h1")
	check(t, err)
	t.Cleanup(func() { check(t, j.Close()) })
	return j
}

func TestEverythingSurvivesARestart(t *testing.T) {
	dir := t.TempDir()
	before := open(t, dir)
	check(t, before.Advance(&nodev1.Position{Epoch: 2, Revision: 9}))
	for _, id := range []string{"kept", "dropped"} {
		check(t, before.RecordBoot(id, &storev1.BootRecord{Generation: 3}))
		check(t, before.RecordHandover(&storev1.HandoverRecord{Handover: &nodev1.Handover{Id: id}}))
	}
	check(t, before.KeepVMs(func(uid string) bool { return uid == "kept" }))
	check(t, before.ForgetHandovers("dropped"))
	check(t, before.Close())

	j := open(t, dir)
	if j.ID() != before.ID() {
		t.Error("its ID has changed")
	}
	for uid, want := range map[string]uint64{"kept": 3, "dropped": 0} {
		if boot, err := j.Boot(uid); err != nil || boot.GetGeneration() != want {
			t.Errorf("boot %s: %v, %v", uid, boot, err)
		}
	}
	if records, err := j.Handovers(); err != nil || len(records) != 1 || records[0].GetHandover().GetId() != "kept" {
		t.Errorf("hand-overs: %v, %v", records, err)
	}
	for _, older := range []*nodev1.Position{{Epoch: 2, Revision: 8}, {Epoch: 1, Revision: 100}} {
		if err := j.Advance(older); !errors.Is(err, ErrStale) {
			t.Errorf("%v: got %v", older, err)
		}
	}
	check(t, j.Advance(&nodev1.Position{Epoch: 2, Revision: 9}))
	check(t, j.Advance(&nodev1.Position{Epoch: 3, Revision: 1}))
}

func TestAJournalThatIsNotOursToReadIsRefused(t *testing.T) {
	dir := t.TempDir()
	refused := func(host, want string) {
		t.Helper()
		if _, err := Open(dir, host); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	j := open(t, dir)
	refused("h1", "in use by another drover-agent")
	check(t, j.Close())
	refused("h2", "journal of host h1")

	j = open(t, dir)
	check(t, j.put(meta, headerKey, &storev1.JournalHeader{FormatVersion: FormatVersion + 1, Host: "h1"}))
	check(t, j.Close())
	refused("h1", "upgrade this drover-agent")
}

// The file was written by the first release of its format, and must never be written again.
func TestFormat1StillOpens(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	j := open(t, dir)
	boot, err := j.Boot("vm")
	check(t, err)
	records, err := j.Handovers()
	check(t, err)
	if boot.GetGeneration() != 3 || len(records) != 1 || records[0].GetStatus().GetStage() != nodev1.Stage_STAGE_FINISH_ASKED {
		t.Errorf("it holds %v and %v", boot, records)
	}
	if err := j.Advance(&nodev1.Position{Epoch: 2, Revision: 8}); !errors.Is(err, ErrStale) {
		t.Errorf("an older position gives %v", err)
	}
}
