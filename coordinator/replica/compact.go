package replica

import (
	"context"
	"time"
)

const (
	compactInterval = time.Second
	leastBacklog    = 16 << 20
)

// compact takes a snapshot once the log since the last is as large as that was. Raft only counts
// entries, and a busy cluster's are a thousand times the size of a quiet one's. So a restart reads at
// most twice the state, and snapshots at most double what is written.
func (r *Replica) compact(ctx context.Context) {
	for ticks := time.Tick(compactInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if backlog := r.fsm.backlogBytes.Load(); backlog < leastBacklog || backlog < r.store.lastSnapshot().Size {
			continue
		}
		// A member that is further behind than half of the backlog is as well off with the snapshot.
		usual := r.raft.ReloadableConfig()
		short := usual
		short.TrailingLogs = min(usual.TrailingLogs, uint64(r.fsm.backlogEntries.Load()/2))
		if r.raft.ReloadConfig(short) == nil {
			// Raft logs why it could not, and a store that fails stops the member.
			_, _ = r.raft.Snapshot().Error(), r.raft.ReloadConfig(usual)
		}
	}
}
