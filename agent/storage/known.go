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

// Known is the directory in which a host remembers the ID of each pool. Without it, the mount point
// of a pool that is not mounted would pass for a new pool.
type Known string

func (k Known) path(name string) string { return filepath.Join(string(k), url.PathEscape(name)) }

// place says where a pool's storage is. A pool that the configuration has moved is a new one.
func place(pool Pool) string {
	if ceph, ok := pool.(RBD); ok {
		return ceph.Config + " " + ceph.CephPool
	}
	dir, _ := pool.(Directory)
	return dir.Path
}

// ID returns the one that a pool is known by, or "".
func (k Known) ID(name string, pool Pool) (string, error) {
	data, err := os.ReadFile(k.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if id, where, _ := strings.Cut(string(data), "\n"); where == place(pool) {
		return id, err
	}
	return "", err
}

// Check returns a pool's ID, or an error if its storage is not the known one. It returns "" for a
// pool that is not known, and writes nothing.
func (k Known) Check(ctx context.Context, name string, pool Pool) (string, error) {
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
		return "", fmt.Errorf("pool %s: its storage is gone, as %s lacks its %s; is it mounted?", name, place(pool), idName)
	default:
		return "", fmt.Errorf("pool %s: %s is other storage than before, with the ID %s and not %s", name, place(pool), id, known)
	}
}

// Accept remembers whatever storage is in a pool's place, and returns its ID.
func (k Known) Accept(ctx context.Context, name string, pool Pool) (string, error) {
	id, err := pool.ID(ctx)
	if err != nil {
		return "", err
	}
	next := k.path(name) + ".next"
	if err := errors.Join(os.MkdirAll(string(k), 0o700), remove(next)); err != nil {
		return "", err
	}
	if err := publish(next, 0o600, func(f *os.File) error { _, err := f.WriteString(id + "\n" + place(pool)); return err }); err != nil {
		return "", err
	}
	return id, errors.Join(os.Rename(next, k.path(name)), syncDir(string(k)))
}
