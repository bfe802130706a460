package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Site finds a VM's volumes and networks on this host, fetches the images of its CD-ROMs, and writes its cloud-init seed.
func (h *Host) Site(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) (*domain.Site, error) {
	return h.IncomingSite(ctx, vm, facts, nil, h.store.Grant)
}

// IncomingSite is Site for a guest that runs elsewhere. live has its devices, so that ejected discs are skipped. grant is called for
// each of its files that QEMU has to open.
func (h *Host) IncomingSite(
	ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts, live *domain.Devices, grant storage.Granter,
) (*domain.Site, error) {
	libvirt := hazard.ParseVersion(facts.LibvirtVersion)
	site := &domain.Site{
		Accelerator:           h.config.Accelerator,
		CPU:                   &facts.CPU,
		ConsoleLog:            h.config.Logs.Console(vm.GetName(), vm.GetUid()),
		Sources:               map[string]domain.Source{},
		Bridges:               map[string]string{},
		SecurityDriver:        facts.Platform.GetSecurityDriver(),
		AdoptedElsewhere:      h.AdoptedElsewhere(vm.GetAdoption()),
		CanKeepVariablesOwner: libvirt >= hazard.V(8, 5, 0),
		CanReportFreePages:    libvirt >= hazard.V(6, 9, 0) && hazard.ParseVersion(facts.QEMUVersion) >= hazard.V(5, 1, 0),
		// Before version 9, nothing that libvirt asks of QEMU needs them.
		HidesNodeCPUs: facts.Platform.GetSecurityDriver() == droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR &&
			libvirt >= hazard.V(9, 0, 0) && libvirt < hazard.V(10, 1, 0),
	}
	// libvirt opens the console's file before it creates the directory.
	if err := os.MkdirAll(filepath.Dir(site.ConsoleLog), 0o755); err != nil {
		return nil, err
	}
	if err := h.findBootFiles(ctx, vm.GetSpec(), site, grant); err != nil {
		return nil, err
	}
	if err := h.findDrives(ctx, vm, live, site, grant); err != nil {
		return nil, err
	}
	for _, nic := range vm.GetSpec().GetInterfaces() {
		bridge, err := h.Bridge(nic.GetNetwork())
		if err != nil {
			return nil, err
		}
		site.Bridges[nic.GetMac()] = bridge
	}
	if h.SplitsCPUs() || vm.GetPinning() != nil {
		site.CPUs = h.cpusForGuests()
	}
	return site, nil
}

// Bridge returns the bridge of a network.
func (h *Host) Bridge(name string) (string, error) {
	network, ok := h.config.Networks[name]
	if !ok {
		return "", fmt.Errorf("the agent's configuration has no network %s", name)
	}
	return network.Bridge, nil
}

func (h *Host) findBootFiles(ctx context.Context, spec *droverv1.VirtualMachineSpec, site *domain.Site, grant storage.Granter) (err error) {
	site.Kernel, err = h.existingFile(ctx, spec.GetBoot().GetKernel())
	if err != nil {
		return err
	}
	site.Initrd, err = h.existingFile(ctx, spec.GetBoot().GetInitrd())
	if err != nil {
		return err
	}
	site.Variables, err = h.store.Path(object.Variables(spec))
	if err != nil {
		return err
	}
	return grant(domain.Source{Path: site.Variables}, os.O_RDWR)
}

// existingFile returns the path of a volume that must be a file and must exist, or "" if volume is nil.
func (h *Host) existingFile(ctx context.Context, volume *droverv1.Volume) (string, error) {
	path, err := h.store.Path(volume)
	if err == nil && volume != nil {
		_, err = h.store.Locate(ctx, volume)
	}
	return path, err
}

func (h *Host) findDrives(
	ctx context.Context, vm *nodev1.Assignment, live *domain.Devices, site *domain.Site, grant storage.Granter,
) (err error) {
	for _, drive := range domain.Drives(vm) {
		if live != nil && drive.CDROM != nil && len(live.LayersAt(drive.Target)) == 0 {
			continue
		}
		site.Sources[drive.Target], err = h.store.DriveSource(ctx, vm, drive, grant)
		if err != nil {
			return err
		}
	}
	// A change without a volume is to a disk that an adopted domain has outside the pools.
	for _, change := range vm.GetDriveChanges() {
		if change.GetVolume() != "" {
			continue
		}
		site.Sources[change.GetDrive()], err = h.store.ChangedSource(ctx, change, "")
		if err != nil {
			return err
		}
	}
	return nil
}

// AdoptedElsewhere reports whether a VM was adopted, and on another host than this one.
func (h *Host) AdoptedElsewhere(adoption *droverv1.Adoption) bool {
	return adoption != nil && adoption.GetHost() != h.config.Name
}

// ProvideFirmware chooses the UEFI image that fits a VM's variables, and creates the variables if they are missing.
// libvirt could not create them on a server that squashes root. A nil image leaves the choice to libvirt, or to the
// definition of an adopted domain.
func (h *Host) ProvideFirmware(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) (*droverv1.FirmwareImage, error) {
	wanted, variables := proto.CloneOf(vm.GetPlatform().GetFirmware()), object.Variables(vm.GetSpec())
	keepsOwn := vm.GetAdoption() != nil && (!h.AdoptedElsewhere(vm.GetAdoption()) || wanted == nil)
	switch {
	case keepsOwn, len(facts.Platform.GetFirmware()) == 0, wanted == nil && variables == nil:
		return nil, nil
	case variables == nil:
		return hazard.Firmware(wanted, facts.Platform, false), nil
	}
	wanted = cmp.Or(wanted, &droverv1.FirmwareImage{SecureBoot: vm.GetSpec().GetBoot().GetSecureBoot()})
	existing, err := h.store.Stat(variables)
	if err == nil {
		wanted.VariablesSize = uint32(existing.Size())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	image := hazard.Firmware(wanted, facts.Platform, false)
	switch {
	case existing == nil && vm.GetSpec().GetBoot().GetSecureBoot() && !image.GetEnrolledKeys():
		return nil, errors.New("no UEFI firmware here has Secure Boot with enrolled keys; install such a build of OVMF")
	case image == nil && existing == nil:
		return nil, nil
	case image == nil:
		return nil, fmt.Errorf("no UEFI firmware here fits its variables %s, of %d bytes; install the build of OVMF that they were made for, "+
			"or name a new volume under boot.variables", storage.Name(variables), existing.Size())
	}
	pool, err := h.store.Pool(variables.GetPool())
	if err != nil {
		return nil, err
	}
	return image, pool.Provide(ctx, variables.GetVolume(), func() (storage.Content, error) {
		return storage.Content{From: storage.Origin{Address: image.GetVariablesTemplate()}}, nil
	})
}

// LimitMemory applies a VM's memory limit, if it has one, to its domain.
func (h *Host) LimitMemory(ctx context.Context, vm *nodev1.Assignment) error {
	if limit := domain.MemoryLimit(vm.GetSpec()); limit > 0 {
		if err := h.hypervisor.LimitMemory(ctx, vm.GetUid(), int64(limit)); err != nil {
			return fmt.Errorf("apply the memory limit: %w", err)
		}
	}
	return nil
}
