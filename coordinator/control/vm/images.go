package vm

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// holdersNamed bounds the hosts that an agent is told to try for an image.
const holdersNamed = 8

// Holders returns the hosts that have an image.
func Holders(s *state.State, sha256 string) (hosts []*state.Host) {
	for h := range s.Hosts() {
		if slices.Contains(h.Status().GetImages(), sha256) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// ImageSources returns, for each image of a spec, its definition and some hosts to fetch it from.
func ImageSources(s *state.State, spec *droverv1.VirtualMachineSpec) map[string]*nodev1.ImageSource {
	sources := map[string]*nodev1.ImageSource{}
	for _, name := range object.Images(spec) {
		source := &nodev1.ImageSource{Spec: state.Setting[*droverv1.Image](s, name).GetSpec(), Holders: map[string]string{}}
		for _, h := range Holders(s, source.GetSpec().GetSha256()) {
			if h.Ready() && len(source.GetHolders()) < holdersNamed {
				source.Holders[h.Name] = h.Status().GetAddress()
			}
		}
		sources[name] = source
	}
	return sources
}

// CheckImage refuses a change to the content of an image.
func CheckImage(d *txn.Draft, given *droverv1.Image) validate.Violations {
	stored := state.Setting[*droverv1.Image](d.State(), given.GetMetadata().GetName())
	if stored != nil && !proto.Equal(stored.GetSpec(), given.GetSpec()) {
		return validate.Violations{{Field: "spec", Message: "an image's content cannot be changed; delete it, or use another name"}}
	}
	return nil
}

// CheckMedia checks a VM's disks and CD-ROM drives against the images that they name.
func CheckMedia(d *txn.Draft, spec *droverv1.VirtualMachineSpec) validate.Violations {
	return checkMedia(spec, d.Find)
}

func checkMedia(spec *droverv1.VirtualMachineSpec, find func(droverv1.Kind, string) object.Typed) (violations validate.Violations) {
	for i, disk := range spec.GetDisks() {
		image, _ := find(state.KindImage, disk.GetImage()).(*droverv1.Image)
		needed, _ := quantity.ParseBytes(image.GetSpec().GetSize())
		if size, err := quantity.ParseBytes(disk.GetSize()); err == nil && size < needed {
			violations = append(violations, validate.Violation{
				Field: fmt.Sprintf("spec.disks[%d].size", i), Message: fmt.Sprintf("must be at least the image's, %d MiB", needed.WholeMiB()),
			})
		}
	}
	for i, cdrom := range spec.GetCdroms() {
		image, _ := find(state.KindImage, cdrom.GetImage()).(*droverv1.Image)
		if image.GetSpec().GetFormat() == droverv1.DiskFormat_DISK_FORMAT_QCOW2 {
			violations = append(violations, validate.Violation{
				Field: fmt.Sprintf("spec.cdroms[%d].image", i), Message: "is a qcow2 disk, and not an ISO file",
			})
		}
	}
	return violations
}
