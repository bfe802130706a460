package vm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// screen sends a guest's output on a stream. libvirt may still write after the call has returned, when gRPC forbids sending.
type screen struct {
	sending wait.SlowLock
	stream  nodev1.AgentService_AttachServer
}

func (s *screen) Write(output []byte) (int, error) {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.stream == nil {
		return 0, io.ErrClosedPipe
	}
	return len(output), s.stream.Send(&nodev1.AttachResponse{Output: output})
}

func (s *screen) close() {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.stream = nil
}

// Attach joins a stream to a guest's serial console until either ends. first is the message that opened the stream.
func (ws *Workers) Attach(first *nodev1.AttachRequest, stream nodev1.AgentService_AttachServer) error {
	out := &screen{sending: wait.NewSlowLock(), stream: stream}
	defer out.close()
	var opened sync.Once
	keyboard := storage.JoinParts(func() (input []byte, err error) {
		// libvirt reads the keyboard only once the console is open. An empty message tells the caller so.
		opened.Do(func() {
			_, err = out.Write(nil)
			input = first.GetRequest().GetInput()
		})
		if err != nil || input != nil {
			return input, err
		}
		message, err := stream.Recv()
		if err != nil {
			<-stream.Context().Done() // the output goes on after the input has ended
		}
		return message.GetRequest().GetInput(), err
	})
	return ws.hypervisor.Console(stream.Context(), first.GetRequest().GetVm(), first.GetRequest().GetForce(), keyboard, out)
}

// Tail returns the end of what a guest has written to its serial console on this host.
func (ws *Workers) Tail(ctx context.Context, request *nodev1.TailRequest) (*nodev1.TailResponse, error) {
	var path string
	if live, err := ws.hypervisor.XML(ctx, request.GetUid()); err == nil && ws.Has(request.GetUid()) {
		path = domain.ConsoleLog(live)
	} else {
		path = ws.host.Logs().LastConsole(request.GetName(), request.GetUid(), request.GetCreationTime().AsTime())
	}
	if path == "" {
		return nil, errors.New("its adopted domain does not record its console")
	}
	output, offset, err := host.ReadTail(path)
	if errors.Is(err, fs.ErrNotExist) {
		return new(nodev1.TailResponse), nil
	}
	return &nodev1.TailResponse{Output: output, Offset: uint64(offset)}, err
}
