// Package interop has the commands that fit Drover to other tools: convert for KubeVirt's manifests, and inventory for Ansible.
package interop

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// Commands returns the commands of this package.
func Commands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{a.convertCommand(), a.inventoryCommand()}
}
