package admin

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
)

func (a *app) snapshotCommands() []*cobra.Command {
	save := &cobra.Command{
		Use:     "save FILE",
		Short:   "Write a snapshot, which holds cloud-init data too, to a file that only you can read",
		Example: "  drover cluster snapshot save drover.snap",
		Args:    cobra.ExactArgs(1),
	}
	o := env.OutputFlag(save)
	save.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		return a.saveSnapshot(ctx, c, o, args)
	})
	return []*cobra.Command{save, a.inspectCommand(), a.restoreCommand(), a.confirmCommand()}
}

func (a *app) saveSnapshot(ctx context.Context, c *client.Client, o *env.Output, args []string) error {
	if args[0] == "-" && o.Structured() {
		return env.WrongCallf("the snapshot and -o both need standard output")
	}
	data, err := c.Save(ctx)
	if err != nil {
		return err
	}
	file, err := backup.Read(bytes.NewReader(data))
	if err != nil {
		return fmt.Errorf("the snapshot was not saved: %w", err)
	}
	if args[0] == "-" {
		return a.Write(data, nil)
	}
	if info, err := os.Stat(args[0]); err == nil && !info.Mode().IsRegular() {
		return env.WrongCallf("%s is not a regular file; name one, or - for standard output", args[0])
	}
	options := []renameio.Option{renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(args[0]))}
	if err := renameio.WriteFile(args[0], data, 0o600, options...); err != nil {
		return fmt.Errorf("the snapshot was not saved: %w", err)
	}
	a.Sayf(o, "saved revision %d to %s, with %s", file.State.Revision(), args[0], describeSize(file.State))
	return a.writeSummary(o, file)
}

func describeSize(s *state.State) string {
	return spelling.Count(s.HostCount(), "host") + " and " + spelling.Count(len(slices.Collect(s.VMs())), "VM")
}

func (a *app) readSnapshot(path string) (data []byte, file backup.File, err error) {
	if path == "-" {
		data, err = io.ReadAll(a.Stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, file, env.WrongCall(err)
	}
	file, err = backup.Read(bytes.NewReader(data))
	if err != nil {
		return nil, file, env.WrongCallf("%s: %w", path, err)
	}
	return data, file, nil
}

// snapshotSummary is what -o prints of a snapshot.
type snapshotSummary struct {
	Time     time.Time      `json:"time"`
	Revision uint64         `json:"revision,string"`
	Epoch    uint64         `json:"epoch,string"`
	Objects  map[string]int `json:"objects"`
}

// writeSummary writes nothing unless -o asks for it.
func (a *app) writeSummary(o *env.Output, file backup.File) error {
	if !o.Structured() {
		return nil
	}
	s := file.State
	summary := snapshotSummary{file.Time, s.Revision(), s.Term().GetEpoch(), map[string]int{}}
	for _, kind := range state.Kinds() {
		for range s.List(kind, "") {
			summary.Objects[spelling.Of(kind)]++
		}
	}
	return env.WriteResult(a.Env, o, summary)
}

func (a *app) inspectCommand() *cobra.Command {
	var objects bool
	command := &cobra.Command{
		Use:     "inspect FILE",
		Short:   "Check a snapshot and say what it holds, without a cluster",
		Example: "  drover cluster snapshot inspect drover.snap\n  drover cluster snapshot inspect drover.snap --objects > cluster.yaml",
		Args:    cobra.ExactArgs(1),
	}
	o := env.OutputFlag(command)
	command.Flags().BoolVar(&objects, "objects", false, "print its objects, as drover get would")
	command.RunE = a.Runs(func(_ context.Context, args []string) error {
		_, file, err := a.readSnapshot(args[0])
		if err != nil {
			return err
		}
		s := file.State
		sheet := new(env.Sheet)
		sheet.Line("Taken", file.Time.Format(time.RFC3339))
		sheet.Line("Revision", fmt.Sprint(s.Revision()))
		var all []object.Typed
		for _, kind := range state.Kinds() {
			if those := slices.Collect(s.List(kind, "")); len(those) > 0 {
				all = append(all, those...)
				sheet.Line(spelling.Of(kind), fmt.Sprint(len(those)))
			}
		}
		switch {
		case objects:
			o.Format = cmp.Or(o.Format, env.FormatYAML)
			return a.WriteList(o, all)
		case o.Structured():
			return a.writeSummary(o, file)
		}
		return sheet.Write(a.Stdout)
	})
	return command
}
