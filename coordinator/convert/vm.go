package convert

import (
	"slices"
	"strings"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// machine is one VM that is being converted.
type machine struct {
	*Converter
	source *source
	// instance is the spec of a VirtualMachineInstance, or of a VirtualMachine's template.
	instance, domain value
	// instancetype and preference are the specs of those objects, if the VM names them and they are given.
	instancetype, preference value

	name string
	spec *droverv1.VirtualMachineSpec
	// bootDevices has the devices that have a bootOrder.
	bootDevices []bootDevice
}

func (c *Converter) vm(s *source) *droverv1.VirtualMachine {
	m := &machine{Converter: c, source: s, name: c.nameOf(s), spec: &droverv1.VirtualMachineSpec{Boot: new(droverv1.Boot)}}
	meta := &droverv1.ObjectMeta{Name: m.name, Labels: map[string]string{}, Annotations: map[string]string{}}
	template := s.value
	if s.is(kubeVirtGroup, "VirtualMachine") {
		template = s.get("spec", "template")
		// Selectors match the labels of the instance, so those come first.
		copyMetadata(meta, template.get("metadata"))
		m.runStrategy(s.get("spec"))
		m.findInstancetype(s.get("spec"))
	}
	copyMetadata(meta, s.get("metadata"))
	m.instance = template.get("spec")
	m.domain = m.instance.get("domain")
	if !m.instance.given() {
		m.instance.fail("is missing")
	}

	m.size()
	m.storage()
	m.interfaces()
	m.firmware()
	m.devices()
	m.placement()
	if grace := m.instance.get("terminationGracePeriodSeconds").or(m.preference.get("preferredTerminationGracePeriodSeconds")); grace.given() {
		m.spec.TerminationGracePeriodSeconds = new(grace.count())
	}
	m.spec.Boot = unlessEmpty(m.spec.GetBoot())
	return &droverv1.VirtualMachine{Metadata: meta, Spec: m.spec}
}

// nameOf puts the namespace before the name of a VM if another namespace has one of the same name.
func (c *Converter) nameOf(s *source) string {
	namespace := s.get("metadata", "namespace")
	namespace.leaveOut(noNamespaces)
	if prefix := s.get("metadata", "generateName"); s.name == "" && prefix.given() {
		s.name = strings.TrimRight(prefix.text(), "-.")
		prefix.note("%s becomes the name %s, with nothing added", prefix.path, s.name)
	}
	if slices.ContainsFunc(c.byName[s.name], func(other *source) bool { return other.isVM() && !other.sharesNamespace(s) }) {
		name := s.namespace + "-" + s.name
		namespace.note("it is named %s, as another namespace also has a VM %s", name, s.name)
		return name
	}
	return s.name
}

// copyMetadata adds the labels and annotations that a VM does not have yet.
func copyMetadata(meta *droverv1.ObjectMeta, from value) {
	add := func(into map[string]string, key string, entry value) {
		if before, ok := into[key]; ok && before != entry.peek() {
			entry.leaveOut("the template has %q", before)
		} else {
			into[key] = entry.text()
		}
	}
	for key, label := range from.get("labels").entries() {
		add(meta.GetLabels(), key, label)
	}
	for key, annotation := range from.get("annotations").entries() {
		if !isBookkeeping(key) {
			add(meta.GetAnnotations(), key, annotation)
		}
	}
}

func (m *machine) runStrategy(spec value) {
	strategy := spec.get("runStrategy")
	word := strategy.peek()
	if !strategy.given() {
		word = map[bool]string{true: "Always", false: "Halted"}[spec.get("running").boolOr(false)]
	}
	m.spec.PowerState = droverv1.PowerState_POWER_STATE_RUNNING
	switch strings.ToLower(word) {
	case "always":
		m.spec.RestartPolicy = droverv1.RestartPolicy_RESTART_POLICY_ALWAYS
	case "rerunonfailure":
		m.spec.RestartPolicy = droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
	case "once":
		m.spec.RestartPolicy = droverv1.RestartPolicy_RESTART_POLICY_NEVER
	case "halted", "manual":
		m.spec.PowerState = droverv1.PowerState_POWER_STATE_STOPPED
	default:
		m.spec.PowerState = droverv1.PowerState_POWER_STATE_STOPPED
		strategy.leaveOut("Drover has nothing for %q, so the VM is stopped", word)
	}
	strategy.use()
}
