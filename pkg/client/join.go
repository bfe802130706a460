package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Joining describes a request to join a cluster with a token.
type Joining struct {
	// Servers are coordinators, as HOST[:PORT],...
	Servers, Token string
	// Name is the name to join under, unless the token fixes one.
	Name string
	// Files is where the credentials are written. An existing key is reused.
	Files pki.Files
}

// Join gets a certificate for a key that never leaves this machine. It sends the token only to the cluster that made it.
func Join(ctx context.Context, j Joining) (*droverv1.JoinResponse, error) {
	_, pinned, err := pki.ReadToken(j.Token)
	if err != nil {
		return nil, err
	}
	key, err := pki.KeyAt(j.Files.Key)
	if err != nil {
		return nil, err
	}
	signing, err := pki.SigningRequest(key)
	if err != nil {
		return nil, err
	}
	c, err := dial(Config{Servers: SplitServers(j.Servers), Patience: 15 * time.Second}, pinned)
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }() // the call has had its answer
	response, err := c.Access.Join(ctx, &droverv1.JoinRequest{Token: strings.TrimSpace(j.Token), Name: j.Name, SigningRequest: signing})
	if err != nil {
		return nil, fmt.Errorf("cannot join at %s: %s", j.Servers, apierror.Message(err))
	}
	identity := pki.PEM{CA: []byte(response.GetAuthority()), Cert: []byte(response.GetCertificate()), Key: key}
	if _, err := identity.Credentials(); err != nil {
		return nil, fmt.Errorf("%w; check this machine's clock", err)
	}
	// The address that has worked comes first, as the others may not be reachable from here.
	servers := SplitServers(j.Servers)
	for _, server := range response.GetServers() {
		if !slices.ContainsFunc(servers, func(given string) bool { return WithPort(given, DefaultPort) == server }) {
			servers = append(servers, server)
		}
	}
	response.Servers = servers
	return response, identity.Write(j.Files)
}

// SplitServers reads a list of addresses.
func SplitServers(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// Renew replaces a certificate, in memory and in its file, if two thirds of its life are over. It first reloads
// the file, in case someone else has replaced it. It returns when the next renewal is due.
func (c *Client) Renew(ctx context.Context, creds *pki.Credentials) (next time.Time, err error) {
	errReload := creds.Reload()
	if due := pki.RenewalTime(creds.Certificate()); time.Now().Before(due) {
		return due, errReload
	}
	signing, err := creds.SigningRequest()
	if err != nil {
		return next, err
	}
	response, err := c.Access.Renew(ctx, &droverv1.RenewRequest{SigningRequest: signing})
	if err == nil {
		err = creds.Replace([]byte(response.GetCertificate()))
	}
	return pki.RenewalTime(creds.Certificate()), err
}
