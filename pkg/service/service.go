// Package service is what drover-coordinator and drover-agent have in common as programs: their
// flags, configuration files, logs, metrics, gRPC servers and dealings with systemd.
package service

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// Program is a daemon whose configuration, once checked, is a C.
type Program[C any] struct {
	Name, Summary string
	DefaultConfig string
	Load          func(path string) (C, error)
	// Run works until ctx ends.
	Run func(ctx context.Context, config C) error
	// Commands are what the program does in place of Run if its first argument names one.
	Commands []Command
}

// Command is a task that ends.
type Command struct {
	// Operands is how its arguments are written, if it takes any.
	Name, Operands, Summary, Example string
	// Prepare declares the command's own flags.
	Prepare func(*flag.FlagSet) Work
}

// Work is a command, once its flags have been read.
type Work func(context.Context, Call) error

// Call is how a command was called.
type Call struct {
	Program string
	// File need not exist. Usual is set if it is the one that the program reads by default.
	File   File
	Usual  bool
	Args   []string
	Stdin  io.Reader
	Stdout io.Writer
}

func (p Program[C]) newFlags() (flags *flag.FlagSet, config *string) {
	flags = flag.NewFlagSet(p.Name, flag.ContinueOnError)
	return flags, flags.String("config", p.DefaultConfig, "the configuration `file`")
}

// Main runs the program until it is interrupted, and returns its exit status.
func (p Program[C]) Main(args []string, stdout, stderr io.Writer) int {
	flags, path := p.newFlags()
	flags.SetOutput(stderr)
	command := Command{Prepare: p.prepareDaemon}
	if i := slices.IndexFunc(p.Commands, func(c Command) bool { return len(args) > 0 && c.Name == args[0] }); i >= 0 {
		command, args = p.Commands[i], args[1:]
	}
	work := command.Prepare(flags)
	flags.Usage = func() {} // --help is a result, and a wrong flag has been named
	call := Call{Program: p.Name, Stdin: os.Stdin, Stdout: stdout}
	err := flags.Parse(args)
	for ; err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		call.Args = append(call.Args, flags.Arg(0))
	}
	if errors.Is(err, flag.ErrHelp) {
		flags.SetOutput(stdout)
		p.usage(flags, command)
		return 0
	} else if err != nil {
		fmt.Fprintf(stderr, "Run '%s --help' for more.\n", strings.TrimSpace(p.Name+" "+command.Name))
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if call.File, call.Usual = File(*path), *path == p.DefaultConfig; len(call.Args) > 0 && command.Operands == "" {
		err = Wrongf("unexpected argument %q; see %s --help", call.Args[0], p.Name)
	} else if err = work(ctx, call); err == nil {
		return 0
	}
	if fmt.Fprintf(stderr, "%s: %v\n", p.Name, err); errors.As(err, new(WrongCall)) {
		return 2
	}
	return 1
}

func (p Program[C]) prepareDaemon(flags *flag.FlagSet) Work {
	check := flags.Bool("check-config", false, "check the configuration and the certificates, and exit")
	showVersion := flags.Bool("version", false, "print the version, and exit")
	return func(ctx context.Context, call Call) error {
		if *showVersion {
			fmt.Fprintln(call.Stdout, p.Name, version.String())
			return nil
		}
		config, err := p.Load(string(call.File))
		if err != nil {
			return WrongCall{err}
		}
		if *check {
			fmt.Fprintln(call.Stdout, filepath.Base(string(call.File)), "is valid")
			return nil
		}
		return p.Run(ctx, config)
	}
}

// window is how much a peer may send ahead. It fills 10 Gbit/s at a round trip of 3 ms.
const window = 4 << 20

// NewServer returns a gRPC server that has the TLS of pki.Credentials.Server.
func NewServer(config *tls.Config, options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		grpc.Creds(credentials.NewTLS(config)),
		// TLS has a buffer of its own, and to size the windows gRPC would answer every heartbeat with a ping.
		grpc.ReadBufferSize(0), grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window),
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

// NewLogger returns a logger that writes to standard error.
func NewLogger(name string, level configv1.LogLevel, format configv1.LogFormat) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: hclog.LevelFromString(spelling.Of(level)), JSONFormat: format == configv1.LogFormat_LOG_FORMAT_JSON})
}
