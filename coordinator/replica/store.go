package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const keptSnapshots = 2

// termKey is Raft's own, in the stable store.
var termKey = []byte("CurrentTerm")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// store is a member's files. It gives each log entry a checksum, which bbolt does not, and stops the
// member at the first failed write or damaged entry. Raft itself would carry on.
type store struct {
	*raftboltdb.BoltStore
	snapshots raft.SnapshotStore
	dir       string
	logger    hclog.Logger
	fail      func(error) error
}

func openStore(dir string, logger hclog.Logger, fail func(error) error) (*store, error) {
	s := &store{dir: dir, logger: logger, fail: fail}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, logger)
	if err != nil {
		return nil, s.unwritable(err)
	}
	s.snapshots = snapshotStore{files, s}
	path := filepath.Join(dir, "raft.db")
	info, err := os.Stat(path)
	fresh := errors.Is(err, os.ErrNotExist)
	if found, _ := files.List(); fresh && len(found) > 0 || err == nil && info.Size() == 0 {
		return nil, s.damaged(errors.New("raft.db is missing or empty"))
	}
	err = catchPanic(func() (err error) {
		s.BoltStore, err = raftboltdb.New(raftboltdb.Options{
			Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType},
		})
		if err == nil {
			err = s.verify()
		}
		return err
	})
	if err != nil && s.BoltStore != nil {
		go func() { _ = s.Close() }() // after a panic, bbolt may hold its lock for good
	}
	switch {
	case err == nil:
		return s, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use by another drover-coordinator", path)
	case fresh:
		_ = os.Remove(path) // a half-made file would count as damaged
		return nil, s.unwritable(err)
	case errors.As(err, new(*os.PathError)):
		return nil, s.unwritable(err)
	default:
		return nil, s.damaged(err)
	}
}

// catchPanic turns a panic into an error. That is how bbolt and Raft report a file that makes no sense.
func catchPanic(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return read()
}

func (s *store) verify() error {
	first, errFirst := s.FirstIndex()
	last, errLast := s.LastIndex()
	if err := errors.Join(errFirst, errLast); err != nil {
		return err
	}
	for index := first; index != 0 && index <= last; index++ {
		// A member that was sent a snapshot has a gap before it.
		if err := s.read(index, new(raft.Log)); err != nil && (!errors.Is(err, raft.ErrLogNotFound) || index > s.lastSnapshot().Index) {
			return fmt.Errorf("log entry %d: %w", index, err)
		} else if err != nil {
			index = s.lastSnapshot().Index
		}
	}
	return nil
}

// lastSnapshot is empty if there is none.
func (s *store) lastSnapshot() *raft.SnapshotMeta {
	if found, _ := s.snapshots.List(); len(found) > 0 {
		return found[0]
	}
	return new(raft.SnapshotMeta)
}

// blank reports whether the member has never been part of a cluster.
func (s *store) blank() bool {
	term, _ := s.GetUint64(termKey) // it is missing until the first
	return term == 0
}

func (s *store) damaged(cause error) error {
	return fmt.Errorf("the store in %s is damaged: %w. While the other coordinators have a quorum, they have lost nothing: "+
		"run drover member remove for this one, and add it again with an empty data directory. Otherwise restore a snapshot", s.dir, cause)
}

func (s *store) unwritable(cause error) error {
	return fmt.Errorf("cannot write to %s: %w. Nothing that was acknowledged is lost; "+
		"start this coordinator again once its disk has room and works", s.dir, cause)
}

func (s *store) checkWrite(err error) error {
	if err != nil {
		return s.fail(s.unwritable(err))
	}
	return nil
}

func checksum(log *raft.Log) []byte {
	header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(log.Type)}, log.Index), log.Term)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(header, castagnoli), castagnoli, log.Data))
}

func (s *store) read(index uint64, log *raft.Log) error {
	if err := s.BoltStore.GetLog(index, log); err != nil {
		return err
	}
	if log.Index != index || string(log.Extensions) != string(checksum(log)) {
		return errors.New("its checksum is wrong")
	}
	log.Extensions = nil
	return nil
}

func (s *store) GetLog(index uint64, log *raft.Log) error {
	err := catchPanic(func() error { return s.read(index, log) })
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) && !errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return s.fail(s.damaged(fmt.Errorf("log entry %d: %w", index, err)))
	}
	return err
}

func (s *store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

func (s *store) StoreLogs(logs []*raft.Log) error {
	summed := make([]*raft.Log, len(logs))
	for i, log := range logs {
		summed[i] = new(*log)
		summed[i].Extensions = checksum(log)
	}
	return s.checkWrite(catchPanic(func() error { return s.BoltStore.StoreLogs(summed) }))
}

func (s *store) DeleteRange(first, last uint64) error {
	return s.checkWrite(catchPanic(func() error { return s.BoltStore.DeleteRange(first, last) }))
}

func (s *store) Set(key, value []byte) error { return s.checkWrite(s.BoltStore.Set(key, value)) }

// SetUint64 logs a failure before it returns, because Raft panics at once if it cannot store its term.
func (s *store) SetUint64(key []byte, value uint64) error {
	err := s.checkWrite(s.BoltStore.SetUint64(key, value))
	if err != nil {
		s.logger.Error(err.Error())
	}
	return err
}

// snapshotStore stops the member when a snapshot cannot be written.
type snapshotStore struct {
	raft.SnapshotStore
	store *store
}

func (s snapshotStore) Create(
	version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(version, index, term, members, membersIndex, transport)
	return snapshotSink{sink, s.store}, s.store.checkWrite(err)
}

type snapshotSink struct {
	raft.SnapshotSink
	store *store
}

func (s snapshotSink) Write(data []byte) (int, error) {
	n, err := s.SnapshotSink.Write(data)
	return n, s.store.checkWrite(err)
}

func (s snapshotSink) Close() error { return s.store.checkWrite(s.SnapshotSink.Close()) }

// note is something that a member remembers of another, beside Raft's own keys.
type note string

const (
	// hadLog marks a member that is known to have had a log.
	hadLog note = "met/"
	// leftBehind marks a member that an offline recovery has left behind.
	leftBehind note = "dismissed/"
)

func (s *store) has(n note, member string) bool {
	value, _ := s.Get([]byte(string(n) + member)) // an error means that there is no such note
	return len(value) > 0
}

func (s *store) remember(n note, member string) error {
	if s.has(n, member) {
		return nil
	}
	return s.Set([]byte(string(n)+member), []byte{1})
}
