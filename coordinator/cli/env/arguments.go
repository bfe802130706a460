package env

import (
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/spelling"
)

// ParseChange reads KEY=VALUE, or KEY- for the removal of a key.
func ParseChange(change string) (key, value string, remove bool, err error) {
	if key, value, ok := strings.Cut(change, "="); ok && key != "" {
		return key, value, false, nil
	}
	if key, ok := strings.CutSuffix(change, "-"); ok {
		return key, "", true, nil
	}
	return "", "", false, WrongCallf("%q is neither KEY=VALUE nor KEY-", change)
}

// ParseEnum stores the value of an enum that a word spells. The empty word gives the unspecified value.
func ParseEnum[E interface {
	~int32
	protoreflect.Enum
}](into *E, word string) error {
	n, err := spelling.Parse((*into).Descriptor(), word)
	*into = E(n)
	return err
}

// IfGiven returns value if the flag was given, and otherwise nil.
func IfGiven[T any](command *cobra.Command, flag string, value *T) *T {
	if !command.Flags().Changed(flag) {
		return nil
	}
	return value
}
