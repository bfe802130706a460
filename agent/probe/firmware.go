package probe

import (
	"encoding/json"
	"io/fs"
	"maps"
	"math/bits"
	"path"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// descriptor is a file of the format in QEMU's docs/interop/firmware.json.
type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Mapping    struct {
		Code      flashFile `json:"executable"`
		Variables flashFile `json:"nvram-template"`
	} `json:"mapping"`
	Targets []struct {
		Architecture cpu.Architecture `json:"architecture"`
		Machines     []string         `json:"machines"`
	} `json:"targets"`
	Features []string `json:"features"`
}

type flashFile struct {
	Path   string `json:"filename"`
	Format string `json:"format"`
}

func (d *descriptor) suits(qemu QEMU) bool {
	if !slices.Contains(d.Interfaces, "uefi") || d.Mapping.Code.Format != "raw" || d.Mapping.Variables.Format != "raw" {
		return false
	}
	for _, target := range d.Targets {
		for _, pattern := range target.Machines {
			if matches, _ := path.Match(pattern, qemu.MachineType); matches && target.Architecture == qemu.Architecture {
				return true
			}
		}
	}
	return false
}

// firmware lists the UEFI images that suit a QEMU. Like libvirt, it orders the descriptors by name, and lets those in /etc
// override the distribution's.
func firmware(root fs.FS, qemu QEMU) (images []*droverv1.FirmwareImage) {
	files := map[string]string{}
	for _, dir := range []string{"usr/share/qemu/firmware", "etc/qemu/firmware"} {
		found, _ := fs.Glob(root, dir+"/*.json") // it fails only for a bad pattern
		for _, file := range found {
			files[path.Base(file)] = file
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		var d descriptor
		if json.Unmarshal([]byte(read(root, files[name])), &d) != nil || !d.suits(qemu) {
			continue // an empty file hides the distribution's
		}
		code, variables := d.Mapping.Code.Path, d.Mapping.Variables.Path
		image := &droverv1.FirmwareImage{
			Path: code, Size: size(root, code), VariablesTemplate: variables, VariablesSize: size(root, variables),
			SecureBoot: slices.Contains(d.Features, "secure-boot"), EnrolledKeys: slices.Contains(d.Features, "enrolled-keys"),
		}
		if image.GetSize() > 0 && image.GetVariablesSize() > 0 {
			images = append(images, image)
		}
	}
	return images
}

// roms returns the size of each ROM, or 0 if it is missing. It rounds up to a power of two, as QEMU does for the memory that holds
// the ROM.
func roms(root fs.FS, qemu QEMU, dataDirs []string) map[string]uint32 {
	if len(dataDirs) == 0 || qemu.Architecture != cpu.X86 {
		return nil
	}
	sizes := map[string]uint32{}
	for _, name := range domain.ROMs() {
		sizes[name] = 0
		for _, dir := range dataDirs {
			n := size(root, path.Join(dir, name))
			if n > 0 && name != hazard.BIOS {
				n = 1 << bits.Len32(n-1)
			}
			if n > 0 {
				sizes[name] = n
				break
			}
		}
	}
	return sizes
}
