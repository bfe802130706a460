package domain

import (
	"encoding/xml"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// mark is the metadata that says a domain is Drover's, and what it was made from.
type mark struct {
	XMLName    xml.Name `xml:"urn:drover:v1 vm"`
	UID        string   `xml:"uid,attr"`
	Generation uint64   `xml:"generation,attr"`
	Spec       string   `xml:"spec"`
}

// Mark returns the element of metadata for a VM's domain. Anyone on the host may read that, so it
// leaves out the cloud-init files.
func Mark(vm *nodev1.Assignment) (string, error) {
	spec := proto.CloneOf(vm.GetSpec())
	spec.CloudInit = nil
	specJSON, err := protojson.Marshal(spec)
	if err != nil {
		return "", err
	}
	element, err := xml.Marshal(mark{UID: vm.GetUid(), Generation: vm.GetGeneration(), Spec: string(specJSON)})
	return string(element), err
}

// Generation returns the generation that a domain was booted under, or false if it is not Drover's.
func Generation(definition string) (uint64, bool) {
	var d struct {
		Mark *mark `xml:"metadata>vm"`
	}
	if err := xml.Unmarshal([]byte(definition), &d); err != nil || d.Mark == nil {
		return 0, false
	}
	return d.Mark.Generation, true
}

// setMark replaces a domain's mark with an element, which may be "". Other programs' metadata stays as it is.
func setMark(d *libvirtxml.Domain, element string) {
	var metadata string
	if d.Metadata != nil {
		metadata = d.Metadata.XML
	}
	decoder := xml.NewDecoder(strings.NewReader(metadata))
	for start := int64(0); ; start = decoder.InputOffset() {
		token, err := decoder.Token()
		if err != nil {
			break
		}
		if opening, ok := token.(xml.StartElement); ok && decoder.Skip() == nil && opening.Name.Space == hypervisor.MarkNamespace {
			metadata = metadata[:start] + metadata[decoder.InputOffset():]
			break
		}
	}
	if d.Metadata = nil; strings.TrimSpace(metadata+element) != "" {
		d.Metadata = &libvirtxml.DomainMetadata{XML: metadata + element}
	}
}
