package daemon

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"time"

	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/validate"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// account is the user that the packaged systemd unit runs as.
	account = "drover"
	// documentationAddress is an address reserved for documentation. The route to it is the default route.
	documentationAddress = "192.0.2.1"

	authorityKey = "coordinator/ca.key"
	adminConfig  = "admin.yaml"
)

// Program is drover-coordinator.
func Program() service.Program[*Config] {
	return service.Program[*Config]{
		Name:          "drover-coordinator",
		Summary:       "be one member of a Drover cluster's control plane",
		DefaultConfig: "/etc/drover/coordinator.yaml",
		Load:          LoadConfig,
		Run:           Run,
		Commands:      commands(),
	}
}

func commands() []service.Command {
	return []service.Command{
		{
			Name: "init", Example: "init --advertise 192.0.2.11",
			Summary: "make a new cluster of this one coordinator, with its authority and an admin", Prepare: prepareInit,
		},
		{
			Name: "join", Example: "join 192.0.2.11 --token drover1.…", Operands: "SERVER --token TOKEN",
			Summary: "make this machine another coordinator of a cluster", Prepare: prepareJoin,
		},
		{Name: "admin", Summary: "give root a new admin's certificate, which takes only the authority's key", Prepare: prepareAdmin},
		{
			Name: "recover", Example: "recover --others-are-gone",
			Summary: "make this coordinator, which is stopped, the only member, after the loss of the quorum", Prepare: prepareRecover,
		},
	}
}

// setup has the coordinator's own flags, beside those that it shares with the agent.
type setup struct {
	*service.Setup
	raft string
}

func setupFlags(flags *flag.FlagSet) *setup {
	s := &setup{Setup: service.SetupFlags(flags)}
	flags.StringVar(&s.raft, "raft-port", replica.DefaultPort, "the `port` at which the other coordinators reach it")
	return s
}

func (s *setup) check(file service.File, towards string) error {
	if file.Exists() {
		return fmt.Errorf("%s exists, so this machine has been set up already; "+
			"to begin again, remove that, the directory coordinator beside it and the data directory", file)
	}
	if _, err := os.Stat(filepath.Join(cmp.Or(s.DataDir, defaultDataDir), "raft.db")); err == nil {
		return fmt.Errorf("%s holds the log of an earlier coordinator; move it away, or give --data-dir", cmp.Or(s.DataDir, defaultDataDir))
	}
	if violations := validate.Name("name", s.Name); len(violations) > 0 {
		return service.Wrongf("--%s", violations[0])
	}
	if err := s.FindAddress(towards); err != nil {
		return err
	}
	_, errAPI := file.Endpoint("--advertise", &configv1.Endpoint{Advertise: s.Advertise}, client.DefaultPort)
	_, errRaft := file.Address("--raft-port", ":"+s.raft, "")
	if err := errors.Join(errAPI, errRaft); err != nil {
		return service.Wrongf("%w", err)
	}
	return nil
}

// finish writes the configuration last, because that file marks the setup as complete.
func (s *setup) finish(call service.Call, tls *configv1.TLS, key []byte, joining bool) (*Config, error) {
	host, port, _ := net.SplitHostPort(client.WithPort(s.Advertise, client.DefaultPort))
	config := &configv1.Coordinator{
		Tls: tls, AuthorityKey: authorityKey, Join: joining,
		Api:  &configv1.Endpoint{Listen: ":" + port, Advertise: net.JoinHostPort(host, port)},
		Raft: &configv1.Endpoint{Listen: ":" + s.raft, Advertise: net.JoinHostPort(host, s.raft)},
	}
	if ip := net.ParseIP(host); ip.IsLoopback() {
		config.Api.Listen, config.Raft.Listen = config.GetApi().GetAdvertise(), config.GetRaft().GetAdvertise()
	}
	err := pki.WriteFile(call.File.Path(authorityKey), key, 0o600)
	if s.DataDir != "" && err == nil {
		config.DataDir, err = filepath.Abs(s.DataDir)
	}
	if call.Usual && err == nil {
		config.MetricsListen, err = "127.0.0.1:"+defaultMetricsPort, giveToService(call.File.Path("coordinator"))
	}
	if err == nil {
		err = call.File.Write("docs/configuration.md lists every field. A relative path is relative to this file.", config)
	}
	if err != nil {
		return nil, err
	}
	return LoadConfig(string(call.File))
}

// giveToService makes the service's account the owner of a directory tree. It does nothing if no package has created that account.
func giveToService(dir string) error {
	owner, err := user.Lookup(account)
	if errors.As(err, new(user.UnknownUserError)) {
		return nil
	} else if err != nil {
		return err
	}
	uid, errUID := strconv.Atoi(owner.Uid)
	gid, errGID := strconv.Atoi(owner.Gid)
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err := errors.Join(errUID, errGID, err); err != nil {
			return err
		}
		return os.Lchown(path, uid, gid)
	})
}

func prepareInit(flags *flag.FlagSet) service.Work {
	s := setupFlags(flags)
	return func(ctx context.Context, call service.Call) error {
		if err := s.check(call.File, documentationAddress); err != nil {
			return err
		}
		if service.File(call.File.Path(authorityKey)).Exists() {
			return fmt.Errorf("%s is the key of an earlier cluster; move it away first", call.File.Path(authorityKey))
		}
		authority, err := pki.NewAuthority()
		if err != nil {
			return err
		}
		tls, err := issue(authority, call.File, pki.Identity{Role: pki.Coordinator, Name: s.Name})
		if err != nil {
			return err
		}
		_, key := authority.Files()
		config, err := s.finish(call, tls, key, false)
		if err != nil {
			return err
		}
		fmt.Fprintf(call.Stdout, "Made a cluster of one coordinator, %s, at %s.\nKeep a copy of %s in a safe place.\n",
			s.Name, config.API.Advertise, call.File.Path("coordinator"))
		token, err := authority.Token(pki.Grant{Identity: pki.Identity{Role: pki.Host}, Issued: time.Now(), Expires: time.Now().Add(time.Hour)})
		err = cmp.Or(err, makeAdmin(call, config, "admin"))
		if err == nil {
			_, err = s.Start(ctx, call)
		}
		if err == nil {
			fmt.Fprintf(call.Stdout, "\nWithin the hour, run this as root on each host:\n\n  drover-agent join %s --token %s\n",
				config.API.Advertise, token)
		}
		return err
	}
}

func issue(authority *pki.Authority, file service.File, id pki.Identity) (*configv1.TLS, error) {
	tls, files, err := file.Identity(string(id.Role))
	if err != nil {
		return nil, err
	}
	identity, err := authority.Issue(id)
	if err != nil {
		return nil, err
	}
	return tls, identity.Write(files)
}

func makeAdmin(call service.Call, config *Config, name string) error {
	if config.Authority == nil {
		return call.File.Errorf("authorityKey", "it is not set, so this coordinator signs nothing")
	}
	tls, err := issue(config.Authority, call.File, pki.Identity{Role: pki.Admin, Name: name})
	if err != nil {
		return err
	}
	file := service.File(call.File.Path(adminConfig))
	contexts := []*configv1.Context{{Name: "default", Servers: []string{config.API.Advertise}, Tls: tls}}
	if err := file.Write("The drover command reads this file if the user has none of their own.",
		&configv1.Client{CurrentContext: "default", Contexts: contexts}); err != nil {
		return err
	}
	if call.Usual {
		fmt.Fprintf(call.Stdout, "On this machine, root can run drover as the user %s.\n", name)
	} else {
		fmt.Fprintf(call.Stdout, "To run drover as the user %s: export DROVER_CONFIG=%s\n", name, file)
	}
	return nil
}

func prepareAdmin(flags *flag.FlagSet) service.Work {
	name := flags.String("name", "admin", "the user's `name`; one that has just been revoked can be used again after a minute")
	return func(_ context.Context, call service.Call) error {
		config, err := LoadConfig(string(call.File))
		if err != nil {
			return err
		}
		return makeAdmin(call, config, *name)
	}
}

func prepareJoin(flags *flag.FlagSet) service.Work {
	s, readToken := setupFlags(flags), service.TokenFlag(flags)
	return func(ctx context.Context, call service.Call) error {
		token, err := readToken(call)
		if err != nil {
			return err
		}
		if err := cmp.Or(service.CheckToken(token, pki.Coordinator),
			s.check(call.File, cmp.Or(client.SplitServers(call.Args[0])...))); err != nil {
			return err
		}
		tls, files, err := call.File.Identity(string(pki.Coordinator))
		if err != nil {
			return err
		}
		joined, err := client.Join(ctx, client.Joining{Servers: call.Args[0], Token: token, Name: s.Name, Files: files})
		if err != nil {
			return err
		}
		config, err := s.finish(call, tls, []byte(joined.GetAuthorityKey()), true)
		if err != nil {
			return err
		}
		name := config.Credentials.Identity.Name
		fmt.Fprintf(call.Stdout, "Made the coordinator %s.\n", name)
		if started, err := s.Start(ctx, call); err != nil || !started {
			fmt.Fprintf(call.Stdout, "Then give it its vote with: drover member add %s %s\n", name, config.Raft.Advertise)
			return err
		}
		return addSelf(ctx, call, config, joined.GetServers())
	}
}

func addSelf(ctx context.Context, call service.Call, config *Config, servers []string) error {
	name := config.Credentials.Identity.Name
	c, err := client.Dial(client.Config{Servers: servers, Credentials: config.Credentials})
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }() // the call has had its answer
	added, err := c.Members.AddMember(ctx, &droverv1.AddMemberRequest{Name: name, RaftAddress: config.Raft.Advertise})
	if err != nil {
		return fmt.Errorf("%s; when that is mended, run drover member add %s %s", apierror.Message(err), name, config.Raft.Advertise)
	}
	fmt.Fprintf(call.Stdout, "%s is one of %d coordinators.\n", name, len(added.GetMembers()))
	return nil
}
