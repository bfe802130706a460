// Package service is what drover-coordinator and drover-agent have in common as programs: their
// flags, configuration files, logs and gRPC servers.
package service

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
)

// Program is a daemon whose configuration, once checked, is a C.
type Program[C any] struct {
	Name          string
	DefaultConfig string
	Load          func(path string) (C, error)
	// Run works until ctx ends.
	Run func(ctx context.Context, config C) error
	// Commands are what the program does in place of Run if its first argument names one.
	Commands []Command[C]
}

// Command is a task that needs a daemon's configuration, and ends.
type Command[C any] struct {
	Name, Summary string
	// Prepare declares the command's own flags, and returns its work.
	Prepare func(*flag.FlagSet) func(ctx context.Context, config C, stdout io.Writer) error
}

// Main runs the program until it is interrupted, and returns its exit status.
func (p Program[C]) Main(args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet(p.Name, flag.ContinueOnError)
	flags.SetOutput(stderr)
	path := flags.String("config", p.DefaultConfig, "the configuration `file`")
	check := flags.Bool("check-config", false, "check the configuration and the certificates, and exit")
	showVersion := flags.Bool("version", false, "print the version, and exit")
	run := func(ctx context.Context, config C, _ io.Writer) error { return p.Run(ctx, config) }
	flags.Usage = func() {
		fmt.Fprintf(stderr, "Usage: %s [COMMAND] [FLAGS]\n", p.Name)
		for _, command := range p.Commands {
			fmt.Fprintf(stderr, "  %s\n    \t%s\n", command.Name, command.Summary)
		}
		flags.PrintDefaults()
	}
	if i := slices.IndexFunc(p.Commands, func(c Command[C]) bool { return len(args) > 0 && c.Name == args[0] }); i >= 0 {
		run, args = p.Commands[i].Prepare(flags), args[1:]
	}
	fail := func(status int, err error) int {
		fmt.Fprintf(stderr, "%s: %v\n", p.Name, err)
		return status
	}
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0:
		return fail(2, fmt.Errorf("unexpected argument %q; name a configuration file with --config", flags.Arg(0)))
	case *showVersion:
		fmt.Fprintln(stdout, p.Name, version.String())
		return 0
	}
	config, err := p.Load(*path)
	if err != nil {
		return fail(2, err)
	}
	if *check {
		fmt.Fprintln(stdout, filepath.Base(*path), "is valid")
		return 0
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := run(ctx, config, stdout); err != nil {
		return fail(1, err)
	}
	return 0
}

// NewServer returns a gRPC server that admits the given roles over mutual TLS.
func NewServer(creds *pki.Credentials, admit []pki.Role, options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		grpc.Creds(credentials.NewTLS(creds.Server(admit...))),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)...)
}

// Guard has a server ask authorize about every call, before any interceptor that is given after it.
func Guard(authorize func(ctx context.Context, method string) error) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if err := authorize(ctx, info.FullMethod); err != nil {
				return nil, err
			}
			return next(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if err := authorize(stream.Context(), info.FullMethod); err != nil {
				return err
			}
			return next(server, stream)
		}),
	}
}

// NewLogger returns a logger that writes to standard error. The level may be "".
func NewLogger(name, level string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: hclog.LevelFromString(level)})
}
