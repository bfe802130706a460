package convert

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The pool that drover-agent join gives a host, and the network of the installation guide.
const (
	DefaultPool    = "local"
	DefaultNetwork = "lan"
)

// The API groups of KubeVirt.
const (
	kubeVirtGroup     = "kubevirt.io"
	instancetypeGroup = "instancetype.kubevirt.io"
	importerGroup     = "cdi.kubevirt.io"
)

// Names maps KubeVirt's names for things of one sort to Drover's. The key "" is for the default.
type Names map[string]string

// Converter turns KubeVirt's manifests into Drover's. Add every file first, as a VM may refer to objects in another.
type Converter struct {
	// Pools is by storage class. Its default is for every other class.
	Pools Names
	// Networks is by Multus network. Its default is for the pod network.
	Networks Names
	// Images is by container image, URL or DataSource. Its default is for every other source.
	Images Names
	// PCIDevices is by the resource name of a GPU or a host device.
	PCIDevices Names

	// ready has the objects that are Drover's already, or that mean the same here.
	ready   []manifest.Document
	sources []*source
	byName  map[string][]*source
	notes   []Note
	// consulted has the sources that have become an object, or a part of one.
	consulted map[*source]bool
	// volumeUsers has the VM of each volume, and imageSources the source of each image that is named after it.
	volumeUsers, imageSources map[string]string
	// severalNamespaces is set if the VMs are from more than one, so that their claims need telling apart.
	severalNamespaces bool
}

// Add reads the objects of one file.
func (c *Converter) Add(file string, data []byte) error {
	documents, err := manifest.ReadTranslating(file, data, func(node *yaml.Node) (*yaml.Node, error) {
		s := newSource(file, node)
		// As a ClusterConfig, a VMRuntime would replace every other setting too.
		if !strings.EqualFold(s.kind, runtimeKind) {
			if translated := s.translate(); translated != nil {
				c.notes = append(c.notes, s.finish()...)
				return translated, errors.Join(s.mistakes...)
			}
		}
		c.sources = append(c.sources, s)
		return nil, errors.Join(s.mistakes...)
	})
	c.ready = append(c.ready, documents...)
	return err
}

// Convert returns valid objects, and notes on all that it has left out or assumed.
func (c *Converter) Convert() (objects []object.Typed, notes []Note, failures error) {
	c.index()
	for _, document := range c.ready {
		objects = append(objects, document.Object)
		for _, v := range validate.Object(document.Object) {
			failures = errors.Join(failures, document.Error(v.Field, v.Message))
		}
	}
	add := func(s *source, typed object.Typed) {
		c.consulted[s] = true
		objects = append(objects, typed)
		s.check(typed)
	}
	for _, s := range c.sources {
		if s.isVM() && !c.isInstanceOfAnother(s) {
			add(s, c.vm(s))
		}
	}
	for _, s := range c.sources {
		if s.is(instancetypeGroup, instancetypeKinds...) && !c.consulted[s] {
			add(s, flavorOf(s))
		}
	}
	notes = c.notes
	for _, s := range c.sources {
		if !c.consulted[s] {
			s.use()
			s.note("the whole object is left out: %s", c.whyUnused(s))
		}
		notes = append(notes, s.finish()...)
		failures = errors.Join(failures, errors.Join(s.mistakes...))
	}
	return objects, notes, cmp.Or(failures, checkDistinct(objects))
}

func (c *Converter) index() {
	c.byName, c.consulted = map[string][]*source{}, map[*source]bool{}
	c.volumeUsers, c.imageSources = map[string]string{}, map[string]string{}
	namespaces := map[string]bool{}
	for _, s := range c.sources {
		c.byName[s.name] = append(c.byName[s.name], s)
		if s.isVM() && s.namespace != "" {
			namespaces[s.namespace] = true
		}
	}
	c.severalNamespaces = len(namespaces) > 1
}

func (s *source) isVM() bool { return s.is(kubeVirtGroup, "VirtualMachine", "VirtualMachineInstance") }

// sharesNamespace is also true if either object names none, as that takes the one that it is applied in.
func (s *source) sharesNamespace(other *source) bool {
	return s.namespace == other.namespace || s.namespace == "" || other.namespace == ""
}

// isInstanceOfAnother reports whether s is the running instance of a VirtualMachine that is also given.
func (c *Converter) isInstanceOfAnother(s *source) bool {
	return s.is(kubeVirtGroup, "VirtualMachineInstance") && slices.ContainsFunc(c.byName[s.name], func(other *source) bool {
		return other.is(kubeVirtGroup, "VirtualMachine") && other.sharesNamespace(s)
	})
}

// find returns the object that a VM refers to. The result is absent if no file has it.
func (c *Converter) find(user *source, name, group string, kinds ...string) value {
	for _, s := range c.byName[name] {
		if name != "" && s.is(group, kinds...) && s.sharesNamespace(user) {
			c.consulted[s] = true
			s.get("metadata", "namespace").use()
			return s.value
		}
	}
	return value{}
}

func (c *Converter) whyUnused(s *source) string {
	switch {
	case c.isInstanceOfAnother(s):
		return "the VirtualMachine of the same name stands for it"
	case strings.EqualFold(s.kind, runtimeKind):
		return "drover apply takes it as it stands"
	case s.is("", "Secret", "PersistentVolumeClaim"), s.is(importerGroup, "DataVolume"), s.is(instancetypeGroup, preferenceKinds...):
		return "no VM here takes anything from it"
	default:
		return fmt.Sprintf("Drover has nothing for a %s of %s", s.kind, s.apiVersion)
	}
}

// check records what apply would refuse in the object that s has become, unless a mistake in s explains that already.
func (s *source) check(typed object.Typed) {
	if len(s.mistakes) > 0 {
		return
	}
	for _, v := range validate.Object(typed) {
		s.fail("%s %s cannot be converted, as Drover would refuse its %s", s.kind, s.name, v)
	}
}

func checkDistinct(objects []object.Typed) error {
	seen := map[string]bool{}
	for _, typed := range objects {
		name := object.Describe(typed)
		if seen[name] {
			return fmt.Errorf("%s is given twice", name)
		}
		seen[name] = true
	}
	return nil
}

func (c *Converter) hasClass(name string) bool {
	return slices.ContainsFunc(c.ready, func(document manifest.Document) bool {
		class, ok := document.Object.(*droverv1.PriorityClass)
		return ok && class.GetMetadata().GetName() == name
	})
}
