package convert

import (
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// placement converts the rules of where the VM may run, and of when it has to leave.
func (m *machine) placement() {
	m.nodeSelector()
	affinity := new(droverv1.Affinity)
	m.instance.get("affinity").decode(affinity)
	m.spec.Affinity = unlessEmpty(affinity)
	for _, given := range m.instance.get("tolerations").items() {
		toleration := new(droverv1.Toleration)
		given.decode(toleration)
		m.spec.Tolerations = append(m.spec.Tolerations, toleration)
	}
	for _, given := range m.instance.get("topologySpreadConstraints").items() {
		constraint := new(droverv1.TopologySpreadConstraint)
		given.decode(constraint)
		m.spec.TopologySpreadConstraints = append(m.spec.TopologySpreadConstraints, constraint)
	}
	m.priorityClass(m.instance.get("priorityClassName"))
	m.evictionStrategy(m.instance.get("evictionStrategy"))
}

func (m *machine) nodeSelector() {
	m.spec.NodeSelector = map[string]string{}
	if architecture := m.instance.get("architecture").text(); architecture != "" {
		m.spec.NodeSelector["kubernetes.io/arch"] = architecture
	}
	for _, selector := range []value{m.instancetype.get("nodeSelector"), m.instance.get("nodeSelector")} {
		for key, label := range selector.entries() {
			if key == "kubevirt.io/schedulable" || key == "cpumanager" || key == "kubevirt.io/cpumanager" {
				label.leaveOut("only KubeVirt gives hosts this label")
			} else {
				m.spec.NodeSelector[key] = label.text()
			}
		}
	}
}

func (m *machine) priorityClass(class value) {
	name := class.text()
	m.spec.PriorityClassName = name
	switch builtIn := state.BuiltInClassFor(name); {
	case name == "" || m.hasClass(name):
	case builtIn != "":
		m.spec.PriorityClassName = builtIn
		class.note("%s %s becomes %s, which is Drover's name for it", class.path, name, builtIn)
	default:
		class.note("the cluster needs the PriorityClass %s; drover apply takes Kubernetes' as it stands", name)
	}
}

// evictionStrategies has Drover's strategy for each of KubeVirt's, by its name in lower case, and what that does.
var evictionStrategies = map[string]struct {
	strategy droverv1.EvictionStrategy
	meaning  string
}{
	"livemigrate": {
		droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE_ONLY, "a VM that cannot migrate blocks a drain, as in KubeVirt",
	},
	"livemigrateifpossible": {
		droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE,
		"a VM that cannot migrate is shut down and waits for its host; Relocate would start it on another",
	},
	"none": {droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART, "a drain shuts the VM down, and it waits for its host"},
	"external": {
		droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE_ONLY, "a drain never stops the VM, but migrates it without asking a controller",
	},
}

func (m *machine) evictionStrategy(given value) {
	if given.text() == "" {
		return
	}
	translation, known := evictionStrategies[strings.ToLower(given.text())]
	if !known {
		given.fail("%q is not one of None, LiveMigrate, LiveMigrateIfPossible or External", given.text())
		return
	}
	m.spec.EvictionStrategy = translation.strategy
	given.note("%s %s becomes %s: %s", given.path, given.text(), spelling.Of(translation.strategy), translation.meaning)
}
