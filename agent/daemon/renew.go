package daemon

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// dialCluster returns a client of whichever coordinators are up.
func (a *agent) dialCluster() (*client.Client, error) {
	return client.Dial(client.Config{Servers: a.session.Coordinators(), Credentials: a.config.Credentials, Dialer: a.config.Dialer})
}

// renewOwnCertificate renews the agent's certificate if that is due, and returns when to call it again.
func (a *agent) renewOwnCertificate(ctx context.Context) (next time.Time, err error) {
	c, err := a.dialCluster()
	if err != nil {
		return next, err
	}
	defer func() { _ = c.Close() }() // the call has been answered by then
	return c.Renew(ctx, a.config.Credentials)
}

// signForQEMU has the cluster sign the request for QEMU's certificate.
func (a *agent) signForQEMU(ctx context.Context, request []byte) ([]byte, error) {
	c, err := a.dialCluster()
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }() // the call has been answered by then
	response, err := c.Access.Renew(ctx, &droverv1.RenewRequest{SigningRequest: request, Qemu: true})
	return []byte(response.GetCertificate()), err
}
