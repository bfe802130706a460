package cpuxml

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/text"
)

// Map is the x86 part of libvirt's CPU map.
type Map struct {
	Features []MapFeature
	Models   []MapModel
}

// MapFeature is a feature and its other spellings.
type MapFeature struct {
	Name    string
	Aliases []string
}

// MapModel is a model with its features in the map's own spelling, sorted.
type MapModel struct {
	Name, Vendor string
	OnRequest    bool
	Features     []string
}

type named struct {
	Name string `xml:"name,attr"`
}

type mapFile struct {
	Includes []struct {
		File string `xml:"filename,attr"`
	} `xml:"include"`
	Features []struct {
		named
		Aliases []named `xml:"alias"`
	} `xml:"feature"`
	Models []mapModel `xml:"model"`
}

type mapModel struct {
	named
	Parent named `xml:"model"`
	Vendor named `xml:"vendor"`
	Decode struct {
		Guest string `xml:"guest,attr"`
	} `xml:"decode"`
	Features []struct {
		named
		Removed string `xml:"removed,attr"`
	} `xml:"feature"`
}

// ReadMap reads a directory such as /usr/share/libvirt/cpu_map.
func ReadMap(dir fs.FS) (*Map, error) {
	var index struct {
		Architectures []struct {
			named
			mapFile
		} `xml:"arch"`
	}
	if err := readMapFile(dir, "index.xml", &index); err != nil {
		return nil, err
	}
	m := new(Map)
	for _, architecture := range index.Architectures {
		if architecture.Name != "x86" {
			continue
		}
		m.add(&architecture.mapFile)
		for _, include := range architecture.Includes {
			var file mapFile
			if err := readMapFile(dir, include.File, &file); err != nil {
				return nil, err
			}
			m.add(&file)
		}
	}
	if len(m.Models) == 0 {
		return nil, errors.New("index.xml lists no x86 model")
	}
	return m, nil
}

func readMapFile[T any](dir fs.FS, name string, into *T) error {
	file, err := dir.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	data, err := text.ReadAll(name, file, 16*quantity.MiB)
	if err != nil {
		return err
	}
	if err := xml.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (m *Map) add(file *mapFile) {
	for _, f := range file.Features {
		feature := MapFeature{Name: f.Name}
		for _, alias := range f.Aliases {
			feature.Aliases = append(feature.Aliases, alias.Name)
		}
		m.Features = append(m.Features, feature)
	}
	for i := range file.Models {
		m.addModel(&file.Models[i])
	}
}

func (m *Map) addModel(definition *mapModel) {
	model := MapModel{Name: definition.Name, Vendor: definition.Vendor.Name, OnRequest: definition.Decode.Guest == "off"}
	features := map[string]bool{}
	if i := slices.IndexFunc(m.Models, func(other MapModel) bool { return other.Name == definition.Parent.Name }); i >= 0 {
		if model.Vendor == "" {
			model.Vendor = m.Models[i].Vendor
		}
		for _, name := range m.Models[i].Features {
			features[name] = true
		}
	}
	for _, f := range definition.Features {
		if features[f.Name] = true; f.Removed == "yes" {
			delete(features, f.Name)
		}
	}
	model.Features = slices.Sorted(maps.Keys(features))
	m.Models = append(m.Models, model)
}

// Catalog returns the map's models and features.
func (m *Map) Catalog() *cpu.Catalog {
	var models []cpu.Model
	for _, model := range m.Models {
		models = append(models, cpu.Model{Name: model.Name, Vendor: model.Vendor, OnRequest: model.OnRequest, Features: cpu.NewSet(model.Features...)})
	}
	var features []string
	for _, feature := range m.Features {
		features = append(features, feature.Name)
	}
	return cpu.NewCatalog(models, cpu.NewSet(features...))
}
