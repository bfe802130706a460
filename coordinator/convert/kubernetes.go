package convert

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const runtimeKind = "VMRuntime"

// Read is manifest.Read for a file that may also hold a PriorityClass or a PodDisruptionBudget of Kubernetes, or a VMRuntime of
// Anthos. The notes name the fields of those that have no meaning here.
func Read(file string, data []byte) (documents []manifest.Document, notes []Note, err error) {
	documents, err = manifest.ReadTranslating(file, data, func(node *yaml.Node) (*yaml.Node, error) {
		s := newSource(file, node)
		translated := s.translate()
		switch version := s.get("apiVersion"); {
		case translated != nil:
			s.refuseMisspellings()
			notes = append(notes, s.finish()...)
		case strings.Contains(s.apiVersion, "kubevirt.io/"):
			version.fail("this is a %s of KubeVirt's; drover convert -f FILE turns KubeVirt's manifests into Drover's", s.kind)
		default:
			version.fail("must be %s, not %q", manifest.APIVersion, s.apiVersion)
		}
		return translated, errors.Join(s.mistakes...)
	})
	return documents, notes, err
}

// Runtime returns the ClusterConfig that was made from a VMRuntime, or nil for any other document. Only its eviction policy counts.
func Runtime(document manifest.Document) *droverv1.ClusterConfig {
	if !strings.EqualFold(document.TranslatedFrom, runtimeKind) {
		return nil
	}
	config, _ := document.Object.(*droverv1.ClusterConfig)
	return config
}

// MergeRuntime moves the eviction policy of a VMRuntime into the ClusterConfig, if the documents have both.
func MergeRuntime(documents []manifest.Document) []manifest.Document {
	i := slices.IndexFunc(documents, func(document manifest.Document) bool { return Runtime(document) != nil })
	if i < 0 {
		return documents
	}
	for _, document := range documents {
		if config, ok := document.Object.(*droverv1.ClusterConfig); ok && Runtime(document) == nil {
			if config.GetSpec() == nil {
				config.Spec = new(droverv1.ClusterConfigSpec)
			}
			config.Spec.EvictionPolicy = Runtime(documents[i]).GetSpec().GetEvictionPolicy()
			return slices.Delete(documents, i, i+1)
		}
	}
	return documents
}

// translate returns the Drover manifest that means the same as the object, or nil if there is none.
func (s *source) translate() *yaml.Node {
	switch {
	case s.is("scheduling.k8s.io", "PriorityClass"):
		return s.manifest("PriorityClass", s.metadata(), s.pick("value", "globalDefault", "preemptionPolicy", "description"))
	case s.is("policy", "PodDisruptionBudget"):
		spec := s.get("spec")
		selector := spec.get("selector")
		if s.apiVersion == "policy/v1beta1" && selector.present() && len(selector.node.Content) == 0 {
			selector.fail("an empty selector matches nothing in policy/v1beta1, and every VM here; use policy/v1 if you mean that")
		}
		return s.manifest("DisruptionBudget", s.metadata(), spec.pick("selector", "minAvailable", "maxUnavailable"))
	case s.is("vm.cluster.gke.io", runtimeKind):
		spec := s.get("spec").mapping()
		if policy := s.get("spec", "evictionPolicy"); policy.present() {
			spec.Content = []*yaml.Node{policy.place, policy.known((*droverv1.EvictionPolicy)(nil).ProtoReflect().Descriptor())}
		}
		return s.manifest("ClusterConfig", s.mapping(s.word("name"), s.word("default")), spec)
	default:
		return nil
	}
}

// refuseMisspellings keeps a typing error from passing for a field with no meaning, as the object is about to take effect.
func (s *source) refuseMisspellings() {
	for _, field := range s.unused(s.value) {
		if field.suggestion != "" {
			field.fail("unknown field%s", field.suggestion)
		}
	}
}

func (s *source) manifest(kind string, metadata, spec *yaml.Node) *yaml.Node {
	return s.mapping(s.word("apiVersion"), s.word(manifest.APIVersion), s.word("kind"), s.word(kind),
		s.word("metadata"), metadata, s.get("spec").word("spec"), spec)
}

func (s *source) metadata() *yaml.Node {
	given := s.get("metadata")
	given.get("namespace").leaveOut(noNamespaces)
	metadata := given.pick("name", "labels")
	annotations := given.mapping()
	for key, annotation := range given.get("annotations").entries() {
		if !isBookkeeping(key) {
			annotation.use()
			annotations.Content = append(annotations.Content, annotation.place, annotation.node)
		}
	}
	metadata.Content = append(metadata.Content, given.word("annotations"), annotations)
	return metadata
}

const noNamespaces = "Drover has no namespaces, so names and selectors reach across the cluster"

// isBookkeeping reports whether an annotation is written by or for kubectl or KubeVirt, so that it would mislead here.
func isBookkeeping(key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return prefix == "kubectl.kubernetes.io" || strings.HasSuffix(prefix, "kubevirt.io")
}

// pick uses some fields of a mapping, and returns a mapping of only those.
func (v value) pick(keys ...string) *yaml.Node {
	picked := v.mapping()
	for _, key := range keys {
		if field := v.get(key); field.given() {
			field.use()
			picked.Content = append(picked.Content, field.place, field.node)
		}
	}
	return picked
}

// mapping and word return new nodes with the position of v.
func (v value) mapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: content, Line: v.place.Line, Column: v.place.Column}
}

func (v value) word(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: v.place.Line, Column: v.place.Column}
}
