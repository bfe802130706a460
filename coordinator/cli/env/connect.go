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

// destination is the flags that name a cluster, and what fills in those that are not given.
type destination struct {
	ContextName, Servers string
	files                pki.Files
}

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

// resolve takes flags first, then a context that is asked for by name, then the environment, and then the current context.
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
		return nil // what is missing is the certificate, and loading that says so
	}
	return err
}

// Connect returns the client of the cluster.
func (a *Env) Connect() (*client.Client, error) {
	if a.Client != nil {
		return a.Client, nil
	}
	err := a.resolve()
	if err == nil {
		a.Credentials, err = pki.Load(a.files)
	}
	if err == nil {
		a.Client, err = client.Dial(client.Config{Servers: client.SplitServers(a.Servers), Credentials: a.Credentials})
	}
	if err != nil {
		return nil, WrongCall(err)
	}
	return a.Client, nil
}

// Disconnect renews the user's certificate if that is due, unless the cluster has just failed them.
func (a *Env) Disconnect(ctx context.Context, served bool) {
	if a.Client == nil {
		return
	}
	if served && a.Credentials.Identity.Role.IsUser() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if _, err := a.Client.Renew(ctx, a.Credentials); err != nil && time.Now().After(pki.RenewalTime(a.Credentials.Certificate())) {
			a.Notef("warning: your certificate ends at %s, and cannot be renewed: %s",
				a.Credentials.Certificate().NotAfter.Format(time.RFC3339), a.ExplainError(err))
		}
	}
	_ = a.Client.Close() // every call has had its answer
}
