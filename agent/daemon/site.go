package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *agent) consoleLog(name string) string {
	return filepath.Join(a.config.ConsoleDir, filepath.Base(name)+"-serial.log")
}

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

// site finds a VM's volumes and networks on this host, and gets its CD-ROMs' images and its seed ready.
func (a *agent) site(ctx context.Context, vm *nodev1.Assignment, facts *hypervisor.Facts) (site *domain.Site, err error) {
	spec := vm.GetSpec()
	site = &domain.Site{
		Accelerator: a.config.Accelerator, CPU: &facts.CPU, ConsoleLog: a.consoleLog(vm.GetName()),
		Sources: map[string]domain.Source{}, Bridges: map[string]string{},
	}
	// libvirt makes the directory only after it has opened the console's file.
	if err := os.MkdirAll(filepath.Dir(site.ConsoleLog), 0o755); err != nil {
		return nil, err
	}
	for path, volume := range map[*string]*droverv1.Volume{&site.Kernel: spec.GetBoot().GetKernel(), &site.Initrd: spec.GetBoot().GetInitrd(), &site.Variables: object.Variables(spec)} {
		if *path, err = a.file(volume); err == nil && volume != nil && path != &site.Variables {
			_, err = a.locate(ctx, volume)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, drive := range domain.Drives(vm) {
		if site.Sources[drive.Target], err = a.source(ctx, vm, drive, facts); err != nil {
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

func (a *agent) source(ctx context.Context, vm *nodev1.Assignment, drive domain.Drive, facts *hypervisor.Facts) (source domain.Source, err error) {
	switch {
	case drive.Disk != nil:
		source, err = a.locate(ctx, drive.Disk)
	case drive.CDROM == nil:
		source.Path, err = a.config.Media.PutSeed(vm.GetUid(), vm.GetVm(), vm.GetSpec().GetCloudInit())
	case drive.CDROM.GetImage() != "":
		source.Path, err = a.fetchImage(ctx, vm.GetImages()[drive.CDROM.GetImage()])
		return source, err
	default:
		return a.locate(ctx, drive.CDROM)
	}
	// The storage may forbid this and still let QEMU in. If it does not, libvirt says so.
	if user := facts.QEMUUser; err == nil && user != nil && source.Ceph == nil {
		if err := os.Chown(source.Path, user.UID, user.GID); err != nil {
			a.logger.Warn("cannot give a disk to QEMU's user", "error", err)
		}
	}
	return source, err
}

// provideDisks makes the disks that are not there, and that the spec says how to make.
func (w *worker) provideDisks(ctx context.Context, vm *nodev1.Assignment) error {
	return w.eachPool(vm.GetSpec().GetDisks(), func(pool storage.Pool, disk *droverv1.Disk) error {
		if disk.GetSize() == "" && disk.GetImage() == "" {
			return nil
		}
		return pool.Provide(ctx, disk.GetVolume(), func() (content storage.Content, err error) {
			name := disk.GetPool() + "/" + disk.GetVolume()
			if slices.Contains(vm.GetVolumes(), name) {
				return content, fmt.Errorf("the volume %s, which it has run with, is missing; put it back or, to begin afresh, give the disk another volume", name)
			}
			content.Format, w.made = disk.GetFormat(), append(w.made, name)
			if content.Size, _ = quantity.ParseBytes(disk.GetSize()); disk.GetImage() != "" {
				image := vm.GetImages()[disk.GetImage()]
				content.ImageFormat = image.GetSpec().GetFormat()
				content.Image, err = w.fetchImage(ctx, image)
			}
			return content, err
		})
	})
}

// checkAlone refuses a qcow2 disk that names another file. A guest can write such a header to a raw
// disk, and a manifest then call that qcow2, which would give it any file of the host's. What an admin
// has adopted may have backing files.
func (a *agent) checkAlone(vm *nodev1.Assignment) error {
	for _, disk := range vm.GetSpec().GetDisks() {
		if disk.GetFormat() != diskimage.QCOW2 || vm.GetAdoption() != nil {
			continue
		}
		if _, isCeph := a.config.Pools[disk.GetPool()].(storage.RBD); isCeph {
			return fmt.Errorf("pool %s is Ceph's, whose volumes are raw", disk.GetPool())
		}
		path, err := a.file(disk)
		if err == nil {
			err = storage.CheckAlone(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // site says that in its own words
			return fmt.Errorf("the volume %s is refused: %w", disk.GetVolume(), err)
		}
	}
	return nil
}

func (a *agent) eachPool(disks []*droverv1.Disk, visit func(storage.Pool, *droverv1.Disk) error) error {
	for _, disk := range disks {
		pool, err := a.pool(disk.GetPool())
		if err == nil {
			err = visit(pool, disk)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// poolSizes returns the space that a VM's files take in each pool.
func (a *agent) poolSizes(spec *droverv1.VirtualMachineSpec) map[string]uint64 {
	sizes := map[string]uint64{}
	for _, disk := range object.Written(spec) {
		if dir, ok := a.config.Pools[disk.GetPool()].(storage.Directory); ok && dir.Local {
			path, _ := dir.File(disk.GetVolume())
			_, space, _ := storage.Measure(path) // what cannot be measured counts for nothing
			sizes[disk.GetPool()] += space
		}
	}
	return sizes
}

// removeVolumes says which it has kept because something else needs them.
func (a *agent) removeVolumes(ctx context.Context, disks []*droverv1.Disk) (kept []string, err error) {
	if len(disks) == 0 {
		return nil, nil
	}
	foreigners, err := a.hypervisor.Foreign(ctx)
	if err != nil {
		return nil, err
	}
	err = a.eachPool(disks, func(pool storage.Pool, disk *droverv1.Disk) error {
		path, _ := a.file(disk) // Ceph's have none
		for _, other := range foreigners {
			if slices.ContainsFunc(domain.Files(other.XML), func(its string) bool { return storage.SameFile(its, path) }) {
				kept = append(kept, fmt.Sprintf("the domain %s uses %s, so %v", other.Name, disk.GetVolume(), storage.ErrInUse))
				return nil
			}
		}
		err := pool.Remove(ctx, disk.GetVolume())
		if errors.Is(err, storage.ErrInUse) {
			kept, err = append(kept, err.Error()), nil
		}
		return err
	})
	return kept, err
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
