package vm

import "context"

// Hold keeps a VM's worker, present or future, from acting until release is called. It is for a rehearsal on a host that the guest
// is not on. Unlike a hand-over, it does not keep a real domain of the VM from being reported as a stray.
func (ws *Workers) Hold(uid string) (release func()) {
	ws.mu.Update(func() { ws.held[uid]++ })
	return func() {
		ws.mu.Update(func() {
			ws.held[uid]--
			if ws.held[uid] == 0 {
				delete(ws.held, uid)
			}
			if w := ws.workers[uid]; w != nil {
				w.poke()
			}
		})
	}
}

// AwaitUnheld waits until no Hold is left on a VM.
func (ws *Workers) AwaitUnheld(ctx context.Context, uid string) error {
	return ws.mu.Await(ctx, func() bool { return ws.held[uid] == 0 })
}
