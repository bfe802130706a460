package hosts

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// propertyFlags adds OpenStack's flags for the properties of an aggregate or a flavor. The function that it returns applies them,
// along with any KEY=VALUE or KEY- arguments.
func propertyFlags(command *cobra.Command) func(properties *map[string]string, changes []string) error {
	given := command.Flags().StringArray("property", nil, "a property, as `KEY=VALUE`")
	replace := command.Flags().Bool("no-property", false, "remove every property but those that are given now")
	return func(properties *map[string]string, changes []string) error {
		if *properties == nil || *replace {
			*properties = map[string]string{}
		}
		for _, change := range slices.Concat(*given, changes) {
			switch key, value, remove, err := env.ParseChange(change); {
			case err != nil:
				return err
			case remove:
				delete(*properties, key)
			default:
				(*properties)[key] = value
			}
		}
		return nil
	}
}

// unsetFlag adds the --property of an unset command. The function that it returns removes those properties.
func unsetFlag(command *cobra.Command) func(properties map[string]string) error {
	keys := command.Flags().StringArray("property", nil, "the `KEY` of a property")
	cobra.CheckErr(command.MarkFlagRequired("property"))
	return func(properties map[string]string) error {
		for _, key := range *keys {
			if _, ok := properties[key]; !ok {
				return fmt.Errorf("it has no property %q%s", key, spelling.Suggest(key, slices.Collect(maps.Keys(properties))))
			}
		}
		maps.DeleteFunc(properties, func(key, _ string) bool { return slices.Contains(*keys, key) })
		return nil
	}
}
