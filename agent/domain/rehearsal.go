package domain

import (
	"encoding/xml"
	"slices"

	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"
)

// markAsRehearsal gives a domain a mark that names the rehearsal and describes no VM, so that none can be made from it.
func markAsRehearsal(d *libvirtxml.Domain, rehearsal uuid.UUID) error {
	element, err := xml.Marshal(mark{UID: d.UUID, Rehearsal: rehearsal.String()})
	setMark(d, string(element))
	return err
}

// ForRehearsal returns the XML of a migrating domain, changed so that preparing for it and giving it up again touches nothing that
// the running guest owns. libvirt changes the owner of a kernel and may write to UEFI variables, so scratchCopy is called for each
// such file, and returns the path to use in its place. copies has the paths of the disks that belong to the rehearsal.
//
// The TPM is left out. Its state is named after the domain's UUID, and libvirt could delete it. The canary tries the TPM instead.
func ForRehearsal(definition string, rehearsal uuid.UUID, copies []string, scratchCopy func(path string) (string, error)) (string, error) {
	d, err := parse(definition)
	if err != nil {
		return "", err
	}
	for _, path := range bootFiles(d.OS) {
		if *path == "" {
			continue
		}
		*path, err = scratchCopy(*path)
		if err != nil {
			return "", err
		}
	}
	for _, drive := range readOnlyDrives(d) {
		if source := drive.Source; source != nil && source.File != nil && source.File.File != "" {
			source.File = fileSource(source.File.File).File
		}
	}
	keepSELinuxLabels(d, copies)
	d.Devices.TPMs = nil
	if described, _ := Recall(definition); described.GetSpec().GetHugePages() != "" {
		d.MemoryBacking = nil // the host's huge pages are reserved for other guests
	}
	dropCreatedFiles(d.Devices)
	if err := markAsRehearsal(d, rehearsal); err != nil {
		return "", err
	}
	return d.Marshal()
}

// keepSELinuxLabels keeps libvirt from giving the running guest's disks the label of another QEMU, which on storage that holds
// labels would lock the guest out. libvirt refuses the element on a host without SELinux.
func keepSELinuxLabels(d *libvirtxml.Domain, copies []string) {
	relabels := func(l libvirtxml.DomainSecLabel) bool { return l.Model == "selinux" && l.Relabel == "yes" }
	if !slices.ContainsFunc(d.SecLabel, relabels) {
		return
	}
	for _, drive := range d.Devices.Disks {
		if drive.Source != nil && drive.Source.File != nil && drive.Source.File.File != "" && !slices.Contains(copies, drive.Source.File.File) {
			file := drive.Source.File
			file.SecLabel = slices.DeleteFunc(file.SecLabel, func(l libvirtxml.DomainDeviceSecLabel) bool { return l.Model == "selinux" })
			file.SecLabel = append(file.SecLabel, libvirtxml.DomainDeviceSecLabel{Model: "selinux", Relabel: "no"})
		}
	}
}

// bootFiles points at the paths of the files that are loaded into a guest. Some may be "".
func bootFiles(os *libvirtxml.DomainOS) []*string {
	paths := []*string{&os.Kernel, &os.Initrd, &os.DTB, &os.Shim}
	if nvram := os.NVRam; nvram != nil && nvram.Source != nil && nvram.Source.File != nil {
		paths = append(paths, &nvram.Source.File.File)
	} else if nvram != nil {
		paths = append(paths, &nvram.NVRam)
	}
	if os.ACPI != nil {
		for i := range os.ACPI.Tables {
			paths = append(paths, &os.ACPI.Tables[i].Path)
		}
	}
	return paths
}

// dropCreatedFiles keeps QEMU from creating logs, files and sockets for character devices, outside the directories that libvirt
// clears up. On shared storage it would replace those of the running guest.
func dropCreatedFiles(list *libvirtxml.DomainDeviceList) {
	drop := func(source **libvirtxml.DomainChardevSource, log **libvirtxml.DomainChardevLog) {
		*log = nil
		if s := *source; s != nil && (s.File != nil || s.UNIX != nil && s.UNIX.Path != "" && !libvirtDirs.MatchString(s.UNIX.Path)) {
			*source = silent(nil)
		}
	}
	for i := range list.Serials {
		drop(&list.Serials[i].Source, &list.Serials[i].Log)
	}
	for i := range list.Parallels {
		drop(&list.Parallels[i].Source, &list.Parallels[i].Log)
	}
	for i := range list.Consoles {
		drop(&list.Consoles[i].Source, &list.Consoles[i].Log)
	}
	for i := range list.Channels {
		drop(&list.Channels[i].Source, &list.Channels[i].Log)
	}
}
