package trait_test

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestEveryFieldOfASpecHasATrait(t *testing.T) {
	var check func(protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			traits := trait.Of(field)
			if len(traits) == 0 {
				t.Errorf("%s has no trait; see trait.proto", field.FullName())
			}
			if slices.Contains(traits, droverv1.Trait_TRAIT_SECRET) && (field.Kind() != protoreflect.StringKind || field.IsList()) {
				t.Errorf("%s is secret, and only a single string can be hidden", field.FullName())
			}
			if inner := field.Message(); inner != nil && len(trait.Fields(inner, droverv1.Trait_TRAIT_PLACEMENT)) > 0 {
				check(inner)
			}
		}
	}
	check(new(droverv1.VirtualMachineSpec).ProtoReflect().Descriptor())
}

func TestSpecsAreComparedByATrait(t *testing.T) {
	booted := &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "1Gi"}
	for name, test := range map[string]struct {
		change            *droverv1.VirtualMachineSpec
		hardware, devices bool
	}{
		"a rule":        {&droverv1.VirtualMachineSpec{NodeSelector: map[string]string{"a": "b"}}, true, true},
		"memory":        {&droverv1.VirtualMachineSpec{Memory: "2Gi"}, false, true},
		"a disk":        {&droverv1.VirtualMachineSpec{Disks: []*droverv1.Disk{{Pool: "p", Volume: "v"}}}, false, false},
		"an empty seed": {&droverv1.VirtualMachineSpec{CloudInit: new(droverv1.CloudInit)}, false, false},
	} {
		changed := proto.CloneOf(booted)
		proto.Merge(changed, test.change)
		hardware := trait.Equal(booted, changed, droverv1.Trait_TRAIT_HARDWARE)
		devices := trait.Equal(booted, changed, droverv1.Trait_TRAIT_DEVICE)
		if hardware != test.hardware || devices != test.devices {
			t.Errorf("with %s: the same hardware is %v, and the same devices is %v", name, hardware, devices)
		}
	}
}

func TestSecretsAreHiddenWhereverTheyAre(t *testing.T) {
	with := func(secret string) *droverv1.VirtualMachine {
		return &droverv1.VirtualMachine{
			Spec: &droverv1.VirtualMachineSpec{Memory: "1Gi", CloudInit: &droverv1.CloudInit{UserData: secret}},
			Status: &droverv1.VirtualMachineStatus{
				RunningSpec: &droverv1.VirtualMachineSpec{CloudInit: &droverv1.CloudInit{NetworkConfig: secret}},
				Adoption:    &droverv1.Adoption{Domain: "web", Definition: secret},
			},
		}
	}
	for _, placeholder := range []string{"(hidden)", ""} {
		given := with("password")
		if got := trait.WithoutSecrets(given, placeholder); !proto.Equal(got, with(placeholder)) {
			t.Errorf("got %v", got)
		}
		if !proto.Equal(given, with("password")) {
			t.Errorf("the VM that was given has become %v", given)
		}
	}
}
