//go:build hooks

package hook

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

// Reach waits at a point for as long as $DROVER_HOOKS has a file of that name, and says so in that file.
func Reach(ctx context.Context, point string) {
	dir := os.Getenv("DROVER_HOOKS")
	for dir != "" && ctx.Err() == nil {
		file, err := os.OpenFile(filepath.Join(dir, point), os.O_WRONLY, 0)
		if err != nil {
			return
		}
		_, _ = file.WriteString("reached") // the test waits for it, and fails without
		_ = file.Close()
		time.Sleep(20 * time.Millisecond)
	}
}
