package backupfiles

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/storage/tool"
	"github.com/drover-kvm/drover/pkg/diskimage"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const diskFile = "vda.qcow2"

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func ignoreProgress(_, _ uint64) {}

func newShelf(t *testing.T) Shelf {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		t.Skip("it needs qemu-img")
	}
	return Shelf{storage.Directory{Name: "vault", Path: t.TempDir()}}
}

// diskOf returns the content of a disk that has a qcow2 cluster for each letter. A space is a cluster of zeroes.
func diskOf(letters string) (content []byte) {
	for _, letter := range []byte(strings.ReplaceAll(letters, " ", "\x00")) {
		content = append(content, bytes.Repeat([]byte{letter}, 64<<10)...)
	}
	return content
}

// draftOf writes the files of a backup of a disk. base may be nil.
func draftOf(t *testing.T, s Shelf, name, letters string, base *droverv1.Backup) (Draft, *storev1.BackupManifest) {
	t.Helper()
	raw := filepath.Join(t.TempDir(), "disk")
	disk, draft := storage.Origin{Address: raw + ".qcow2", Format: diskimage.QCOW2}, s.Draft(uuid.New())
	must(t, os.WriteFile(raw, diskOf(letters), 0o600))
	must(t, tool.QEMUImg(t.Context(), nil, nil, "convert", "-f", "raw", "-O", "qcow2", raw, disk.Address))
	must(t, draft.Begin(name), draft.Put(variablesName, []byte("variables")))
	if base == nil {
		must(t, draft.Write(t.Context(), diskFile, storage.Content{From: disk}))
	} else {
		must(t, draft.WriteChanges(t.Context(), diskFile, disk, base.GetMetadata().GetName(), nil))
	}
	return draft, &storev1.BackupManifest{
		Vm: &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: "web"}, Spec: &droverv1.VirtualMachineSpec{Vcpus: 1}},
		Backup: &droverv1.Backup{Metadata: &droverv1.ObjectMeta{Name: name, Uid: uuid.NewString()}, Status: &droverv1.BackupStatus{
			Base: base.GetMetadata().GetName(), BaseUid: base.GetMetadata().GetUid(),
			Files: []*droverv1.BackupFile{{File: diskFile, Volume: "p/web", Incremental: base != nil}, {File: variablesName}},
		}},
	}
}

func backUp(t *testing.T, s Shelf, name, letters string, base *droverv1.Backup) *droverv1.Backup {
	t.Helper()
	draft, m := draftOf(t, s, name, letters, base)
	must(t, draft.Finish(t.Context(), m, ignoreProgress))
	return m.GetBackup()
}

func holds(t *testing.T, s Shelf, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(s.path())
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("the pool holds %v, %v; want %v", got, err, want)
	}
}

func TestAChainOfBackupsIsRestoredByCommonToolsFromAnywhere(t *testing.T) {
	s := newShelf(t)
	disks := map[string]string{"a": "abcdefghijklmnop", "b": "aXcdefghijklmnop", "c": "aXc efghijklmnopgrown"}
	a := backUp(t, s, "a", disks["a"], nil)
	b := backUp(t, s, "b", disks["b"], a)
	c := backUp(t, s, "c", disks["c"], b)
	if full, changes := a.GetStatus().GetBytes(), b.GetStatus().GetBytes(); changes > full/3 {
		t.Errorf("a sixteenth of the disk takes %d bytes, and all of it %d", changes, full)
	}

	moved := newShelf(t)
	must(t, os.Rename(s.path(), moved.path()))
	must(t, moved.Verify(t.Context(), c, ignoreProgress), moved.CheckBase(c, diskFile, "p/web"))
	for name, letters := range disks {
		tools := exec.CommandContext(t.Context(), "sh", "-c", "qemu-img convert -O raw vda.qcow2 restored")
		tools.Dir = moved.path(name)
		if output, err := tools.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", name, err, output)
		}
		if got, err := os.ReadFile(moved.path(name, "restored")); err != nil || !bytes.Equal(got, diskOf(letters)) {
			t.Errorf("%s restores to another disk: %v", name, err)
		}
	}
	if moved.CheckBase(c, diskFile, "p/another") == nil {
		t.Error("the changes of one volume could be stored on top of another")
	}
}

func replaceIn(path, old, replacement string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, bytes.Replace(data, []byte(old), []byte(replacement), 1), 0o600)
}

func TestVerifyNamesTheDamageAndTheBackupThatHasIt(t *testing.T) {
	remove := func(path ...string) func(*testing.T, Shelf) error {
		return func(_ *testing.T, s Shelf) error { return os.RemoveAll(s.path(path...)) }
	}
	replace := func(backup, file, old, replacement string) func(*testing.T, Shelf) error {
		return func(_ *testing.T, s Shelf) error { return replaceIn(s.path(backup, file), old, replacement) }
	}
	for want, damage := range map[string]func(*testing.T, Shelf) error{
		"b is damaged: vda.qcow2 does not match its checksum":     replace("b", diskFile, "XXXX", "XXYX"),
		"a is damaged: vda.qcow2 does not match its checksum":     replace("a", diskFile, "aaaa", "aaba"),
		"b is damaged: variables.raw does not match its checksum": replace("b", variablesName, "v", "w"),
		"a is damaged: vda.qcow2 has":                             replace("a", diskFile, "aaaa", ""),
		"b is damaged: vda.qcow2 refers to another file":          replace("b", diskFile, "../a/", "../z/"),
		"b is damaged: its manifests do not match XXH64SUMS":      replace("b", vmName, "vcpus: 1", "vcpus: 2"),
		"b is damaged: manifest.json cannot be read":              replace("b", manifestName, "{", ""),
		"a is damaged: manifest.json cannot be read":              replace("a", manifestName, diskFile, "../b/"+diskFile),
		"b is damaged: manifest.json lists other files":           replace("b", manifestName, "p/web", "p/db"),
		"a is damaged: vda.qcow2 is missing":                      remove("a", diskFile),
		"a is damaged: manifest.json is missing":                  remove("a"),
		"b is damaged: XXH64SUMS is missing":                      remove("b", sumsName),
		"b is damaged: vm.yaml is missing":                        remove("b", vmName),
		"b is damaged: its base a has been replaced": func(t *testing.T, s Shelf) error {
			err := os.RemoveAll(s.path("a"))
			backUp(t, s, "a", "zz", nil)
			return err
		},
	} {
		t.Run(want, func(t *testing.T) {
			s := newShelf(t)
			b := backUp(t, s, "b", "aX", backUp(t, s, "a", "ab", nil))
			must(t, damage(t, s))
			err := s.Verify(t.Context(), b, ignoreProgress)
			if found, ok := errors.AsType[*Damage](err); !ok || !strings.Contains(found.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestWhatCannotBeCheckedIsNotCalledDamaged(t *testing.T) {
	s := newShelf(t)
	a := backUp(t, s, "a", "ab", nil)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Verify(cancelled, a, ignoreProgress); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled check gives %v", err)
	}

	must(t, os.WriteFile(s.path("a", manifestName), []byte(`{"formatVersion": 2}`), 0o600))
	for _, err := range []error{s.Verify(t.Context(), a, ignoreProgress), s.Remove(a)} {
		if _, damaged := errors.AsType[*Damage](err); damaged || err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("a newer format gives %v", err)
		}
	}
}

func TestABackupIsRemovedOnlyAfterThoseThatAreBasedOnIt(t *testing.T) {
	s := newShelf(t)
	a := backUp(t, s, "a", "ab", nil)
	b := backUp(t, s, "b", "aX", a)
	if err := s.Remove(a); err == nil || !strings.Contains(err.Error(), "backup b in the same pool is based on it") {
		t.Fatalf("got %v", err)
	}
	must(t, os.Remove(s.path("b", manifestName)))              // damage does not keep it
	must(t, os.Rename(s.path("a"), s.path(removedPrefix+"a"))) // nor does a crash half way
	must(t, s.Remove(b), s.Remove(a), s.Remove(a))
	holds(t, s)
}

func TestADraftIsHiddenAndNeverHarmsABackupOfItsName(t *testing.T) {
	s := newShelf(t)
	late, lateManifest := draftOf(t, s, "a", "zz", nil)
	if names, err := s.Names(); len(names) > 0 || err != nil {
		t.Errorf("the backups are %v, %v", names, err)
	}
	first, m := draftOf(t, s, "a", "ab", nil)
	must(t, first.Finish(t.Context(), m, ignoreProgress))
	if s.Draft(uuid.New()).Begin("a") == nil || late.Finish(t.Context(), lateManifest, ignoreProgress) == nil {
		t.Error("a second backup has got the name")
	}
	must(t, late.Discard(lateManifest.GetBackup()), s.Remove(lateManifest.GetBackup()), s.Verify(t.Context(), m.GetBackup(), ignoreProgress))
	holds(t, s, "a")
	must(t, first.Discard(m.GetBackup()))
	holds(t, s)
}

// Never rewrite the fixture: every later release has to read what format 1 stored.
func TestBackupsOfFormatOneAreVerifiedAndRestored(t *testing.T) {
	s := newShelf(t)
	must(t, exec.CommandContext(t.Context(), "tar", "-xzf", "testdata/format-1.tar.gz", "-C", s.pool.Path).Run())
	for name, letters := range map[string]string{"full": "abc", "changes": "aX d"} {
		m, err := s.Read(name)
		must(t, err)
		must(t, s.Verify(t.Context(), m.GetBackup(), ignoreProgress))
		from, restored := s.Origin(name, fileNamed(m.GetBackup(), diskFile)), filepath.Join(t.TempDir(), "restored")
		must(t, tool.QEMUImg(t.Context(), nil, nil, "convert", "-O", "raw", from.Address, restored))
		if got, err := os.ReadFile(restored); err != nil || !bytes.Equal(got, diskOf(letters)) || m.GetVm().GetSpec().GetVcpus() != 1 {
			t.Errorf("%s restores to another disk or VM: %v", name, err)
		}
	}
}
