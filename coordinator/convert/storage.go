package convert

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// drive is an entry of KubeVirt's disks, and the volume of the same name. Either may be absent.
type drive struct {
	disk, volume value
	bootOrder    uint32
}

// storage converts the disks, the CD-ROM drives and the cloud-init seed.
func (m *machine) storage() {
	for _, d := range m.drives() {
		cdrom := d.disk.get("cdrom")
		switch {
		case m.cloudInit(d):
		case cdrom.present():
			m.cdrom(d)
		case !d.volume.given():
			d.disk.leaveOut("no volume has the name %q", d.disk.get("name").peek())
		default:
			m.disk(d)
		}
	}
}

// drives returns the drives in the order of booting, as Drover boots from the first disk. Like KubeVirt, it gives a disk to each
// volume that has none.
func (m *machine) drives() (drives []drive) {
	volumes := m.instance.get("volumes").items()
	for _, disk := range m.domain.get("devices", "disks").items() {
		d, name := drive{disk: disk, bootOrder: disk.get("bootOrder").count()}, disk.get("name").text()
		if i := slices.IndexFunc(volumes, func(volume value) bool { return volume.get("name").text() == name }); i >= 0 {
			d.volume = volumes[i]
			volumes = slices.Delete(volumes, i, i+1)
		}
		drives = append(drives, d)
	}
	for _, volume := range volumes {
		volume.get("name").use()
		drives = append(drives, drive{volume: volume})
	}
	slices.SortStableFunc(drives, func(a, b drive) int {
		return cmp.Compare(cmp.Or(a.bootOrder, math.MaxUint32), cmp.Or(b.bootOrder, math.MaxUint32))
	})
	return drives
}

func (m *machine) disk(d drive) {
	disk := m.content(d)
	if disk == nil {
		return
	}
	disk.Volume = cmp.Or(disk.GetVolume(), state.VolumeNameFor(m.name, len(m.spec.GetDisks()), diskimage.Raw))
	name := object.VolumeName(disk)
	if user := m.volumeUsers[name]; user != "" {
		d.leaveOut("the volume " + name + " is a disk of " + user + " already, and only one VM can write to it")
		return
	}
	m.volumeUsers[name] = m.name
	disk.Bus = m.bus(d.disk)
	m.noteMissingData(d.volume, disk)
	m.spec.Disks = append(m.spec.Disks, disk)
	m.bootsFrom(d.bootOrder, droverv1.BootDevice_BOOT_DEVICE_DISK)
}

func (m *machine) cdrom(d drive) {
	cdrom := &droverv1.CDROM{Empty: true}
	if d.volume.given() {
		switch disc := m.content(d); {
		case disc == nil:
			return
		case disc.GetImage() != "":
			cdrom = &droverv1.CDROM{Image: disc.GetImage()}
		case disc.GetSize() != "":
			d.volume.leaveOut("a blank disc becomes an empty drive")
		default:
			cdrom = &droverv1.CDROM{Pool: disc.GetPool(), Volume: disc.GetVolume()}
			m.noteMissingData(d.volume, disc)
		}
	}
	if readOnly := d.disk.get("cdrom", "readonly"); !readOnly.boolOr(true) {
		readOnly.leaveOut("a disc cannot be written to")
	}
	m.spec.Cdroms = append(m.spec.Cdroms, cdrom)
	m.bootsFrom(d.bootOrder, droverv1.BootDevice_BOOT_DEVICE_CDROM)
}

func (d drive) leaveOut(why string) {
	d.disk.leaveOut("its volume is left out too")
	d.volume.leaveOut("%s", why)
}

// bus follows KubeVirt, where a disk that names no bus is on SATA, except on Arm.
func (m *machine) bus(disk value) droverv1.DiskBus {
	given, usual := disk.get("disk", "bus").or(m.preference.get("devices", "preferredDiskBus")), droverv1.DiskBus_DISK_BUS_SATA
	if m.instance.get("architecture").peek() == "arm64" {
		usual = droverv1.DiskBus_DISK_BUS_VIRTIO
	}
	if lun := disk.get("lun"); lun.given() {
		lun.leaveOut("it becomes an ordinary SCSI disk, which passes no commands through")
		return droverv1.DiskBus_DISK_BUS_SCSI
	}
	bus, err := spelling.Parse(usual.Descriptor(), given.text())
	if err != nil {
		given.leaveOut("%v, so the disk is on %s", err, spelling.Of(usual))
	}
	return cmp.Or(droverv1.DiskBus(bus), usual)
}

// content returns the pool of a volume, and the image or the size to make it from. A volume with neither has to be copied.
// The result is nil for a kind of volume that Drover does not have.
func (m *machine) content(d drive) *droverv1.Disk {
	switch volume := d.volume; {
	case volume.get("containerDisk").present():
		disk := &droverv1.Disk{Pool: m.pool(volume, ""), Image: m.image(volume.get("containerDisk", "image"))}
		noteKept(d, "containerDisk")
		return disk
	case volume.get("emptyDisk").present():
		noteKept(d, "emptyDisk")
		return &droverv1.Disk{Pool: m.pool(volume, ""), Size: volume.get("emptyDisk", "capacity").size()}
	case volume.get("dataVolume").present():
		return m.claimed(volume, volume.get("dataVolume", "name").text())
	case volume.get("persistentVolumeClaim").present():
		return m.claimed(volume, volume.get("persistentVolumeClaim", "claimName").text())
	case volume.get("ephemeral").present():
		noteKept(d, "ephemeral")
		return m.claimed(volume, volume.get("ephemeral", "persistentVolumeClaim", "claimName").text())
	case volume.get("hostDisk").present():
		file := volume.get("hostDisk")
		disk := &droverv1.Disk{Pool: m.pool(volume, ""), Volume: m.name + "-" + plainName(path.Base(file.get("path").peek()))}
		file.get("path").leaveOut("a manifest never holds a host's path, so the file becomes the volume %s", object.VolumeName(disk))
		if file.get("type").text() == "DiskOrCreate" {
			disk.Size = file.get("capacity").size()
		}
		return disk
	}
	var kinds []string
	for key := range d.volume.entries() {
		if key != "name" {
			kinds = append(kinds, key)
		}
	}
	d.leaveOut("Drover has no volumes of the kind " + cmp.Or(strings.Join(kinds, ", "), "that this leaves open"))
	return nil
}

// noteKept is for the volumes whose changes KubeVirt discards when the VM stops.
func noteKept(d drive, kind string) {
	if volume := d.volume.get(kind); !d.disk.get("cdrom").given() {
		volume.note("%s becomes a disk that keeps its data when the VM stops", volume.path)
	}
}

// claimed converts a claim, which a DataVolume may fill.
func (m *machine) claimed(volume value, claim string) *droverv1.Disk {
	disk := &droverv1.Disk{Volume: claim + ".raw"}
	if m.severalNamespaces && m.source.namespace != "" {
		disk.Volume = m.source.namespace + "-" + disk.GetVolume()
	}
	spec := m.dataVolume(claim).get("spec")
	storage := spec.get("storage").or(spec.get("pvc")).or(m.find(m.source, claim, "", "PersistentVolumeClaim").get("spec"))
	disk.Pool = m.pool(volume, storage.get("storageClassName").text())

	from := spec.get("source")
	origin := spec.get("sourceRef", "name").or(from.get("pvc", "name")).or(from.get("snapshot", "name"))
	for _, kind := range []string{"registry", "http", "s3", "gcs"} {
		origin = origin.or(from.get(kind, "url"))
	}
	if origin.given() {
		spec.get("sourceRef", "kind").use()
		disk.Image = m.image(origin)
	}
	// With a size, a volume that the user has yet to copy would be made blank, and the guest would find its data gone.
	if size := storage.get("resources", "requests", "storage"); origin.given() || from.get("blank").present() {
		disk.Size = size.size()
	} else {
		size.leaveOut("the volume has the size of its copy")
	}
	return disk
}

func (m *machine) dataVolume(name string) value {
	if m.source.is(kubeVirtGroup, "VirtualMachine") {
		for _, template := range m.source.get("spec", "dataVolumeTemplates").items() {
			if own := template.get("metadata", "name"); own.peek() == name {
				template.pick("apiVersion", "kind")
				own.use()
				return template
			}
		}
	}
	return m.find(m.source, name, importerGroup, "DataVolume")
}

func (m *machine) noteMissingData(volume value, disk *droverv1.Disk) {
	if disk.GetImage() == "" && disk.GetSize() == "" {
		volume.note("%s needs its data: copy that, as a raw file, to the volume %s", volume.path, object.VolumeName(disk))
	}
}

func (m *machine) pool(user value, class string) string {
	if pool := cmp.Or(m.Pools[class], m.Pools[""]); pool != "" {
		return pool
	}
	if class != "" {
		user.note("%s, of the storage class %s, goes into the pool %s; --pool %[2]s=POOL chooses another", user.path, class, DefaultPool)
	} else {
		m.instance.note("its volumes go into the pool %s; --pool chooses another", DefaultPool)
	}
	return DefaultPool
}
