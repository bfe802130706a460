package inprocess

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const clockFormat = "15:04:05.000"

// clusterLog has the lines of every process, and between them what the test did and what happened to the guests.
type clusterLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *clusterLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *clusterLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *clusterLog) tell(format string, args ...any) {
	fmt.Fprintf(l, "%s ======= %s\n", time.Now().UTC().Format(clockFormat), fmt.Sprintf(format, args...))
}

// logger leaves out Raft, which logs every heartbeat that fails.
func (l *clusterLog) logger(process string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{
		Name: process, Output: l, Level: hclog.Debug, TimeFormat: clockFormat, TimeFn: func() time.Time { return time.Now().UTC() },
		SubloggerHook: func(sub hclog.Logger) hclog.Logger {
			if sub.Name() == process+".raft" {
				return hclog.NewNullLogger()
			}
			return sub
		},
	})
}
