// Package validate checks requests and objects: by the rules in the .proto files, and by those
// that need a parser, such as quantities and Kubernetes' label syntax.
package validate

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"buf.build/go/protovalidate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	maxAnnotations = 64 * quantity.KiB
	// maxLabels allows for those of an exported host, which has one for each CPU feature and model.
	maxLabels = 2048
	// maxRules counts a VM's terms, requirements, tolerations and constraints. maxObject bounds their values.
	maxRules  = 512
	maxObject = 192 * quantity.KiB
)

var (
	objectName    = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$`)
	openStackName = regexp.MustCompile(`^[[:alnum:]]([-\w.]{0,61}[[:alnum:]])?$`)
)

// Violation is one broken rule.
type Violation struct {
	// Field is a path as a manifest spells it, such as "spec.disks[0].size". It may be empty.
	Field   string
	Message string
}

func (v Violation) String() string { return strings.TrimPrefix(v.Field+": "+v.Message, ": ") }

// Violations is every broken rule of a message.
type Violations []Violation

func (vs *Violations) add(field, format string, args ...any) {
	*vs = append(*vs, Violation{field, fmt.Sprintf(format, args...)})
}

// Message checks the rules that a message has in its .proto file.
func Message(message proto.Message) Violations {
	var vs Violations
	err := protovalidate.Validate(message)
	if broken, ok := errors.AsType[*protovalidate.ValidationError](err); ok {
		for _, v := range broken.Violations {
			vs.add(jsonPath(message, v), "%s", v.Proto.GetMessage())
		}
	} else if err != nil {
		vs.add("", "%v", err)
	}
	return vs
}

func jsonPath(root proto.Message, v *protovalidate.Violation) string {
	var path []string
	message := root.ProtoReflect().Descriptor()
	for _, element := range v.Proto.GetField().GetElements() {
		name := element.GetFieldName()
		if message != nil {
			if field := message.Fields().ByTextName(name); field != nil {
				name, message = field.JSONName(), field.Message()
			}
		}
		if element.HasIndex() {
			name = fmt.Sprintf("%s[%d]", name, element.GetIndex())
		}
		path = append(path, name)
	}
	return strings.Join(path, ".")
}

// Object checks all of an object but its status, and but for what depends on the cluster.
func Object(typed object.Typed) Violations {
	if vs := tooLarge(typed); len(vs) > 0 {
		return vs
	}
	vs := Message(typed)
	if typed.GetMetadata() != nil {
		vs = append(nameOf(typed), vs...)
	}
	vs = append(vs, Labels("metadata.labels", typed.GetMetadata().GetLabels())...)
	size, annotations := 0, typed.GetMetadata().GetAnnotations()
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		vs = append(vs, LabelKey("metadata.annotations["+key+"]", key)...)
		size += len(key) + len(annotations[key])
	}
	if quantity.Bytes(size) > maxAnnotations {
		vs.add("metadata.annotations", "are %d bytes, and the limit is %s", size, maxAnnotations)
	}
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		vs.vmSpec(o.GetSpec())
	case *droverv1.Host:
		vs = append(vs, Taints("spec.taints", o.GetSpec().GetTaints())...)
	case *droverv1.ClusterConfig:
		vs = append(vs, MigrationSettings("spec.migration", o.GetSpec().GetMigration())...)
		vs.hazards(o.GetSpec().GetHazards())
	case *droverv1.Image:
		vs.bytes("spec.size", o.GetSpec().GetSize(), 1)
	case *droverv1.Flavor:
		vs.flavor(o.GetSpec())
	case *droverv1.VMGroup:
		vs = slices.Concat(vs, Labels("spec.nodeSelector", o.GetSpec().GetNodeSelector()),
			Tolerations("spec.tolerations", o.GetSpec().GetTolerations()),
			Tolerations("spec.allowed.tolerations", o.GetSpec().GetAllowed().GetTolerations()))
		vs.bytes("spec.quota.memory", o.GetSpec().GetQuota().GetMemory(), 0)
		vs.bytes("spec.quota.storage", o.GetSpec().GetQuota().GetStorage(), 0)
	case *droverv1.DisruptionBudget:
		vs.budget(o.GetSpec())
	case *droverv1.BackupPolicy:
		vs.backupPolicy(o.GetSpec())
	}
	return vs
}

// tooLarge comes first, as the other checks take time in proportion.
func tooLarge(typed object.Typed) (vs Violations) {
	if n := len(typed.GetMetadata().GetLabels()); n > maxLabels {
		vs.add("metadata.labels", "are %d, and the limit is %d", n, maxLabels)
	}
	size, message := proto.Size(typed.GetMetadata()), typed.ProtoReflect()
	size += proto.Size(message.Get(message.Descriptor().Fields().ByName("spec")).Message().Interface())
	if quantity.Bytes(size) > maxObject {
		vs.add("spec", "takes %d KiB with the metadata, and the limit is %d KiB", size>>10, maxObject>>10)
	}
	if vm, ok := typed.(*droverv1.VirtualMachine); ok {
		spec := vm.GetSpec()
		n := len(spec.GetNodeSelector()) + len(spec.GetTolerations()) + len(spec.GetTopologySpreadConstraints()) +
			entries(spec.GetAffinity().ProtoReflect())
		if n > maxRules {
			vs.add("spec", "has %d placement rules, and the limit is %d", n, maxRules)
		}
	}
	return vs
}

// entries counts the messages in a message's lists, at any depth.
func entries(message protoreflect.Message) (n int) {
	for field, value := range message.Range {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				n += 1 + entries(value.List().Get(i).Message())
			}
		default:
			n += entries(value.Message())
		}
	}
	return n
}

// Name checks the name of an object. In the .proto file, this rule would take a twentieth of the time of a placement.
func Name(field, name string) (vs Violations) {
	if !objectName.MatchString(name) {
		vs.add(field, "must be 1 to 63 lower-case letters, digits, '-' or '.', with a letter or digit at each end")
	}
	return vs
}

// nameOf lets flavors and aggregates keep the names that they have in OpenStack. Unlike other names, theirs never become a host
// name, a file name or a label.
func nameOf(typed object.Typed) (vs Violations) {
	const field = "metadata.name"
	switch name := typed.GetMetadata().GetName(); typed.(type) {
	case *droverv1.Flavor, *droverv1.HostAggregate:
		if !openStackName.MatchString(name) {
			vs.add(field, "must be 1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end")
		}
		return vs
	default:
		return Name(field, name)
	}
}

// Resources checks the quantities in a field.
func Resources(field string, r *droverv1.Resources) Violations {
	var vs Violations
	if _, err := quantity.ParseCPU(r.GetCpu()); err != nil && r.GetCpu() != "" {
		vs.add(field+".cpu", "%v", err)
	}
	vs.bytes(field+".memory", r.GetMemory(), 0)
	return vs
}

// bytes checks a quantity that may be left out.
func (vs *Violations) bytes(field, text string, least quantity.Bytes) {
	if text == "" {
		return
	}
	if amount, err := quantity.ParseBytes(text); err != nil {
		vs.add(field, "%v", err)
	} else if amount < least {
		vs.add(field, "%s is less than %s; a number without a suffix such as Mi or Gi counts bytes", text, least)
	}
}

func item(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }
