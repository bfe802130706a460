package domain

import (
	"cmp"
	"net/netip"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// characterDevice is a serial or parallel port, a console, a channel or a redirected USB port.
type characterDevice struct {
	what   string
	source *libvirtxml.DomainChardevSource
	log    *libvirtxml.DomainChardevLog
}

func characterDevices(devices *libvirtxml.DomainDeviceList) (all []characterDevice) {
	for _, d := range devices.Serials {
		all = append(all, characterDevice{"a serial port", d.Source, d.Log})
	}
	for _, d := range devices.Parallels {
		all = append(all, characterDevice{"a parallel port", d.Source, d.Log})
	}
	for _, d := range devices.Consoles {
		if d.Target == nil || d.Target.Type != "serial" { // libvirt lists the first serial port again as a console
			all = append(all, characterDevice{"a console", d.Source, d.Log})
		}
	}
	for _, d := range devices.Channels {
		all = append(all, characterDevice{"a channel", d.Source, d.Log})
	}
	for _, d := range devices.RedirDevs {
		all = append(all, characterDevice{"a redirected USB port", d.Source, nil})
	}
	return all
}

// pathsMade returns the files and sockets that QEMU makes for the device, in directories that have to be there.
func (c characterDevice) pathsMade() (paths []string) {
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

// tie returns what of the host's the device is joined to, or "".
func (c characterDevice) tie() string {
	switch source := cmp.Or(c.source, new(libvirtxml.DomainChardevSource)); {
	case source.Dev != nil:
		return source.Dev.Path
	case source.Pipe != nil:
		return source.Pipe.Path
	case source.UNIX != nil && source.UNIX.Mode != "bind":
		return source.UNIX.Path
	case source.TCP != nil && source.TCP.Mode == "bind" && isOwnAddress(source.TCP.Host):
		return source.TCP.Host
	}
	return ""
}

// isOwnAddress reports whether only one host can listen on an address or a name.
func isOwnAddress(text string) bool {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return text != "" && text != "localhost"
	}
	return !address.IsLoopback() && !address.IsUnspecified()
}

// display is where a VNC or SPICE server listens.
type display struct {
	addresses []*string
	ports     []*int
	autoPort  *string
}

func displays(devices *libvirtxml.DomainDeviceList) (all []display) {
	for _, graphics := range devices.Graphics {
		var d display
		var listeners []libvirtxml.DomainGraphicListener
		if vnc := graphics.VNC; vnc != nil {
			d, listeners = display{[]*string{&vnc.Listen}, []*int{&vnc.Port}, &vnc.AutoPort}, vnc.Listeners
		} else if spice := graphics.Spice; spice != nil {
			d, listeners = display{[]*string{&spice.Listen}, []*int{&spice.Port, &spice.TLSPort}, &spice.AutoPort}, spice.Listeners
		} else {
			continue
		}
		for _, listener := range listeners {
			if listener.Address != nil {
				d.addresses = append(d.addresses, &listener.Address.Address)
			}
		}
		all = append(all, d)
	}
	return all
}

func (d display) hasFixedPort() bool {
	return *d.autoPort != "yes" && slices.ContainsFunc(d.ports, func(port *int) bool { return *port > 0 })
}

// untie rewrites what an adopted domain could have only on the host that it was found on. A display moves to
// the loopback, as nobody has said who may reach it on another host.
func untie(d *libvirtxml.Domain) {
	for _, display := range displays(d.Devices) {
		for _, address := range display.addresses {
			if isOwnAddress(*address) {
				*address = "127.0.0.1"
			}
		}
		if display.hasFixedPort() {
			*display.autoPort = "yes"
			for _, port := range display.ports {
				*port = 0
			}
		}
	}
}

// dropForeignLabels removes the security labels for which a host has no driver. The rule security-driver decides whether a guest may go to such a host.
func (site *Site) dropForeignLabels(d *libvirtxml.Domain) {
	d.SecLabel = slices.DeleteFunc(d.SecLabel, func(label libvirtxml.DomainSecLabel) bool {
		driver := hypervisor.SecurityDriver(label.Model)
		return driver != 0 && site.SecurityDriver != 0 && driver != site.SecurityDriver
	})
}

// readTies names what holds a running domain to its host, and warns of what changes on another.
func (r *reader) readTies(d *libvirtxml.Domain) {
	devices := d.Devices
	for _, tie := range []struct {
		has  bool
		what string
	}{
		{len(devices.Hostdevs) > 0, "a device of the host's assigned to it"},
		{len(devices.Filesystems) > 0, "a directory of the host's"},
		{len(devices.Shmems) > 0, "memory shared with the host"},
		{slices.ContainsFunc(devices.Memorydevs, func(m libvirtxml.DomainMemorydev) bool { return m.Source != nil && m.Source.Path != "" }), "memory in a file of the host's"},
		{slices.ContainsFunc(devices.Inputs, func(i libvirtxml.DomainInput) bool { return i.Type == "evdev" || i.Type == "passthrough" }), "an input device of the host's"},
		{slices.ContainsFunc(devices.Smartcards, func(s libvirtxml.DomainSmartcard) bool { return s.Passthrough == nil }), "the host's smartcard"},
		{slices.ContainsFunc(devices.Videos, func(v libvirtxml.DomainVideo) bool { return v.Model.Accel != nil && v.Model.Accel.Accel3D == "yes" }), "3D graphics on the host's GPU"},
		{slices.ContainsFunc(devices.TPMs, func(t libvirtxml.DomainTPM) bool { return t.Backend != nil && t.Backend.Emulator == nil }), "a TPM of the host's"},
		{d.LaunchSecurity != nil, "memory that this host's CPU encrypts"},
		{d.CPU != nil && d.CPU.Migratable == "off", "a CPU with migratable='off'"},
		{hasLooseTSC(d), "invtsc and no fixed frequency of its TSC"},
	} {
		if tie.has {
			r.obstacle("it has %s", tie.what)
		}
	}
	for _, device := range characterDevices(devices) {
		if tie := device.tie(); tie != "" {
			r.obstacle("it has %s on the host's %s", device.what, tie)
		}
	}
	if slices.ContainsFunc(devices.TPMs, func(t libvirtxml.DomainTPM) bool { return t.Backend != nil && t.Backend.Emulator != nil }) {
		r.warn("the state of its TPM is in no pool, so it follows a live migration but not a boot on another host")
	}
	for _, display := range displays(devices) {
		if address := display.addresses[len(display.addresses)-1]; isOwnAddress(*address) {
			r.warn("its display listens on %s, and on any other host will listen on 127.0.0.1", *address)
		}
		if display.hasFixedPort() {
			r.warn("its display has a fixed port, and on any other host will get one that is free")
		}
	}
	if cpus, nodes := pinning(d); cpus+nodes > 0 {
		r.warn("it is pinned to CPUs or NUMA nodes by their numbers, and keeps those numbers on any host that has them")
	}
	if d.QEMUCommandline != nil {
		r.warn("it has arguments of its own for QEMU, and what those need of a host is not judged")
	}
}

// hasLooseTSC is true of a domain that libvirt refuses to migrate, as its clock could change speed.
func hasLooseTSC(d *libvirtxml.Domain) bool {
	invariant := d.CPU != nil && slices.ContainsFunc(d.CPU.Features, func(f libvirtxml.DomainCPUFeature) bool { return f.Name == "invtsc" && f.Policy == "require" })
	return invariant && (d.Clock == nil || !slices.ContainsFunc(d.Clock.Timer, func(t libvirtxml.DomainTimer) bool { return t.Name == "tsc" && t.Frequency > 0 }))
}

// HasStaticLabel reports whether a definition has a security label of its own, where libvirt would otherwise make one.
func HasStaticLabel(definition string) bool {
	d, err := parse(definition)
	return err == nil && slices.ContainsFunc(d.SecLabel, func(label libvirtxml.DomainSecLabel) bool {
		return label.Type == "static" && hypervisor.SecurityDriver(label.Model) != 0
	})
}
