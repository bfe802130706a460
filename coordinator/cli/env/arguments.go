package env

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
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

// SplitChanges separates the operands that name objects from the changes to them. A change has a '=', a ':' or a final '-', which
// no name has.
func SplitChanges(args []string) (objects, changes []string) {
	for _, arg := range args {
		if strings.ContainsAny(arg, "=:") || strings.HasSuffix(arg, "-") {
			changes = append(changes, arg)
		} else {
			objects = append(objects, arg)
		}
	}
	return objects, changes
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

// ParseFields sets the fields of a message, which are text or numbers, from a flag's KEY=VALUE pairs. The keys are as in a manifest.
func ParseFields(into proto.Message, pairs map[string]string) error {
	message := into.ProtoReflect()
	fields := map[string]protoreflect.FieldDescriptor{}
	var names []string
	for i := range message.Descriptor().Fields().Len() {
		field := message.Descriptor().Fields().Get(i)
		fields[strings.ToLower(field.JSONName())], names = field, append(names, field.JSONName())
	}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		field := fields[strings.ToLower(key)]
		switch n, err := strconv.ParseUint(pairs[key], 10, 32); {
		case field == nil:
			return fmt.Errorf("%q is not one of %s", key, spelling.List(names, "or"))
		case field.Kind() == protoreflect.StringKind:
			message.Set(field, protoreflect.ValueOfString(pairs[key]))
		case err != nil:
			return fmt.Errorf("%s: %q is not a whole number", key, pairs[key])
		default:
			message.Set(field, protoreflect.ValueOfUint32(uint32(n)))
		}
	}
	return nil
}

// UnlessEmpty returns nil for a message in which nothing is set, so that a manifest leaves it out.
func UnlessEmpty[M proto.Message](message M) (none M) {
	if proto.Size(message) == 0 {
		return none
	}
	return message
}
