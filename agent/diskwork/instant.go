package diskwork

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// machineState has the content of a VM's state files at one instant. It lacks any that the VM has yet to boot with.
type machineState map[object.StateFile][]byte

// atInstant calls the function that fixes the content of a VM's disks, with the guest's file systems frozen if it has an agent.
// It returns the state files as they were then. QEMU cannot hold those still, so they are read before and after.
func (w *Work) atInstant(instant func() error) (state machineState, err error) {
	between := func() {
		var before machineState
		before, err = w.readState()
		if err == nil {
			err = instant()
		}
		if err == nil {
			state, err = w.readState()
		}
		for _, file := range object.StateFiles() {
			if err == nil && !bytes.Equal(before[file], state[file]) {
				err = errAgain{errors.New("the guest was writing to its " + file.Noun())}
			}
		}
	}
	if w.live == nil || !domain.AgentListens(w.live.xml) {
		between()
		return state, cmp.Or(err, w.remember(func(r *storev1.WorkRecord) { r.Frozen = false }))
	}
	frozen, problem := w.config.Guests.WhileFrozen(w.alive, w.uid, func() {
		w.reach("guest-frozen")
		between()
		err = cmp.Or(err, w.resume()) // a paused guest could not be thawed
	})
	if problem != "" && err == nil {
		w.note("its file systems were not frozen, so they are as after a power cut: %s", problem)
	}
	return state, cmp.Or(err, w.remember(func(r *storev1.WorkRecord) { r.Frozen = frozen }))
}

// readState takes a running guest's TPM from the host, as the pool's copy follows it by a moment.
func (w *Work) readState() (machineState, error) {
	state := machineState{}
	for _, file := range object.StateFiles() {
		volume := file.Of(w.vm.GetSpec())
		if volume == nil {
			continue
		}
		read := func() ([]byte, error) { return w.store.ReadSmall(volume) }
		if file == object.TPMState && w.live != nil {
			read = func() ([]byte, error) { return w.config.Host.TPMs().Pack(w.uid) }
		}
		switch content, err := read(); {
		case err == nil:
			state[file] = content
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return state, nil
}

// errAgain marks a failure that another attempt is unlikely to meet.
type errAgain struct{ error }

// hasStateFile reports whether a state file is in a snapshot or, given "", in the volume itself.
func (w *Work) hasStateFile(volume *droverv1.Disk, snapshot string) bool {
	if snapshot == "" {
		_, err := w.store.Stat(volume)
		return !errors.Is(err, fs.ErrNotExist)
	}
	layers, err := w.store.Layers(volume)
	return err != nil || layers != nil && layers.Snapshot(snapshot) != ""
}
