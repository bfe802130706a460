package domain

import (
	"encoding/xml"
	"errors"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/trait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// mark is the metadata which says that a domain is Drover's. It holds enough to rebuild the VM if the cluster loses it.
type mark struct {
	XMLName    xml.Name `xml:"urn:drover:v1 vm"`
	UID        string   `xml:"uid,attr"`
	Generation uint64   `xml:"generation,attr"`
	// Rehearsal is set, and the manifest empty, in a domain that only a rehearsal has made.
	Rehearsal string `xml:"rehearsal,attr,omitempty"`
	// Manifest is a VirtualMachine in JSON.
	Manifest string `xml:"manifest"`
}

// Mark returns the element of metadata for a VM's domain. Anyone on the host may read that, so it
// leaves out the cloud-init files, and an adopted domain's definition, which may have passwords.
func Mark(vm *nodev1.Assignment) (string, error) {
	described := proto.CloneOf(&droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: vm.GetVm(), Uid: vm.GetUid(), Labels: vm.GetLabels()},
		Spec:     vm.GetSpec(),
		Status: &droverv1.VirtualMachineStatus{
			HostGeneration: vm.GetGeneration(), Cpu: vm.GetCpu(), MachineType: vm.GetMachineType(), ArrivalTime: vm.GetArrivalTime(),
			Adoption: vm.GetAdoption(), Platform: vm.GetPlatform(), HardwareLevel: vm.GetHardwareLevel(), DriveNames: vm.GetDriveNames(),
			Pinning: vm.GetPinning(),
		},
	})
	described = trait.WithoutSecrets(described, "")
	if adoption := described.GetStatus().GetAdoption(); adoption != nil {
		adoption.Complete = true
	}
	return markFor(described, vm.GetGeneration())
}

// Remark returns the mark of a running domain whose hardware or pinning has changed.
func Remark(live string, vm *nodev1.Assignment) (string, error) {
	described, err := Recall(live)
	if err != nil {
		return "", err
	}
	described.Spec, described.Status.DriveNames, described.Status.Pinning = vm.GetSpec(), vm.GetDriveNames(), vm.GetPinning()
	return markFor(trait.WithoutSecrets(described, ""), markOf(live).Generation)
}

func markFor(described *droverv1.VirtualMachine, generation uint64) (string, error) {
	manifest, err := protojson.Marshal(described)
	if err != nil {
		return "", err
	}
	element, err := xml.Marshal(mark{UID: described.GetMetadata().GetUid(), Generation: generation, Manifest: string(manifest)})
	return string(element), err
}

func markOf(definition string) *mark {
	var d struct {
		Mark *mark `xml:"metadata>vm"`
	}
	if xml.Unmarshal([]byte(definition), &d) != nil {
		return nil
	}
	return d.Mark
}

// Generation returns the generation that a domain was booted under, or false if it is not Drover's.
func Generation(definition string) (uint64, bool) {
	if m := markOf(definition); m != nil {
		return m.Generation, true
	}
	return 0, false
}

// Recall returns the VM that a domain's mark describes. Its secrets are empty.
func Recall(definition string) (*droverv1.VirtualMachine, error) {
	m, vm := markOf(definition), new(droverv1.VirtualMachine)
	if m == nil {
		return nil, errors.New("it has no mark")
	}
	err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(m.Manifest), vm)
	if err != nil || vm.GetMetadata().GetUid() != m.UID || vm.GetSpec() == nil || vm.GetStatus() == nil {
		return nil, errors.Join(errors.New("its mark cannot be read"), err)
	}
	return vm, nil
}

// Unmarked returns a definition without its mark.
func Unmarked(definition string) (string, error) {
	d, err := parse(definition)
	if err != nil {
		return "", err
	}
	setMark(d, "")
	return d.Marshal()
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
	d.Metadata = nil
	if strings.TrimSpace(metadata+element) != "" {
		d.Metadata = &libvirtxml.DomainMetadata{XML: metadata + element}
	}
}
