package storage

import (
	"os"
)

// ReadSmall returns the content of a state file.
func (s *Store) ReadSmall(volume Volume) ([]byte, error) {
	dir, path, err := s.fileOf(volume)
	if err != nil {
		return nil, err
	}
	return withAccess(dir, func() ([]byte, error) { return os.ReadFile(path) })
}

// WriteSmall replaces the content of a state file, all at once and durably.
func (s *Store) WriteSmall(volume Volume, content []byte) error {
	dir, path, err := s.fileOf(volume)
	if err != nil {
		return err
	}
	return dir.replace(path, 0o600, content)
}
