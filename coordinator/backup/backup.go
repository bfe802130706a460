// Package backup reads and writes the file of drover cluster snapshot save. That is a snapshot of the state in gzip, whose header has
// the time and whose checksum covers all of it.
package backup

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
)

const title = "drover.snapshot"

// File is a state, and when it was current, to the second.
type File struct {
	State *state.State
	Time  time.Time
}

// Write writes a file.
func Write(w io.Writer, file File) error {
	packed := gzip.NewWriter(w)
	packed.Name, packed.ModTime = title, file.Time
	// The first release's CLI checks the file that it saves, and knows only this format. A restore checks the feature level instead.
	if err := file.State.WriteAs(packed, state.FirstFormat); err != nil {
		return err
	}
	return packed.Close()
}

// Read returns a file only if all of it is intact.
func Read(r io.Reader) (File, error) {
	packed, err := gzip.NewReader(r)
	if err != nil || packed.Name != title {
		return File{}, errors.New("it is not a file from drover cluster snapshot save")
	}
	s, err := state.ReadSnapshot(packed)
	if errors.Is(err, state.ErrNewerFormat) {
		return File{}, err
	}
	if err == nil {
		_, err = io.Copy(io.Discard, packed) // the checksum comes last
	}
	if err != nil {
		return File{}, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return File{s, packed.ModTime.UTC()}, nil
}
