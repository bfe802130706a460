// Package service is what drover-coordinator and drover-agent have in common as programs: their
// flags, configuration files, logs, metrics, gRPC servers and dealings with systemd.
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
	"strings"
	"syscall"

	"github.com/drover-kvm/drover/pkg/version"
)

// Program describes a daemon. C is the type of its checked configuration.
type Program[C any] struct {
	Name, Summary string
	DefaultConfig string
	Load          func(path string) (C, error)
	// Run works until ctx ends.
	Run func(ctx context.Context, config C) error
	// Commands are the subcommands. If the first argument names one, it runs in place of Run.
	Commands []Command
}

// Command is a subcommand, such as join or check.
type Command struct {
	// Operands describes its arguments for the usage line, or is "" if it takes none.
	Name, Operands, Summary, Example string
	// Prepare declares the command's own flags.
	Prepare func(*flag.FlagSet) Work
}

// Work carries out a command, after its flags have been parsed.
type Work func(context.Context, Call) error

// Call has the arguments and streams that a command was called with.
type Call struct {
	Program string
	// File is the configuration file, which need not exist. Usual is set if that is the default path.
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
	flags.Usage = func() {} // --help succeeds, and the flag package has already reported a wrong flag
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
	call.File, call.Usual = File(*path), *path == p.DefaultConfig
	if len(call.Args) > 0 && command.Operands == "" {
		err = Wrongf("unexpected argument %q; see %s --help", call.Args[0], p.Name)
	} else {
		err = work(ctx, call)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "%s: %v\n", p.Name, err)
	if errors.As(err, new(WrongCall)) {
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

// WrongCall is an error in a command's arguments.
type WrongCall struct{ error }

// Wrongf returns a WrongCall with a formatted message.
func Wrongf(format string, args ...any) error { return WrongCall{fmt.Errorf(format, args...)} }
