package daemon

import (
	"io"
	"sync"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// screen sends what a guest writes, until the call is over.
type screen struct {
	mu     sync.Mutex
	stream nodev1.AgentService_AttachServer
}

func (s *screen) Write(output []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return 0, io.ErrClosedPipe
	}
	return len(output), s.stream.Send(&nodev1.AttachResponse{Output: output})
}

func (s *screen) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = nil
}

func (s *agentServer) Attach(stream nodev1.AgentService_AttachServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	uid, out := first.GetRequest().GetVm(), &screen{stream: stream}
	if err := s.own(uid); err != nil {
		return err
	}
	defer out.close()
	// libvirt first reads the keyboard once the console is open.
	var opened sync.Once
	typed := first.GetRequest().GetInput()
	keyboard := &parts{next: func() (input []byte, err error) {
		if opened.Do(func() { _, err = out.Write(nil); input = typed }); err != nil || input != nil {
			return input, err
		}
		message, err := stream.Recv()
		if err != nil {
			<-stream.Context().Done() // the end of the typing is not the end of the output
		}
		return message.GetRequest().GetInput(), err
	}}
	err = s.hypervisor.Console(stream.Context(), uid, first.GetRequest().GetForce(), keyboard, out)
	return refusal(err)
}
