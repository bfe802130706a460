package env

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Tolerations is the --toleration flag.
type Tolerations []*droverv1.Toleration

// TolerationFlag adds --toleration. purpose begins its help text.
func TolerationFlag(command *cobra.Command, purpose string) *Tolerations {
	ts := new(Tolerations)
	command.Flags().Var(ts, "toleration", purpose+`, as "key=K,operator=Exists,effect=NoSchedule"; also value and tolerationSeconds`)
	return ts
}

func (*Tolerations) String() string { return "" }

// Type implements pflag.Value.
func (*Tolerations) Type() string { return "toleration" }

// Set implements pflag.Value. Each use of the flag adds one toleration.
func (ts *Tolerations) Set(text string) error {
	t := new(droverv1.Toleration)
	for part := range strings.SplitSeq(text, ",") {
		var err error
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); strings.ToLower(name) {
		case "key":
			t.Key = value
		case "value":
			t.Value = value
		case "operator":
			err = ParseEnum(&t.Operator, value)
		case "effect":
			err = ParseEnum(&t.Effect, value)
		case "tolerationseconds":
			t.TolerationSeconds = new(int64)
			*t.TolerationSeconds, err = strconv.ParseInt(value, 10, 64)
			if err != nil {
				err = fmt.Errorf("tolerationSeconds %q is not a whole number", value)
			}
		default:
			err = fmt.Errorf("%q is not key, operator, value, effect or tolerationSeconds", name)
		}
		if err != nil {
			return err
		}
	}
	if violations := validate.Tolerations("", []*droverv1.Toleration{t}); len(violations) > 0 {
		return errors.New(strings.TrimPrefix(violations[0].String(), "[0]."))
	}
	*ts = append(*ts, t)
	return nil
}

// AddTo appends the tolerations that a list does not have yet.
func (ts Tolerations) AddTo(list *[]*droverv1.Toleration) {
	for _, t := range ts {
		if !slices.ContainsFunc(*list, func(other *droverv1.Toleration) bool { return proto.Equal(t, other) }) {
			*list = append(*list, t)
		}
	}
}
