package admin

import (
	"bytes"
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
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
)

func (a *app) snapshotCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:     "save FILE",
		Short:   "Write a snapshot, which holds cloud-init data too, to a file that only you can read",
		Example: "  drover cluster snapshot save drover.snap",
		Args:    cobra.ExactArgs(1),
		RunE:    a.RunsWith(a.saveSnapshot),
	}, a.inspectCommand(), a.restoreCommand(), a.confirmCommand()}
}

func (a *app) saveSnapshot(ctx context.Context, c *client.Client, args []string) error {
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
	a.Printf("saved revision %d to %s, with %s", file.State.Revision(), args[0], describeSize(file.State))
	return nil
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

// snapshotSummary is the output of inspect.
type snapshotSummary struct {
	Time     time.Time      `json:"time"`
	Revision uint64         `json:"revision,string"`
	Epoch    uint64         `json:"epoch,string"`
	Objects  map[string]int `json:"objects"`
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
		summary := snapshotSummary{file.Time, s.Revision(), s.Term().GetEpoch(), map[string]int{}}
		sheet := new(env.Sheet)
		sheet.Line("Taken", file.Time.Format(time.RFC3339))
		sheet.Line("Revision", fmt.Sprint(s.Revision()))
		var all []object.Typed
		for _, kind := range state.Kinds() {
			if those := slices.Collect(s.List(kind, "")); len(those) > 0 {
				all = append(all, those...)
				summary.Objects[spelling.Of(kind)] = len(those)
				sheet.Line(spelling.Of(kind), fmt.Sprint(len(those)))
			}
		}
		switch {
		case objects && o.Format == env.FormatJSON:
			return a.Write(manifest.ListJSON(all))
		case objects:
			return a.Write(manifest.ListYAML(all))
		case o.Structured():
			return env.WriteResult(a.Env, o, summary)
		}
		return sheet.Write(a.Stdout)
	})
	return command
}
