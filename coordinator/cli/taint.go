package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) taintCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "taint host NAME... KEY[=VALUE]:EFFECT[-]...",
		Short: "Set and remove taints of hosts",
		Long:  "The effect is NoSchedule, PreferNoSchedule or NoExecute. A '-' at the end removes the taint, and\nKEY- all with that key.",
		Example: "  drover taint host h1 h2 dedicated=db:NoSchedule\n" +
			"  drover taint host/h1 dedicated:NoSchedule-",
		Args: cobra.MinimumNArgs(2),
		RunE: a.runs(a.taint),
	}
	acceptOverwrite(command)
	return command
}

func (a *app) taint(ctx context.Context, args []string) error {
	hosts, changes, err := hostsAndChanges(args, "drover taint host NAME KEY=VALUE:EFFECT")
	if err != nil {
		return err
	}
	request := &droverv1.TaintRequest{Hosts: hosts}
	for _, change := range changes {
		text, remove := strings.CutSuffix(change, "-")
		pair, effect, _ := strings.Cut(text, ":")
		taint := new(droverv1.Taint)
		taint.Key, taint.Value, _ = strings.Cut(pair, "=")
		if err := parseEnum(&taint.Effect, effect); err != nil {
			return wrongf("%s: the effect %w", change, err)
		}
		if remove {
			request.Remove = append(request.Remove, taint)
		} else {
			request.Set = append(request.Set, taint)
		}
	}
	if violations := validate.Taints("taints", request.GetSet()); len(violations) > 0 {
		return wrongf("%s", violations[0])
	}
	return a.changeHosts(hosts, "tainted", len(request.GetSet()) == 0, func() error {
		_, err := a.client.Hosts.Taint(ctx, request)
		return err
	})
}

func parseEnum[E interface {
	~int32
	protoreflect.Enum
}](into *E, word string) error {
	n, err := spelling.Parse((*into).Descriptor(), word)
	*into = E(n)
	return err
}

// tolerations is the --toleration flag.
type tolerations []*droverv1.Toleration

func tolerationFlag(command *cobra.Command, purpose string) *tolerations {
	ts := new(tolerations)
	command.Flags().Var(ts, "toleration", purpose+`, as "key=K,operator=Exists,effect=NoSchedule"; also value and tolerationSeconds`)
	return ts
}

func (*tolerations) String() string { return "" }
func (*tolerations) Type() string   { return "toleration" }

func (ts *tolerations) Set(text string) error {
	t := new(droverv1.Toleration)
	for part := range strings.SplitSeq(text, ",") {
		var err error
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); strings.ToLower(name) {
		case "key":
			t.Key = value
		case "value":
			t.Value = value
		case "operator":
			err = parseEnum(&t.Operator, value)
		case "effect":
			err = parseEnum(&t.Effect, value)
		case "tolerationseconds":
			t.TolerationSeconds = new(int64)
			if *t.TolerationSeconds, err = strconv.ParseInt(value, 10, 64); err != nil {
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

// addTo adds those that a list lacks.
func (ts tolerations) addTo(list *[]*droverv1.Toleration) {
	for _, t := range ts {
		if !slices.ContainsFunc(*list, func(other *droverv1.Toleration) bool { return proto.Equal(t, other) }) {
			*list = append(*list, t)
		}
	}
}
