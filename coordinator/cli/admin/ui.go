package admin

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/web"
	"github.com/drover-kvm/drover/pkg/service"
)

func (a *app) uiCommand() *cobra.Command {
	var listen string
	var noOpen bool
	command := &cobra.Command{
		Use:   "ui",
		Short: "Serve a live dashboard to this machine's browser",
		Long: "The dashboard acts with your certificate and role. Whoever has its URL, and can reach this\n" +
			"machine's loopback, can too. It serves until it is interrupted.",
		Example: "  drover ui\n  drover ui --no-open --listen 127.0.0.1:7480   # then, elsewhere: ssh -L 7480:127.0.0.1:7480 HOST",
		Args:    cobra.NoArgs,
	}
	command.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "a loopback `address`; port 0 is any that is free")
	command.Flags().BoolVar(&noOpen, "no-open", false, "only print the URL, and open no browser")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		if _, _, err := net.SplitHostPort(listen); err != nil || !web.IsLoopback(listen) {
			return env.WrongCallf("--listen takes a loopback address and a port, such as 127.0.0.1:7480, " +
				"as the dashboard has no TLS; from another machine, use ssh -L")
		}
		c, err := a.Connect()
		if err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
		if err != nil {
			return err
		}
		dashboard := web.New(c, a.Credentials.Identity)
		a.Printf("%s", dashboard.URL(listener))
		if !noOpen {
			remove, err := openBrowser(dashboard.URL(listener))
			defer remove()
			if err != nil {
				a.Notef("Open that in a browser; none could be started: %v", err)
			}
		}
		go service.KeepRenewed(ctx, hclog.New(&hclog.LoggerOptions{Output: a.Stderr}), "user", func(ctx context.Context) (time.Time, error) {
			return c.Renew(ctx, a.Credentials)
		})
		return dashboard.Serve(ctx, listener)
	})
	return command
}

// openBrowser opens a URL by way of a private file. The URL has the token, and any user of the machine can read a command's
// arguments.
func openBrowser(url string) (remove func(), _ error) {
	file, err := os.CreateTemp("", "drover-ui-*.html")
	if err != nil {
		return func() {}, err
	}
	_, err = fmt.Fprintf(file, `<meta http-equiv="refresh" content="0; url=%s">`, html.EscapeString(url))
	opener := exec.Command("xdg-open", file.Name())
	if runtime.GOOS == "darwin" {
		opener = exec.Command("open", file.Name())
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = opener.Start()
		if err == nil {
			go func() { _ = opener.Wait() }() // it may last as long as the browser
		}
	}
	return func() { _ = os.Remove(file.Name()) }, err
}
