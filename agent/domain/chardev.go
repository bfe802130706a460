package domain

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"

	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// characterDevice is a serial or parallel port, a console, a channel or a redirected USB port.
// It can migrate unless it is connected to a device, a pipe or a socket of the host's. Every VM has one serial port.
var characterDevice = device{
	name:      "serial port or channel",
	migration: depends,
	define: func(d *libvirtxml.Domain, _ *nodev1.Assignment, site *Site) error {
		serial := libvirtxml.DomainSerial{Source: &libvirtxml.DomainChardevSource{Pty: new(libvirtxml.DomainChardevSourcePty)}}
		if site.ConsoleLog != "" {
			serial.Log = &libvirtxml.DomainChardevLog{File: site.ConsoleLog, Append: "on"}
		}
		d.Devices.Serials = append(d.Devices.Serials, serial)
		return nil
	},
	hostFiles: func(d *libvirtxml.Domain) (files []hostFile) {
		for _, port := range characterPorts(d.Devices) {
			for _, path := range port.createdPaths() {
				if dir := filepath.Dir(path); !libvirtDirs.MatchString(dir) {
					files = append(files, hostFile{path: dir})
				}
			}
		}
		return files
	},
	boundTo: func(d *libvirtxml.Domain, _ HostNames) (obstacles []string) {
		for _, port := range characterPorts(d.Devices) {
			if endpoint := port.hostEndpoint(); endpoint != "" {
				obstacles = append(obstacles, fmt.Sprintf("it has %s on the host's %s", port.what, endpoint))
			}
		}
		return obstacles
	},
}

// libvirtDirs matches the directories that libvirt creates on every host.
var libvirtDirs = regexp.MustCompile(`^(/var)?/(lib|log|run)/libvirt/qemu(/|$)`)

// characterPort is one character device of a domain, whatever its type.
type characterPort struct {
	what   string
	source *libvirtxml.DomainChardevSource
	log    *libvirtxml.DomainChardevLog
}

func characterPorts(list *libvirtxml.DomainDeviceList) (all []characterPort) {
	for _, d := range list.Serials {
		all = append(all, characterPort{"a serial port", d.Source, d.Log})
	}
	for _, d := range list.Parallels {
		all = append(all, characterPort{"a parallel port", d.Source, d.Log})
	}
	for _, d := range list.Consoles {
		if d.Target == nil || d.Target.Type != "serial" { // libvirt lists the first serial port again as a console
			all = append(all, characterPort{"a console", d.Source, d.Log})
		}
	}
	for _, d := range list.Channels {
		all = append(all, characterPort{"a channel", d.Source, d.Log})
	}
	for _, d := range list.RedirDevs {
		all = append(all, characterPort{"a redirected USB port", d.Source, nil})
	}
	return all
}

// createdPaths returns the files and sockets that QEMU creates for the port. Their directories must exist.
func (c characterPort) createdPaths() (paths []string) {
	if c.log != nil {
		paths = append(paths, c.log.File)
	}
	switch source := cmp.Or(c.source, new(libvirtxml.DomainChardevSource)); {
	case source.File != nil:
		paths = append(paths, source.File.Path)
	case source.UNIX != nil && source.UNIX.Mode == "bind":
		paths = append(paths, source.UNIX.Path)
	}
	return paths
}

// hostEndpoint returns the device, pipe, socket or address of the host's that the port is connected to, or "".
func (c characterPort) hostEndpoint() string {
	switch source := cmp.Or(c.source, new(libvirtxml.DomainChardevSource)); {
	case source.Dev != nil:
		return source.Dev.Path
	case source.Pipe != nil:
		return source.Pipe.Path
	case source.UNIX != nil && source.UNIX.Mode != "bind":
		return source.UNIX.Path
	case source.TCP != nil && source.TCP.Mode == "bind" && isHostSpecific(source.TCP.Host):
		return source.TCP.Host
	}
	return ""
}

// ConsoleLog returns the file in which a running domain's first serial port is recorded, or "".
func ConsoleLog(live string) string {
	if d, err := parse(live); err == nil && len(d.Devices.Serials) > 0 && d.Devices.Serials[0].Log != nil {
		return d.Devices.Serials[0].Log.File
	}
	return ""
}
