package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// claim is the file that marks a directory as a lab's. Nothing is ever removed from a directory that has no claim.
// Up locks it and the lab's processes inherit that lock, so whoever gets the lock knows that they are all gone.
type claim struct {
	dir  layout
	file *os.File
}

// claimRecord is the content of a claim.
type claimRecord struct {
	// Made counts the directories that Up made: the lab's own, then its parents.
	Made int
}

// newClaim claims dir for a new lab.
func newClaim(dir layout) (*claim, error) {
	entries, err := os.ReadDir(string(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	taken := fmt.Errorf("%s holds a lab already; remove it with drover-lab down, or choose another directory", dir)
	if exists(dir.path(claimFile)) {
		return nil, taken
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; choose a new or empty directory", dir)
	}
	var d claimRecord
	for path := string(dir); !exists(path); path = filepath.Dir(path) {
		d.Made++
	}
	if err := os.MkdirAll(string(dir), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(dir.path(claimFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, taken
	} else if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(d)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &claim{dir, file}, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// openClaim fails with fs.ErrNotExist if dir is not a lab's.
func openClaim(dir layout) (*claim, error) {
	file, err := os.Open(dir.path(claimFile))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("only root can remove the lab in %s; use sudo", dir)
	} else if err != nil {
		return nil, err
	}
	return &claim{dir, file}, nil
}

// await returns once no process of the lab is left.
func (c *claim) await(ctx context.Context) error {
	return poll(ctx, "the lab's processes to end", defaultPace(0), func(context.Context) error {
		return unix.Flock(int(c.file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	})
}

// clear removes what the lab made. Other files stay, and with them their directories.
func (c *claim) clear() error {
	// While this process waited, another may have cleared the lab, and a third started a new one.
	held, err := c.file.Stat()
	if err != nil {
		return err
	}
	if current, _ := os.Stat(c.dir.path(claimFile)); !os.SameFile(held, current) {
		return nil
	}
	var d claimRecord
	if err := json.NewDecoder(c.file).Decode(&d); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("read %s: %w", c.file.Name(), err)
	}
	for _, name := range contents {
		if err := os.RemoveAll(c.dir.path(name)); err != nil {
			return err
		}
	}
	for dir := string(c.dir); d.Made > 0 && unix.Rmdir(dir) == nil; dir = filepath.Dir(dir) {
		d.Made--
	}
	return nil
}

func (c *claim) close() { _ = c.file.Close() }
