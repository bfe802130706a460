package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/drover-kvm/drover/integration/lab/guest"
)

const neighbourLimit = 10 * time.Second

// askNeighbour returns the boot ID of another guest.
func askNeighbour(r *http.Request) ([]byte, error) {
	text := r.URL.Query().Get("address")
	address, err := netip.ParseAddr(text)
	if err != nil {
		return nil, badRequest(fmt.Sprintf("address must be the IP address of another guest, not %q", text))
	}
	ctx, cancel := context.WithTimeout(r.Context(), neighbourLimit)
	defer cancel()
	id, err := guest.NewClient(address, new(net.Dialer).DialContext).BootID(ctx)
	return []byte(id + "\n"), err
}
