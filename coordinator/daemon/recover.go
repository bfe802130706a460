package daemon

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/spelling"
)

func prepareRecover(flags *flag.FlagSet) service.Work {
	sure := flags.Bool("others-are-gone", false, "confirm that the other coordinators will never start again with their data")
	return func(_ context.Context, call service.Call) error {
		if !*sure {
			return errors.New("nothing was changed. If the other coordinators can be started, do that. " +
				"If not, make sure that they never will be with their data, and give --others-are-gone")
		}
		config, err := LoadConfig(string(call.File))
		if err != nil {
			return err
		}
		others, err := Recover(config)
		if call.Usual && os.Geteuid() == 0 {
			err = errors.Join(err, giveToService(config.DataDir))
		}
		if err == nil {
			fmt.Fprintf(call.Stdout, "%s is the only coordinator now, without %s. "+
				"It may lack the latest changes, so it begins as a restored cluster: start it, and run drover cluster snapshot confirm\n",
				config.Credentials.Identity.Name, cmp.Or(spelling.List(others, "and"), "any other"))
		}
		return err
	}
}

// Recover turns a stopped coordinator into a restored cluster of one, and returns the members that it leaves behind.
func Recover(config *Config) (others []string, err error) {
	return replica.Recover(config.replica(nil), func(s *state.State) (*state.State, error) {
		file := backup.File{State: s, Time: s.Term().GetStartTime().AsTime()}
		for event := range s.Events(0) {
			file.Time = event.GetTime().AsTime()
		}
		return restore.Restore(file, s, "", time.Now(), leader.Seed())
	})
}
