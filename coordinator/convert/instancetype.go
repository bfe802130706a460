package convert

import (
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	instancetypeKinds = []string{"VirtualMachineClusterInstancetype", "VirtualMachineInstancetype"}
	preferenceKinds   = []string{"VirtualMachineClusterPreference", "VirtualMachinePreference"}
)

// findInstancetype looks up the instancetype and the preference of a VirtualMachine. An instancetype that is not given becomes
// the name of a flavor, as only the other cluster knows its size.
func (m *machine) findInstancetype(spec value) {
	lookUp := func(matcher value, kinds []string) value {
		if kind := matcher.get("kind"); kind.given() {
			kinds = []string{kind.text()}
		}
		return m.find(m.source, matcher.get("name").text(), instancetypeGroup, kinds...).get("spec")
	}
	instancetype, preference := spec.get("instancetype"), spec.get("preference")
	m.instancetype, m.preference = lookUp(instancetype, instancetypeKinds), lookUp(preference, preferenceKinds)
	if name := instancetype.get("name").text(); name != "" && !m.instancetype.given() {
		m.spec.Flavor = name
		instancetype.note("%s becomes the flavor %s; create that with drover flavor create, or give the instancetype with -f too",
			instancetype.path, name)
	}
	if !m.preference.given() {
		preference.leaveOut("no file has the preference %q, which may choose the firmware and the buses; give it with -f too",
			preference.get("name").peek())
	}
}

// flavorOf converts an instancetype that no VM here uses, for those that are converted later.
func flavorOf(s *source) *droverv1.Flavor {
	return &droverv1.Flavor{
		Metadata: &droverv1.ObjectMeta{Name: s.name},
		Spec:     &droverv1.FlavorSpec{Vcpus: s.get("spec", "cpu", "guest").count(), Memory: s.get("spec", "memory", "guest").size()},
	}
}
