package state

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/trait"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The formats of log entries and snapshots.
const (
	// FirstFormat is that of a cluster at version.FirstRelease.
	FirstFormat = 1
	// FormatVersion is that of every later level. The first release knows no levels, so only a format stops it.
	FormatVersion = 2
)

// ErrNewerFormat marks what a later release wrote.
var ErrNewerFormat = errors.New("upgrade this drover-coordinator")

// CheckFormat refuses what a later release wrote.
func CheckFormat(what string, format uint32) error {
	if format > FormatVersion {
		return fmt.Errorf("%s has format %d, and this release reads formats up to %d: %w", what, format, FormatVersion, ErrNewerFormat)
	}
	return nil
}

// Level returns the feature level that every coordinator has reached. A cluster that is only
// described has no coordinators, and so this build's.
func (s *State) Level() version.Level {
	if s.term == nil {
		return version.CurrentLevel()
	}
	return version.Level(s.term.GetLevel())
}

// Format returns the format that every coordinator reads.
func (s *State) Format() uint32 {
	if version.Level(s.term.GetLevel()) == version.FirstRelease {
		return FirstFormat
	}
	return FormatVersion
}

// Level returns the feature level of the host's agent. A host that is only described has this build's.
func (h *Host) Level() version.Level {
	if !h.Reported() {
		return version.CurrentLevel()
	}
	return version.Level(h.Status().GetLevel())
}

func checkTerm(term *storev1.Term) error {
	if version.Level(term.GetLevel()) > version.CurrentLevel() {
		return fmt.Errorf("the cluster has feature level %d, and this release has %d: %w",
			term.GetLevel(), version.CurrentLevel(), ErrNewerFormat)
	}
	return nil
}

// checkUnderstood refuses a command that the other coordinators may apply and this one cannot.
func checkUnderstood(command *storev1.Command) error {
	for _, w := range command.GetWrites() {
		if Describe(w.GetKind()).Kind == droverv1.Kind_KIND_UNSPECIFIED {
			return fmt.Errorf("%q is of kind %d, which this release does not know: %w", w.GetName(), w.GetKind(), ErrNewerFormat)
		}
	}
	return checkTerm(command.GetTerm())
}

func levelOf(field protoreflect.FieldDescriptor) version.Level {
	level, _ := proto.GetExtension(field.Options(), droverv1.E_Level).(uint32)
	return version.Level(level)
}

// HardwareLevel returns the feature level that a program needs to understand all of a VM's hardware, and a field that needs it.
func HardwareLevel(spec *droverv1.VirtualMachineSpec) (level version.Level, field string) {
	if slices.ContainsFunc(spec.GetPciDevices(), func(device string) bool { return !object.IsPCIAddress(device) }) {
		return version.Operations, "a PCI device by its vendor"
	}
	return highestLevel(spec.ProtoReflect(), laterHardware())
}

// laterField is a field that came after the first release, or has such fields inside it.
type laterField struct {
	protoreflect.FieldDescriptor
	level version.Level
	inner []laterField
}

var laterHardware = sync.OnceValue(func() []laterField {
	return laterFields(trait.Fields((*droverv1.VirtualMachineSpec)(nil).ProtoReflect().Descriptor(), droverv1.Trait_TRAIT_HARDWARE))
})

func laterFields(fields []protoreflect.FieldDescriptor) (later []laterField) {
	for _, field := range fields {
		f := laterField{FieldDescriptor: field, level: levelOf(field)}
		if message := field.Message(); message != nil && !field.IsMap() {
			for i := range message.Fields().Len() {
				f.inner = append(f.inner, laterFields([]protoreflect.FieldDescriptor{message.Fields().Get(i)})...)
			}
		}
		if f.level > version.FirstRelease || f.inner != nil {
			later = append(later, f)
		}
	}
	return later
}

func highestLevel(message protoreflect.Message, fields []laterField) (level version.Level, field string) {
	raise := func(to version.Level, by string) {
		if to > level {
			level, field = to, by
		}
	}
	for _, f := range fields {
		if !message.Has(f.FieldDescriptor) {
			continue
		}
		raise(f.level, f.JSONName())
		switch value := message.Get(f.FieldDescriptor); {
		case f.inner == nil:
		case f.IsList():
			for i := range value.List().Len() {
				raise(highestLevel(value.List().Get(i).Message(), f.inner))
			}
		default:
			raise(highestLevel(value.Message(), f.inner))
		}
	}
	return level, field
}

// KindLevel returns the feature level that brought a kind.
func KindLevel(kind droverv1.Kind) version.Level {
	wrapped := object.Wrap(object.New(kind)).ProtoReflect()
	return levelOf(wrapped.WhichOneof(wrapped.Descriptor().Oneofs().Get(0)))
}

// AtLevel returns a message without the fields that came after a level. It leaves the one that it is given as it is.
func AtLevel[M proto.Message](message M, level version.Level) M {
	if level < version.CurrentLevel() {
		message = proto.CloneOf(message)
		strip(message.ProtoReflect(), level)
	}
	return message
}

func strip(message protoreflect.Message, level version.Level) {
	for field, value := range message.Range {
		switch {
		case levelOf(field) > level:
			message.Clear(field)
		case field.IsMap():
			for _, item := range value.Map().Range {
				if field.MapValue().Message() != nil {
					strip(item.Message(), level)
				}
			}
		case field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				strip(value.List().Get(i).Message(), level)
			}
		default:
			strip(value.Message(), level)
		}
	}
}

// KeepLater returns a message that a client of some level has sent, with what is stored in the later fields that it leaves out.
func KeepLater[M proto.Message](given, stored M, client version.Level) M {
	given = proto.CloneOf(given)
	keepLater(given.ProtoReflect(), proto.Clone(stored).ProtoReflect(), client)
	return given
}

func keepLater(given, stored protoreflect.Message, client version.Level) (kept bool) {
	for field, value := range stored.Range {
		switch {
		case levelOf(field) > client && !given.Has(field):
			given.Set(field, value)
			kept = true
		case field.Message() == nil || field.Cardinality() == protoreflect.Repeated:
		case given.Has(field):
			kept = keepLater(given.Mutable(field).Message(), value.Message(), client) || kept
		default:
			// An absent message can mean something else than an empty one, so it is made only to hold a later field.
			if inner := given.NewField(field); keepLater(inner.Message(), value.Message(), client) {
				given.Set(field, inner)
				kept = true
			}
		}
	}
	return kept
}
