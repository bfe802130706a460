package replica

import (
	"context"
	"time"
)

const (
	compactInterval = time.Second
	leastBacklog    = 16 << 20
)

// compact takes a snapshot once the log has grown by as many bytes as the last snapshot has. Raft only counts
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
		// Keep half of the backlog. A member that is further behind catches up as quickly from the snapshot.
		usual := r.raft.ReloadableConfig()
		short := usual
		short.TrailingLogs = min(usual.TrailingLogs, uint64(r.fsm.backlogEntries.Load()/2))
		if r.raft.ReloadConfig(short) == nil {
			// Raft logs why it could not, and a store that fails stops the member.
			_, _ = r.raft.Snapshot().Error(), r.raft.ReloadConfig(usual)
		}
	}
}
