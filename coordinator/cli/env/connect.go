package env

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
)

// destination says which cluster to connect to, and with which certificate.
type destination struct {
	ContextName, Servers string
	files                pki.Files
}

// Declare adds the flags that choose a cluster.
func (d *destination) Declare(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&d.ContextName, "context", "", "the `name` of the context to use (default $DROVER_CONTEXT, else the current one)")
	flags.StringVar(&d.Servers, "servers", "", "coordinators, as HOST[:PORT],... (default $DROVER_SERVERS)")
	flags.StringVar(&d.files.CA, "ca", "", "the cluster's CA certificate (default $DROVER_CA)")
	flags.StringVar(&d.files.Cert, "cert", "", "your certificate (default $DROVER_CERT)")
	flags.StringVar(&d.files.Key, "key", "", "your key (default $DROVER_KEY)")
}

func (d *destination) fill(servers string, files pki.Files) {
	d.Servers = cmp.Or(d.Servers, servers)
	d.files = pki.Files{CA: cmp.Or(d.files.CA, files.CA), Cert: cmp.Or(d.files.Cert, files.Cert), Key: cmp.Or(d.files.Key, files.Key)}
}

// resolve fills in what the flags leave out. It takes a context that is named explicitly, or else the environment and then the
// current context.
func (d *destination) resolve() error {
	d.ContextName = cmp.Or(d.ContextName, os.Getenv("DROVER_CONTEXT"))
	if d.ContextName == "" {
		d.fill(os.Getenv("DROVER_SERVERS"), pki.Files{CA: os.Getenv("DROVER_CA"), Cert: os.Getenv("DROVER_CERT"), Key: os.Getenv("DROVER_KEY")})
		if d.Servers != "" && d.files != (pki.Files{}) {
			return nil
		}
	}
	all, err := ContextsInUse()
	if err != nil {
		return err
	}
	one, err := all.Named(d.ContextName)
	if err == nil {
		d.ContextName = one.GetName()
		d.fill(strings.Join(one.GetServers(), ","), all.File.Files(one.GetTls()))
	} else if d.ContextName == "" && d.Servers != "" {
		return nil // only the certificate is missing, and loading it will give the better error
	}
	return err
}

// Connect returns the client of the cluster. It connects on the first call.
func (e *Env) Connect() (*client.Client, error) {
	if e.Client != nil {
		return e.Client, nil
	}
	err := e.resolve()
	if err == nil {
		e.Credentials, err = pki.Load(e.files)
	}
	if err == nil {
		e.Client, err = client.Dial(client.Config{Servers: client.SplitServers(e.Servers), Credentials: e.Credentials})
	}
	if err != nil {
		return nil, WrongCall(err)
	}
	return e.Client, nil
}

// Disconnect closes the connection. If the command succeeded, it first renews the user's certificate when that is due.
func (e *Env) Disconnect(ctx context.Context, succeeded bool) {
	if e.Client == nil {
		return
	}
	if succeeded && e.Credentials.Identity.Role.IsUser() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if _, err := e.Client.Renew(ctx, e.Credentials); err != nil && time.Now().After(pki.RenewalTime(e.Credentials.Certificate())) {
			e.Notef("warning: your certificate ends at %s, and cannot be renewed: %s",
				e.Credentials.Certificate().NotAfter.Format(time.RFC3339), e.ExplainError(err))
		}
	}
	_ = e.Client.Close() // every call has had its answer
}

// IsTenant reports whether the user is limited to some groups. If there is no connection it reports false, and the next call says why.
func (e *Env) IsTenant() bool {
	_, err := e.Connect()
	return err == nil && e.Credentials.Identity.Role == pki.Tenant
}
