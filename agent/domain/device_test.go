package domain

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestADeviceSaysWhatTiesItToItsHostUnlessItAlwaysMigrates(t *testing.T) {
	for _, dev := range devices {
		if dev.migration == "" || (dev.migration == always) != (dev.boundTo == nil) {
			t.Errorf("the %s has the migration %q, which does not fit its boundTo", dev.name, dev.migration)
		}
		if dev.field != "" && dev.define == nil {
			t.Errorf("the %s has a field in the spec, and nothing defines it", dev.name)
		}
	}
}

func TestTheManualListsEveryDevice(t *testing.T) {
	manual, err := os.ReadFile("../../docs/vms.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, dev := range devices {
		row := fmt.Sprintf("| %s | %s | %s |", dev.name, map[bool]string{true: "yes", false: "no"}[dev.hotPlug], dev.migration)
		if !strings.Contains(strings.ToLower(string(manual)), strings.ToLower(row)) {
			t.Errorf("docs/vms.md has no row that begins %s", row)
		}
	}
}

func TestEveryDeviceFieldOfTheSpecHasADevice(t *testing.T) {
	spec := (*droverv1.VirtualMachineSpec)(nil).ProtoReflect().Descriptor()
	want := []string{}
	for _, field := range trait.Fields(spec, droverv1.Trait_TRAIT_DEVICE) {
		want = append(want, string(field.Name()))
	}
	// These belong to the machine, or only say where a device keeps its state.
	got := []string{"boot", "clock", "hyperv", "max_vcpus", "max_memory", "huge_pages", "numa", "tpm_state"}
	for _, dev := range devices {
		if dev.field != "" {
			got = append(got, dev.field)
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("the devices cover the fields %v, and the spec has %v", got, want)
	}
}
