package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"
)

const downLimit = 30 * time.Second

// Down kills the processes of the lab in dir and removes what it made. Where there is no lab, it does
// nothing. It takes no context, because it is most needed after one has been cancelled.
func Down(dir string) error {
	l, err := at(dir)
	if err != nil {
		return err
	}
	return l.Down()
}

// Down removes this lab, as the function Down does.
func (l *Lab) Down() error {
	c, err := openClaim(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(context.Background(), downLimit)
	defer cancel()
	if err := l.supervisor.Stop(ctx); err != nil {
		return fmt.Errorf("stop the lab in %s: %w", l.dir, err)
	}
	if err := c.await(ctx); err != nil {
		return fmt.Errorf("stop the lab in %s: %w; is drover-lab up still at work there?", l.dir, err)
	}
	return c.clear()
}
