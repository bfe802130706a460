package env

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/convert"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/text"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	stdinName = "standard input"

	maxFile = 16 * quantity.MiB
	// maxExport is enough for the output of drover get all on the largest cluster.
	maxExport = 256 * quantity.MiB

	// maxInvalidObjects is how many invalid objects of one file are reported.
	maxInvalidObjects = 100
)

// ReadFile reads a file, or standard input if the path is "-". It also returns the name to use in messages.
func (e *Env) ReadFile(path string) (name string, data []byte, err error) {
	return e.readUpTo(path, maxFile)
}

func (e *Env) readUpTo(path string, limit quantity.Bytes) (name string, data []byte, err error) {
	name = path
	if path == "-" {
		name = stdinName
		data, err = text.ReadAll(name, e.Stdin, limit)
	} else {
		data, err = text.ReadFile(path, limit)
	}
	if err != nil {
		return "", nil, WrongCall(err)
	}
	return name, data, nil
}

// Manifests is the flags that name YAML and JSON files, and directories of them.
type Manifests struct {
	Paths     []string
	recursive bool
	limit     quantity.Bytes
}

// ManifestFlags adds --filename and --recursive.
func ManifestFlags(command *cobra.Command) *Manifests {
	m := &Manifests{limit: maxFile}
	command.Flags().StringArrayVarP(&m.Paths, "filename", "f", nil, "a `file`, a directory, or - for standard input")
	command.Flags().BoolVarP(&m.recursive, "recursive", "R", false, "read the directories in a directory too")
	return m
}

// filesAt returns the manifests at a path. It skips hidden entries, such as .git and editors' drafts, and notes each directory
// that it skips.
func (e *Env) filesAt(path string, recursive bool) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() || path == "-" {
		return []string{path}, nil //nolint:nilerr // reading it says what is wrong
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		switch inner := filepath.Join(path, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir() && recursive:
			more, errMore := e.filesAt(inner, true)
			files, err = append(files, more...), errors.Join(err, errMore)
		case entry.IsDir():
			e.Notef("%s is a directory, and is skipped without --recursive", inner)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(inner))):
			files = append(files, inner)
		}
	}
	return files, err
}

// EachManifest calls read with the name and the content of each file, and returns the errors of all.
func (e *Env) EachManifest(m Manifests, read func(name string, data []byte) error) (failures error) {
	for _, path := range m.Paths {
		files, err := e.filesAt(path, m.recursive)
		if err != nil {
			return WrongCall(err)
		} else if len(files) == 0 {
			return WrongCallf("%s holds no .yaml or .json file", path)
		}
		for _, file := range files {
			name, data, err := e.readUpTo(file, m.limit)
			if err == nil {
				err = read(name, data)
			}
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// ReadManifests returns the objects in the files, with those of other systems that Drover takes as they stand. It fails if any
// is invalid.
func (e *Env) ReadManifests(m Manifests) (documents []manifest.Document, err error) {
	err = e.EachManifest(m, func(name string, data []byte) error {
		more, notes, err := convert.Read(name, data)
		more, err = checkDocuments(name, more, err)
		if err == nil {
			e.PrintNotes(notes)
		}
		documents = append(documents, more...)
		return err
	})
	return convert.MergeRuntime(documents), err
}

// PrintNotes says what was left out of other systems' manifests, or changed in them.
func (e *Env) PrintNotes(notes []convert.Note) {
	for _, note := range notes {
		e.Notef("warning: %s", note)
	}
}

// ParseManifest returns the objects in the content of one file. It fails if any is invalid.
func ParseManifest(name string, data []byte) ([]manifest.Document, error) {
	documents, err := manifest.Read(name, data)
	return checkDocuments(name, documents, err)
}

// checkDocuments adds the violations in the objects of a file to the error of reading it.
func checkDocuments(name string, documents []manifest.Document, err error) ([]manifest.Document, error) {
	invalid := 0
	for _, document := range documents {
		if invalid == maxInvalidObjects {
			err = errors.Join(err, fmt.Errorf("%s: the rest is not checked, after %d invalid objects", name, invalid))
			break
		}
		violations := validate.Object(document.Object)
		switch o := document.Object.(type) {
		case *droverv1.Host:
			violations = slices.Concat(violations, validate.Resources("status.allocatable", o.GetStatus().GetAllocatable()),
				validate.Resources("status.capacity", o.GetStatus().GetCapacity()),
				validate.HostTopology("status.topology", o.GetStatus().GetTopology()))
		case *droverv1.VirtualMachine:
			violations = append(violations, validate.Resources("status.reserved", o.GetStatus().GetReserved())...)
		}
		if len(violations) > 0 {
			invalid++
			err = errors.Join(err, locate(document, violations))
		}
	}
	if err != nil {
		return nil, WrongCall(err)
	}
	return documents, nil
}

// locate turns violations into errors that give their positions in the file.
func locate(document manifest.Document, violations validate.Violations) error {
	var mistakes []error
	for _, v := range violations {
		mistakes = append(mistakes, document.Error(v.Field, v.Message))
	}
	return errors.Join(mistakes...)
}
