package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// KnownIDs is the directory in which a host remembers the ID of each pool. Without it, the empty mount point of a pool that is not
// mounted would be taken for a new pool.
type KnownIDs string

func (k KnownIDs) path(name string) string { return filepath.Join(string(k), url.PathEscape(name)) }

// ID returns the ID that the host remembers for a pool, or "".
func (k KnownIDs) ID(name string, pool Pool) (string, error) {
	data, err := os.ReadFile(k.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if id, where, _ := strings.Cut(string(data), "\n"); where == pool.Traits().Place {
		return id, err
	}
	return "", err
}

// Check returns a pool's ID, or an error if its storage is not the known one. It returns "" for a
// pool that is not known, and writes nothing.
func (k KnownIDs) Check(ctx context.Context, name string, pool Pool) (string, error) {
	known, err := k.ID(name, pool)
	if err != nil {
		return "", err
	}
	switch id, err := pool.ReadID(ctx); {
	case err != nil:
		return "", err
	case known == "" || id == known:
		return known, nil
	case id == "":
		return "", fmt.Errorf("pool %s: its storage is gone, as %s lacks its %s; is it mounted?", name, pool.Traits().Place, idName)
	default:
		return "", fmt.Errorf("pool %s: %s is other storage than before, with the ID %s and not %s", name, pool.Traits().Place, id, known)
	}
}

// Accept remembers whatever storage is in a pool's place, and returns its ID.
func (k KnownIDs) Accept(ctx context.Context, name string, pool Pool) (string, error) {
	id, err := pool.ID(ctx)
	if err != nil {
		return "", err
	}
	next := k.path(name) + ".next"
	if err := errors.Join(os.MkdirAll(string(k), 0o700), remove(next)); err != nil {
		return "", err
	}
	if err := publish(next, 0o600, writeString(id+"\n"+pool.Traits().Place)); err != nil {
		return "", err
	}
	return id, errors.Join(os.Rename(next, k.path(name)), Sync(string(k)))
}
