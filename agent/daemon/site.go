package daemon

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *agent) pool(name string) (storage.Pool, error) {
	pool, ok := a.config.Pools[name]
	if !ok {
		return nil, fmt.Errorf("the agent's configuration has no pool %s", name)
	}
	return pool, nil
}

// directory is pool for what has to be a file.
func (a *agent) directory(name string) (storage.Directory, error) {
	pool, err := a.pool(name)
	dir, ok := pool.(storage.Directory)
	if err == nil && !ok {
		err = fmt.Errorf("pool %s is not a directory, as kernels and UEFI variables need; name another under boot", name)
	}
	return dir, err
}

type volumeName interface {
	GetPool() string
	GetVolume() string
}

func (a *agent) locate(ctx context.Context, volume volumeName) (domain.Source, error) {
	pool, err := a.pool(volume.GetPool())
	if err != nil {
		return domain.Source{}, err
	}
	return pool.Locate(ctx, volume.GetVolume())
}

// file returns the path of a volume that need not exist, or "" for none.
func (a *agent) file(volume volumeName) (string, error) {
	if volume.GetPool() == "" {
		return "", nil
	}
	dir, err := a.directory(volume.GetPool())
	if err != nil {
		return "", err
	}
	return dir.File(volume.GetVolume())
}

// bootFile is file for a volume that has to exist.
func (a *agent) bootFile(ctx context.Context, volume *droverv1.Volume) (string, error) {
	path, err := a.file(volume)
	if err == nil && volume != nil {
		_, err = a.locate(ctx, volume)
	}
	return path, err
}

// site finds a VM's volumes and networks on this host, and gets its CD-ROMs' images and its seed ready.
// live has the drives of a guest that runs, whose discs may have been ejected. It is nil for one that boots.
func (a *agent) site(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts, live *domain.Devices) (site *domain.Site, err error) {
	spec := vm.GetSpec()
	site = &domain.Site{
		Accelerator: a.config.Accelerator, CPU: &facts.CPU, ConsoleLog: a.consoleLog(vm.GetName(), vm.GetUid()),
		Sources: map[string]domain.Source{}, Bridges: map[string]string{}, SecurityDriver: facts.Platform.GetSecurityDriver(), Away: a.isAway(vm),
		LeavesVariables: hazard.ParseVersion(facts.LibvirtVersion) >= hazard.V(8, 5, 0),
	}
	// libvirt makes the directory only after it has opened the console's file.
	if err := os.MkdirAll(filepath.Dir(site.ConsoleLog), 0o755); err != nil {
		return nil, err
	}
	if site.Kernel, err = a.bootFile(ctx, spec.GetBoot().GetKernel()); err != nil {
		return nil, err
	}
	if site.Initrd, err = a.bootFile(ctx, spec.GetBoot().GetInitrd()); err != nil {
		return nil, err
	}
	if site.Variables, err = a.file(object.Variables(spec)); err != nil {
		return nil, err
	}
	if err := a.grant(domain.Source{Path: site.Variables}, os.O_RDWR); err != nil {
		return nil, err
	}
	for _, drive := range domain.Drives(vm) {
		if live != nil && drive.CDROM != nil && len(layersAt(*live, drive.Target)) == 0 {
			continue
		}
		if site.Sources[drive.Target], err = a.driveSource(ctx, vm, drive); err != nil {
			return nil, err
		}
	}
	for _, change := range vm.GetDriveChanges() {
		if change.GetVolume() != "" {
			continue
		}
		if site.Sources[change.GetDrive()], err = a.chainOf(ctx, change, ""); err != nil {
			return nil, err
		}
	}
	for _, nic := range spec.GetInterfaces() {
		network, ok := a.config.Networks[nic.GetNetwork()]
		if !ok {
			return nil, fmt.Errorf("the agent's configuration has no network %s", nic.GetNetwork())
		}
		site.Bridges[nic.GetMac()] = network.Bridge
	}
	return site, nil
}

func (a *agent) driveSource(ctx context.Context, vm *nodev1.Assignment, drive domain.Drive) (source domain.Source, err error) {
	switch change := changeOf(vm, drive.Disk); {
	case change != nil:
		return a.chainOf(ctx, change, drive.Disk.GetPool())
	case drive.Disk != nil:
		source, err = a.locate(ctx, drive.Disk)
		if err == nil && vm.GetAdoption() != nil && drive.Disk.GetFormat() == diskimage.QCOW2 {
			err = a.grantChain(drive.Disk, source.Path)
		}
	case drive.CDROM == nil:
		source.Path, err = a.config.Media.PutSeed(vm.GetUid(), vm.GetVm(), vm.GetSpec().GetCloudInit())
	case drive.CDROM.GetImage() != "":
		if source.Path, err = a.fetchImage(ctx, vm.GetImages()[drive.CDROM.GetImage()]); err != nil {
			return source, passing{err}
		}
		return source, nil
	default:
		if source, err = a.locate(ctx, drive.CDROM); err != nil {
			return source, err
		}
		return source, a.grant(source, os.O_RDONLY)
	}
	if err != nil {
		return source, err
	}
	return source, a.grant(source, os.O_RDWR)
}

// checkUndefined refuses a host whose libvirt could start an adopted VM by itself.
func (a *agent) checkUndefined(ctx context.Context, vm *nodev1.Assignment) error {
	if vm.GetAdoption() == nil {
		return nil
	}
	foreigners, err := a.hypervisor.Foreign(ctx)
	if i := slices.IndexFunc(foreigners, func(f hypervisor.Foreigner) bool { return f.UUID == vm.GetUid() }); i >= 0 {
		return fmt.Errorf("its libvirt has a definition of the domain, and could start it a second time; run virsh undefine %s there", foreigners[i].Name)
	}
	return err
}

// removeSeed is for a guest that is no longer here. The seed can hold secrets.
func (a *agent) removeSeed(uid string) {
	if err := a.config.Media.RemoveSeed(uid); err != nil {
		a.logger.Warn("cannot remove a cloud-init seed", "error", err)
	}
}
