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

// InstalledMap is where libvirt keeps its CPU map.
const InstalledMap = "/usr/share/libvirt/cpu_map"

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
	// Added has those of its features that libvirt gave it after its first release.
	Added []string
}

type named struct {
	Name string `xml:"name,attr"`
}

// indexEntry is an <include>, or an element such as <group> that holds some.
type indexEntry struct {
	File    string       `xml:"filename,attr"`
	Entries []indexEntry `xml:",any"`
}

// includes returns the files in the order of the index, in which a model comes after its parent.
func includes(entries []indexEntry) (files []string) {
	for _, entry := range entries {
		if entry.File != "" {
			files = append(files, entry.File)
		}
		files = append(files, includes(entry.Entries)...)
	}
	return files
}

type mapFile struct {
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
		Added   string `xml:"added,attr"`
	} `xml:"feature"`
}

// ReadMap reads a directory such as /usr/share/libvirt/cpu_map.
func ReadMap(dir fs.FS) (*Map, error) {
	var index struct {
		Architectures []struct {
			named
			mapFile
			Entries []indexEntry `xml:",any"`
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
		for _, name := range includes(architecture.Entries) {
			var file mapFile
			if err := readMapFile(dir, name, &file); err != nil {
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
		model.Added = slices.Clone(m.Models[i].Added)
	}
	for _, f := range definition.Features {
		features[f.Name] = true
		if f.Removed == "yes" {
			delete(features, f.Name)
		} else if f.Added == "yes" {
			model.Added = append(model.Added, f.Name)
		}
	}
	model.Features = slices.Sorted(maps.Keys(features))
	model.Added = slices.DeleteFunc(model.Added, func(name string) bool { return !features[name] })
	slices.Sort(model.Added)
	m.Models = append(m.Models, model)
}

// Catalog returns the map's models and features.
func (m *Map) Catalog() *cpu.Catalog {
	var models []cpu.Model
	for _, model := range m.Models {
		models = append(models, cpu.Model{
			Name: model.Name, Vendor: model.Vendor, OnRequest: model.OnRequest,
			Features: cpu.NewSet(model.Features...), Added: cpu.NewSet(model.Added...),
		})
	}
	var features []string
	for _, feature := range m.Features {
		features = append(features, feature.Name)
	}
	return cpu.NewCatalog(models, cpu.NewSet(features...))
}
