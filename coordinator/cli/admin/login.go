package admin

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

func (a *app) loginCommand() *cobra.Command {
	var token string
	var o *env.Output
	command := &cobra.Command{
		Use:   "login SERVER --token TOKEN",
		Short: "Have a key of your own certified, and store the cluster as the current context",
		Long: "Login takes the token that an admin got from drover user add. The key never leaves this machine.\n" +
			"The certificate is renewed whenever you use it in the last third of its life.",
		Example: "  drover login 192.0.2.11 --token drover1.… --context production",
		Args:    cobra.ExactArgs(1),
		RunE:    a.Runs(func(ctx context.Context, args []string) error { return a.login(ctx, o, args[0], token) }),
	}
	o = env.OutputFlag(command)
	command.Flags().StringVar(&token, "token", "", "the `token`, or - to read it from standard input")
	cobra.CheckErr(command.MarkFlagRequired("token"))
	return command
}

func (a *app) login(ctx context.Context, o *env.Output, servers, token string) error {
	if token == "-" {
		_, data, err := a.ReadFile("-")
		if err != nil {
			return err
		}
		token = string(data)
	}
	grant, _, err := pki.ReadToken(token)
	if err != nil {
		return env.WrongCall(err)
	}
	name := cmp.Or(a.ContextName, "default")
	if !grant.Role.IsUser() {
		return env.WrongCallf("the token is for a %s, and not a user; have an admin run drover user add", grant.Role)
	} else if !object.IsPlainName(name) {
		return env.WrongCallf("--context: %q is not a name of letters, digits and dashes", name)
	}
	all, err := env.ReadContexts(env.OwnContexts())
	if err != nil {
		return err
	}
	if all.Index(name) >= 0 && a.ContextName == "" {
		return env.WrongCallf("%s has a context %q already; give --context with another name, or with that one to replace it", all.File, name)
	}
	// Each login gets its own directory. One that fails then destroys no existing certificate, and can be repeated with the same
	// key.
	dir := filepath.Join("keys", name+"-"+grant.Issued.UTC().Format("20060102-150405.000000"))
	if err := os.MkdirAll(all.File.Path(dir), 0o700); err != nil {
		return err
	}
	tls := &configv1.TLS{Ca: dir + "/ca.pem", Cert: dir + "/cert.pem", Key: dir + "/key.pem"}
	joined, err := client.Join(ctx, client.Joining{Servers: servers, Token: token, Files: all.File.Files(tls)})
	if err != nil {
		return err
	}
	all.CurrentContext = name
	if all.Index(name) < 0 {
		all.Contexts = append(all.Contexts, &configv1.Context{Name: name})
	}
	all.Contexts[all.Index(name)] = &configv1.Context{Name: name, Servers: joined.GetServers(), Tls: tls}
	if err := all.Save(); err != nil {
		return err
	}
	return a.Reportf(o, all.Contexts[all.Index(name)],
		"You are the %s in the context %s, which is stored in %s.", grant.Identity, name, all.File)
}
