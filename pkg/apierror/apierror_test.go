package apierror_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/drover-kvm/drover/pkg/apierror"
)

// The error is gRPC's own, so a change of its wording shows here.
func TestTheMessageOfAFailedConnectionIsItsCause(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(local.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
	want := "asking: dial unix " + socket + ": connect: no such file or directory"
	if got := apierror.Message(fmt.Errorf("asking: %w", err)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
