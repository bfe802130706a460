package cli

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

// destination is the flags that name a cluster, and what fills in those that are not given.
type destination struct {
	context, servers string
	files            pki.Files
}

func (d *destination) declare(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&d.context, "context", "", "the `name` of the context to use (default $DROVER_CONTEXT, else the current one)")
	flags.StringVar(&d.servers, "servers", "", "coordinators, as HOST[:PORT],... (default $DROVER_SERVERS)")
	flags.StringVar(&d.files.CA, "ca", "", "the cluster's CA certificate (default $DROVER_CA)")
	flags.StringVar(&d.files.Cert, "cert", "", "your certificate (default $DROVER_CERT)")
	flags.StringVar(&d.files.Key, "key", "", "your key (default $DROVER_KEY)")
}

func (d *destination) fill(servers string, files pki.Files) {
	d.servers = cmp.Or(d.servers, servers)
	d.files = pki.Files{CA: cmp.Or(d.files.CA, files.CA), Cert: cmp.Or(d.files.Cert, files.Cert), Key: cmp.Or(d.files.Key, files.Key)}
}

// resolve takes flags first, then a context that is asked for by name, then the environment, and then the current context.
func (d *destination) resolve() error {
	if d.context = cmp.Or(d.context, os.Getenv("DROVER_CONTEXT")); d.context == "" {
		d.fill(os.Getenv("DROVER_SERVERS"), pki.Files{CA: os.Getenv("DROVER_CA"), Cert: os.Getenv("DROVER_CERT"), Key: os.Getenv("DROVER_KEY")})
		if d.servers != "" && d.files != (pki.Files{}) {
			return nil
		}
	}
	all, err := contextsInUse()
	if err != nil {
		return err
	}
	one, err := all.named(d.context)
	if err == nil {
		d.context = one.GetName()
		d.fill(strings.Join(one.GetServers(), ","), all.file.Files(one.GetTls()))
	} else if d.context == "" && d.servers != "" {
		return nil // what is missing is the certificate, and loading that says so
	}
	return err
}

// connect returns the client of the cluster.
func (a *app) connect() (*client.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	err := a.resolve()
	if err == nil {
		a.credentials, err = pki.Load(a.files)
	}
	if err == nil {
		a.client, err = client.Dial(client.Config{Servers: client.SplitServers(a.servers), Credentials: a.credentials})
	}
	if err != nil {
		return nil, wrongCall{err}
	}
	return a.client, nil
}

// disconnect renews the user's certificate if that is due, unless the cluster has just failed them.
func (a *app) disconnect(ctx context.Context, served bool) {
	if a.client == nil {
		return
	}
	if served && a.credentials.Identity.Role.IsUser() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if _, err := a.client.Renew(ctx, a.credentials); err != nil && time.Now().After(pki.RenewalTime(a.credentials.Certificate())) {
			a.notef("warning: your certificate ends at %s, and cannot be renewed: %s", a.credentials.Certificate().NotAfter.Format(time.RFC3339), a.explainError(err))
		}
	}
	_ = a.client.Close() // every call has had its answer
}
