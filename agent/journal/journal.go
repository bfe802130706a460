// Package journal stores what an agent must remember across a crash: the position of the newest assignments that it has seen,
// the generations that it has booted, what it knows of each guest and its latest operation, how far each hand-over has come,
// and the rehearsals that it has to clean up after.
//
// A write is on disk when it returns. The journal only ever holds an agent back: nothing is started because of what is in it.
package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// FormatVersion is the format that this release writes.
const FormatVersion = 1

type bucket string

const (
	meta       bucket = "meta"
	boots      bucket = "boots"      // by the VM's UID
	guests     bucket = "guests"     // likewise
	work       bucket = "work"       // likewise
	frozen     bucket = "frozen"     // likewise
	handovers  bucket = "handovers"  // by the migration's UID
	rehearsals bucket = "rehearsals" // by the rehearsal's UID

	headerKey = "header"
)

// ErrStale is returned for assignments that are older than ones that the journal has seen.
var ErrStale = errors.New("these assignments are older than ones already seen")

// Journal is safe for concurrent use, except that Advance, Epoch, Coordinators and SetCoordinators must not run at the same time
// as each other.
type Journal struct {
	db     *bbolt.DB
	id     string
	header *storev1.JournalHeader
}

// Open opens or makes the journal of a host in a directory.
func Open(dir, host string) (*Journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "journal.db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another drover-agent", path)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	j := &Journal{db: db, header: new(storev1.JournalHeader)}
	if err := j.readHeader(host); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	j.id = j.header.GetId()
	return j, nil
}

func (j *Journal) readHeader(host string) error {
	found, err := j.get(meta, headerKey, j.header)
	switch {
	case err != nil:
		return err
	case !found:
		j.header = &storev1.JournalHeader{FormatVersion: FormatVersion, Host: host, Id: uuid.NewString()}
		return j.put(meta, headerKey, j.header)
	case j.header.GetFormatVersion() > FormatVersion:
		return fmt.Errorf("it has format %d, and this release reads formats up to %d; upgrade this drover-agent",
			j.header.GetFormatVersion(), FormatVersion)
	case j.header.GetHost() != host:
		return fmt.Errorf("it is the journal of host %s, and the certificate is that of %s; give each host a dataDir of its own",
			j.header.GetHost(), host)
	}
	return nil
}

// StopSyncing makes writes fast and no longer durable. It is for simulated hosts, whose guests end with the process. Call it
// before any other method.
func (j *Journal) StopSyncing() { j.db.NoSync, j.db.NoGrowSync = true, true }

// Close releases the file.
func (j *Journal) Close() error { return j.db.Close() }

// ID returns the journal's random identity. A new one shows that the old journal was lost.
func (j *Journal) ID() string { return j.id }

// Epoch returns the newest epoch that has been seen, or 0.
func (j *Journal) Epoch() uint64 { return j.header.GetPosition().GetEpoch() }

// Advance records that assignments at a position have been seen, or returns ErrStale.
func (j *Journal) Advance(to *nodev1.Position) error {
	switch at := j.header.GetPosition(); {
	case to.GetEpoch() < at.GetEpoch() || to.GetEpoch() == at.GetEpoch() && to.GetRevision() < at.GetRevision():
		return fmt.Errorf("%w: epoch %d, revision %d after epoch %d, revision %d",
			ErrStale, to.GetEpoch(), to.GetRevision(), at.GetEpoch(), at.GetRevision())
	case proto.Equal(to, at):
		return nil
	}
	return j.changeHeader(func(header *storev1.JournalHeader) { header.Position = to })
}

// Coordinators returns the addresses that were last set.
func (j *Journal) Coordinators() []string { return j.header.GetCoordinators() }

// SetCoordinators records where a leader has said that the coordinators are.
func (j *Journal) SetCoordinators(addresses []string) error {
	if slices.Equal(addresses, j.Coordinators()) {
		return nil
	}
	return j.changeHeader(func(header *storev1.JournalHeader) { header.Coordinators = addresses })
}

func (j *Journal) changeHeader(change func(*storev1.JournalHeader)) error {
	header := proto.CloneOf(j.header)
	change(header)
	if err := j.put(meta, headerKey, header); err != nil {
		return err
	}
	j.header = header
	return nil
}

// Boot returns the last boot of a VM. Its generation is 0 if there was none.
func (j *Journal) Boot(uid string) (*storev1.BootRecord, error) {
	record := new(storev1.BootRecord)
	_, err := j.get(boots, uid, record)
	return record, err
}

// RecordBoot replaces the last boot of a VM.
func (j *Journal) RecordBoot(uid string, record *storev1.BootRecord) error {
	return j.put(boots, uid, record)
}

// Guest returns what was last recorded of a VM's guest. Its generation is 0 if nothing was.
func (j *Journal) Guest(uid string) (*storev1.GuestRecord, error) {
	record := new(storev1.GuestRecord)
	_, err := j.get(guests, uid, record)
	return record, err
}

// RecordGuest replaces the record of a VM's guest.
func (j *Journal) RecordGuest(uid string, record *storev1.GuestRecord) error {
	return j.put(guests, uid, record)
}

// Work returns what was last recorded of work on a VM's disks. Its tag is "" if nothing was.
func (j *Journal) Work(uid string) (*storev1.WorkRecord, error) {
	record := new(storev1.WorkRecord)
	_, err := j.get(work, uid, record)
	return record, err
}

// RecordWork replaces that record.
func (j *Journal) RecordWork(uid string, record *storev1.WorkRecord) error {
	return j.put(work, uid, record)
}

// Frozen returns the UIDs of the guests whose file systems may be frozen.
func (j *Journal) Frozen() (uids []string, err error) {
	err = j.each(frozen, func(uid string, _ []byte) error {
		uids = append(uids, uid)
		return nil
	})
	return uids, err
}

// RecordFrozen says that a guest is about to be frozen.
func (j *Journal) RecordFrozen(uid string) error { return j.put(frozen, uid, timestamppb.Now()) }

// ForgetFrozen says that it has thawed.
func (j *Journal) ForgetFrozen(uid string) error { return j.remove(frozen, uid) }

// KeepVMs removes the records of every VM for which keep returns false.
func (j *Journal) KeepVMs(keep func(uid string) bool) error {
	return errors.Join(j.keep(boots, keep), j.keep(guests, keep), j.keep(work, keep))
}

func (j *Journal) keep(b bucket, keep func(key string) bool) error {
	var unwanted []string
	if err := j.each(b, func(key string, _ []byte) error {
		if !keep(key) {
			unwanted = append(unwanted, key)
		}
		return nil
	}); err != nil {
		return err
	}
	return j.remove(b, unwanted...)
}

// Handovers returns every hand-over that has been recorded and not forgotten.
func (j *Journal) Handovers() (records []*storev1.HandoverRecord, err error) {
	err = j.each(handovers, func(_ string, data []byte) error {
		records = append(records, new(storev1.HandoverRecord))
		return proto.Unmarshal(data, records[len(records)-1])
	})
	return records, err
}

// RecordHandover replaces the record of a hand-over.
func (j *Journal) RecordHandover(record *storev1.HandoverRecord) error {
	return j.put(handovers, record.GetHandover().GetId(), record)
}

// ForgetHandovers removes records.
func (j *Journal) ForgetHandovers(ids ...string) error { return j.remove(handovers, ids...) }

// Rehearsals returns the rehearsals that may have left something on this host.
func (j *Journal) Rehearsals() (map[uuid.UUID]*nodev1.RehearsalOrder, error) {
	orders := map[uuid.UUID]*nodev1.RehearsalOrder{}
	return orders, j.each(rehearsals, func(key string, data []byte) error {
		id, err := uuid.Parse(key)
		orders[id] = new(nodev1.RehearsalOrder)
		return errors.Join(err, proto.Unmarshal(data, orders[id]))
	})
}

// RecordRehearsal says that a rehearsal is about to make something.
func (j *Journal) RecordRehearsal(id uuid.UUID, order *nodev1.RehearsalOrder) error {
	return j.put(rehearsals, id.String(), order)
}

// ForgetRehearsal says that all of that has been removed.
func (j *Journal) ForgetRehearsal(id uuid.UUID) error { return j.remove(rehearsals, id.String()) }

func (j *Journal) get(b bucket, key string, into proto.Message) (found bool, err error) {
	err = j.db.View(func(tx *bbolt.Tx) error {
		if table := tx.Bucket([]byte(b)); table != nil {
			data := table.Get([]byte(key))
			found = data != nil
			return proto.Unmarshal(data, into)
		}
		return nil
	})
	return found, wrap("read", err)
}

func (j *Journal) each(b bucket, visit func(key string, data []byte) error) error {
	return wrap("read", j.db.View(func(tx *bbolt.Tx) error {
		if table := tx.Bucket([]byte(b)); table != nil {
			return table.ForEach(func(key, data []byte) error { return visit(string(key), data) })
		}
		return nil
	}))
}

func (j *Journal) put(b bucket, key string, value proto.Message) error {
	data, err := proto.Marshal(value)
	if err != nil {
		return wrap("write", err)
	}
	return j.update(b, func(table *bbolt.Bucket) error { return table.Put([]byte(key), data) })
}

func (j *Journal) remove(b bucket, keys ...string) error {
	if len(keys) == 0 {
		return nil
	}
	return j.update(b, func(table *bbolt.Bucket) (err error) {
		for _, key := range keys {
			err = errors.Join(err, table.Delete([]byte(key)))
		}
		return err
	})
}

func (j *Journal) update(b bucket, change func(*bbolt.Bucket) error) error {
	return wrap("write", j.db.Update(func(tx *bbolt.Tx) error {
		table, err := tx.CreateBucketIfNotExists([]byte(b))
		if err != nil {
			return err
		}
		return change(table)
	}))
}

func wrap(verb string, err error) error {
	if err != nil {
		return fmt.Errorf("%s the journal: %w", verb, err)
	}
	return nil
}
