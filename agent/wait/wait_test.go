package wait_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-kvm/drover/agent/wait"
)

func TestAwaitReturnsAtTheUpdateThatMakesItsConditionTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m wait.Monitor
		count, began := 0, time.Now()
		go func() {
			for range 3 {
				time.Sleep(time.Second)
				m.Update(func() { count++ })
			}
		}()
		if err := m.Await(t.Context(), func() bool { return count == 2 }); err != nil || time.Since(began) != 2*time.Second {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := m.Await(ctx, func() bool { return count == 4 }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a condition that never holds gives %v", err)
		}
	})
}

// With a sync.Mutex, the fake clock would stand still and this test would hang.
func TestTimePassesWhileASlowLockIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock, began := wait.NewSlowLock(), time.Now()
		lock.Lock()
		time.AfterFunc(time.Hour, lock.Unlock)
		lock.Lock()
		if waited := time.Since(began); waited != time.Hour {
			t.Errorf("the lock was free after %s", waited)
		}
	})
}
