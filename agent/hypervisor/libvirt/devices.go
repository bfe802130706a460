package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"

	virt "github.com/digitalocean/go-libvirt"
	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// SetVCPUs implements hypervisor.Devices.
func (l *Libvirt) SetVCPUs(ctx context.Context, uuid string, count uint32) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainSetVcpusFlags(domain, count, uint32(virt.DomainVCPULive))
	})
}

// Update implements hypervisor.Devices.
func (l *Libvirt) Update(ctx context.Context, uuid, device string) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainUpdateDeviceFlags(domain, device, virt.DomainDeviceModifyLive)
	})
}

// LimitDisk implements hypervisor.Devices.
func (l *Libvirt) LimitDisk(ctx context.Context, uuid, target string, limits hypervisor.DiskLimits) error {
	var params []virt.TypedParam
	for field, value := range map[string]uint64{
		"total_bytes_sec": limits.Bytes, "read_bytes_sec": limits.ReadBytes, "write_bytes_sec": limits.WriteBytes,
		"total_iops_sec": limits.IOPS, "read_iops_sec": limits.ReadIOPS, "write_iops_sec": limits.WriteIOPS,
	} {
		params = append(params, virt.TypedParam{Field: field, Value: *virt.NewTypedParamValueUllong(value)})
	}
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		return c.DomainSetBlockIOTune(domain, target, params, uint32(virt.DomainAffectLive))
	})
}

// Pin implements hypervisor.Devices.
func (l *Libvirt) Pin(ctx context.Context, uuid string, vcpus []cpuset.CPUSet, emulator cpuset.CPUSet) error {
	return l.tellDomain(ctx, uuid, func(c *connection, domain virt.Domain) error {
		for i, cpus := range vcpus {
			if err := c.DomainPinVcpuFlags(domain, uint32(i), bitmapOf(cpus), uint32(virt.DomainAffectLive)); err != nil {
				return err
			}
		}
		return c.DomainPinEmulator(domain, bitmapOf(emulator), virt.DomainAffectLive)
	})
}

func bitmapOf(cpus cpuset.CPUSet) (bitmap []byte) {
	for _, cpu := range cpus.List() {
		bitmap = append(bitmap, make([]byte, cpu/8+1-len(bitmap))...)
		bitmap[cpu/8] |= 1 << (cpu % 8)
	}
	return bitmap
}

// Screenshot implements hypervisor.Devices.
func (l *Libvirt) Screenshot(ctx context.Context, uuid string) ([]byte, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) ([]byte, error) {
		// The client library loses the reply's type of file, and so fails even after a whole stream. The file itself tells both.
		var taken bytes.Buffer
		_, err := c.DomainScreenshot(domain, &taken, 0, 0)
		if bytes.HasSuffix(taken.Bytes(), []byte(pngEnd)) {
			return taken.Bytes(), nil
		}
		file, errFile := pngOf(taken.Bytes())
		if errFile != nil {
			return nil, cmp.Or(err, errFile)
		}
		return file, nil
	})
}

// pngEnd is the last chunk of every PNG file, with its checksum.
const pngEnd = "IEND\xae\x42\x60\x82"

// pngOf converts the PPM file that QEMU writes before 7.1, or when it is built without libpng.
func pngOf(ppm []byte) ([]byte, error) {
	var width, height int
	_, err := fmt.Sscanf(string(ppm[:min(len(ppm), 32)]), "P6\n%d %d\n255\n", &width, &height)
	if err != nil || width <= 0 || height <= 0 || width*height > len(ppm)/3 {
		return nil, errors.New("libvirt's screenshot is neither a PNG nor a PPM file")
	}
	picture, pixels := image.NewRGBA(image.Rect(0, 0, width, height)), ppm[len(ppm)-3*width*height:]
	for i := range width * height {
		copy(picture.Pix[4*i:], pixels[3*i:3*i+3])
		picture.Pix[4*i+3] = 0xff
	}
	var file bytes.Buffer
	err = png.Encode(&file, picture)
	return file.Bytes(), err
}
