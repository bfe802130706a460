package object

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// UnderWay reports whether an operation, which may be nil, has been asked for and has no result yet.
func UnderWay(operation *droverv1.Operation) bool {
	return operation != nil && operation.GetResult() == nil
}

// ActionKinds returns the fields of OperationAction, of which there is one for each kind of operation.
func ActionKinds() protoreflect.FieldDescriptors {
	return (*droverv1.OperationAction)(nil).ProtoReflect().Descriptor().Fields()
}

// ActionKind returns the name of the field that is set in an action, such as "reboot". It returns "" if there is none,
// or if the kind is newer than this build.
func ActionKind(action *droverv1.OperationAction) protoreflect.Name {
	message := action.ProtoReflect()
	if field := message.WhichOneof(message.Descriptor().Oneofs().Get(0)); field != nil {
		return field.Name()
	}
	return ""
}

// ActionVerb returns the kind of an action in words, for a message such as "cannot reboot web".
func ActionVerb(action *droverv1.OperationAction) string {
	return strings.ReplaceAll(string(ActionKind(action)), "_", " ")
}
