package gauge_test

import (
	"context"
	"math"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/drover-kvm/drover/agent/gauge"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const mebibyte = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// guestMemory maps memory as QEMU does. MADV_DONTFORK keeps the kernel from merging it with its neighbours.
func guestMemory(t *testing.T, size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	must(t, unix.Madvise(memory, unix.MADV_DONTFORK))
	return memory
}

func fill(memory []byte, value byte) {
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = value
	}
}

func TestMemoryTellsUsedAndWrittenPagesFromTheRest(t *testing.T) {
	const size = 1000 * mebibyte
	memory := guestMemory(t, size)
	fill(memory[:40*mebibyte], 1)
	fill(memory[40*mebibyte:60*mebibyte], 0) // resident, and still not sent
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for value := 0; ctx.Err() == nil; value++ {
			fill(memory[:10*mebibyte], byte(value%250+1))
			time.Sleep(5 * time.Millisecond)
		}
	})

	reading, err := gauge.Memory(ctx, os.Getpid(), size, 3*time.Second)
	must(t, err)
	near := func(got uint64, want float64) bool { return math.Abs(float64(got)-want) < mebibyte }
	written := reading.GetWritten()
	if !near(reading.GetUsedBytes(), 40*mebibyte) || len(written) != 4 || !near(written[3].GetBytes(), 10*mebibyte) {
		t.Errorf("want 40 MiB used and 10 MiB written, got %v", reading)
	}

	resident, err := gauge.Resident(os.Getpid())
	must(t, err)
	if resident < 60*mebibyte || resident > size/2 {
		t.Errorf("%d MiB are resident, and the guest has touched 60", resident>>20)
	}
}

func TestMemoryRefusesAProcessWithoutSuchAGuest(t *testing.T) {
	_, err := gauge.Memory(t.Context(), os.Getpid(), math.MaxInt64/2, 0)
	if err == nil || !strings.Contains(err.Error(), "has no mappings that add up to") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheLinkThatGuestsUseIsMeasured(t *testing.T) {
	for _, otherLink := range []bool{false, true} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		server := grpc.NewServer()
		nodev1.RegisterLinkServiceServer(server, gauge.Absorber{OtherLink: otherLink})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)

		rate, err := gauge.Link(t.Context(), nodev1.NewLinkServiceClient(conn))
		must(t, err)
		if otherLink != (rate == 0) {
			t.Errorf("the rate is %d, where another link for guests is %t", rate, otherLink)
		}
		must(t, conn.Close())
	}
}
