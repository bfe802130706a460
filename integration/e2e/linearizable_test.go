package e2e

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// access is a call about one object's label. No two write the same value, so a value stands for a version too.
type access struct {
	name string
	// write is "" for a read. A write that expects a value sends the resource_version that it was read with.
	write, expect string
}

type effect struct {
	read              string
	conflict, unknown bool
}

var register = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byName := map[string][]porcupine.Operation{}
		for _, op := range history {
			in, _ := op.Input.(access)
			byName[in.name] = append(byName[in.name], op)
		}
		for _, part := range byName {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return "" },
	Step: func(value, input, output any) (bool, any) {
		in, _ := input.(access)
		out, _ := output.(effect)
		switch {
		case in.write == "":
			return out.read == value, value
		case in.expect != "" && in.expect != value:
			return out.conflict || out.unknown, value
		default:
			return !out.conflict, in.write
		}
	},
}

type history struct {
	began time.Time
	mu    sync.Mutex
	ops   []porcupine.Operation
	// writes counts those that were acknowledged.
	writes int
}

func (h *history) add(id int, in access, out effect, called time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	op := porcupine.Operation{ClientId: id, Input: in, Output: out, Call: int64(called), Return: int64(time.Since(h.began))}
	if out.unknown {
		op.Return = math.MaxInt64
	} else if in.write != "" && !out.conflict {
		h.writes++
	}
	h.ops = append(h.ops, op)
}

func (h *history) acknowledged() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.writes
}

func (h *history) play(ctx context.Context, id int, c *client.Client) {
	random := rand.New(rand.NewPCG(uint64(id), 0))
	for n := 0; ctx.Err() == nil; n++ {
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		name := fmt.Sprint("key", random.IntN(4))
		calling, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		called := time.Since(h.began)
		stored, err := client.Get[*droverv1.Flavor](calling, c, name)
		if err == nil || apierror.Reason(err) == apierror.NotFound {
			h.add(id, access{name: name}, effect{read: stored.GetMetadata().GetLabels()["value"]}, called)
		}
		in, meta := access{name: name, write: fmt.Sprintf("%d-%d", id, n)}, &droverv1.ObjectMeta{Name: name}
		meta.Labels = map[string]string{"value": in.write}
		if random.IntN(2) == 0 {
			in.expect = stored.GetMetadata().GetLabels()["value"]
			meta.ResourceVersion = stored.GetMetadata().GetResourceVersion()
		}
		if err == nil || apierror.Reason(err) == apierror.NotFound {
			flavor := &droverv1.Flavor{Metadata: meta, Spec: &droverv1.FlavorSpec{Vcpus: 1, Memory: "1Gi"}}
			called = time.Since(h.began)
			_, err = c.Objects.Apply(calling, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(flavor)}})
			// A call that fails for the lack of a leader is promised to have changed nothing, so it is left out.
			if reason := apierror.Reason(err); reason != apierror.NoLeader {
				h.add(id, in, effect{conflict: reason == apierror.Conflict, unknown: err != nil && reason != apierror.Conflict}, called)
			}
		}
		cancel()
	}
}

func TestConcurrentCallsAreLinearizable(t *testing.T) {
	c := up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}}})
	creds, err := pki.Load(c.lab.Admin())
	c.check(err)
	h := &history{began: time.Now()}
	playing, stop := context.WithCancel(c.ctx())
	var players sync.WaitGroup
	defer players.Wait()
	defer stop()
	// Three clients keep to one coordinator each, so one is always with a leader that has been cut off.
	servers := c.lab.Servers()
	for id, servers := range [][]string{servers[:1], servers[1:2], servers[2:], servers, servers, servers} {
		player, err := client.Dial(client.Config{Servers: servers, Credentials: creds})
		c.check(err)
		c.Cleanup(func() { _ = player.Close() })
		players.Go(func() { h.play(playing, id, player) })
	}
	progress := func() {
		goal := h.acknowledged() + 50
		c.eventually("writes are acknowledged", func() bool { return h.acknowledged() >= goal })
	}
	for round := range 6 {
		progress()
		leader, err := c.lab.Leader(c.ctx())
		c.check(err)
		if round%2 == 0 {
			c.kill(lab.Coordinator(leader))
			progress()
			c.revive(lab.Leader())
		} else {
			c.check(c.lab.Cut(c.ctx(), leader))
			progress()
			c.check(c.lab.Heal(c.ctx()))
		}
	}
	progress()
	stop()
	players.Wait()

	ops := h.ops
	if result := porcupine.CheckOperationsTimeout(register, ops, patience); result != porcupine.Ok {
		t.Fatalf("the history of %d calls is %s", len(ops), result)
	}
	t.Logf("%d calls, of which %d were acknowledged writes", len(ops), h.writes)

	// The check can fail: one stale read is enough.
	first := ops[slices.IndexFunc(ops, func(op porcupine.Operation) bool { out, _ := op.Output.(effect); return out.read != "" })]
	first.Call, first.Return = int64(time.Since(h.began)), int64(time.Since(h.began))+1
	if porcupine.CheckOperationsTimeout(register, append(ops, first), patience) != porcupine.Illegal {
		t.Error("a stale read goes unnoticed")
	}
}
