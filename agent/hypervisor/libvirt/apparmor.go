package libvirt

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/pki"
)

// liftDenials takes from a domain's AppArmor rules those that forbid it to write to some files. Before 12.1, libvirt forbids that for
// every backing file, and the permission that it adds for a merge does not outrank it. This grants nothing by itself, and libvirt
// writes the rules afresh when the merge ends.
func liftDenials(rulesFile string, paths ...string) error {
	before, err := os.ReadFile(rulesFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // AppArmor does not confine it
	} else if err != nil {
		return err
	}
	rules := string(before)
	for _, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		rules = strings.ReplaceAll(rules, `  deny "`+path+`" w,`+"\n", "")
	}
	if rules == string(before) {
		return nil
	}
	return pki.WriteFile(rulesFile, []byte(rules), 0o644)
}

func rulesFileOf(uuid string) string { return hypervisor.ProfilePrefix + uuid + ".files" }
