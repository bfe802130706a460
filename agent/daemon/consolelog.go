package daemon

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// tailSize is how much of a log is read.
const tailSize = 256 << 10

// consoleLog has the UUID in its name, so that a VM never shows what a deleted one of its name wrote.
func (a *agent) consoleLog(name, uid string) string {
	return filepath.Join(a.config.ConsoleDir, filepath.Base(name+"-serial-"+uid+".log"))
}

// removeOldConsoleLogs removes those of earlier VMs of the same name.
func (a *agent) removeOldConsoleLogs(vm *nodev1.Assignment) {
	if vm.GetAdoption() != nil {
		return // its name could be any pattern
	}
	paths, _ := filepath.Glob(a.consoleLog(vm.GetName(), "*")) // a VM's name is no bad pattern
	for _, path := range paths {
		uid := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), vm.GetName()+"-serial-"), ".log")
		if uuid.Validate(uid) == nil && uid != vm.GetUid() {
			_ = os.Remove(path) // it costs only space
		}
	}
}

func (s *agentServer) Tail(ctx context.Context, request *nodev1.TailRequest) (*nodev1.TailResponse, error) {
	path := s.consoleLog(request.GetName(), request.GetUid())
	if live, err := s.hypervisor.XML(ctx, request.GetUid()); err == nil && s.own(request.GetUid()) == nil {
		if path = domain.ConsoleLog(live); path == "" {
			return nil, refusal(errors.New("its adopted domain does not record its console"))
		}
	} else if _, err := os.Stat(path); err != nil {
		// The first release names a log after the VM alone.
		older := filepath.Join(s.config.ConsoleDir, filepath.Base(request.GetName())+"-serial.log")
		if info, err := os.Stat(older); err == nil && info.ModTime().After(request.GetCreationTime().AsTime()) {
			path = older
		}
	}
	output, err := readTail(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return &nodev1.TailResponse{Output: output}, refusal(err)
}

func readTail(path string) ([]byte, error) {
	log, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // it was only read
	size, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(log, max(size-tailSize, 0), tailSize))
}
