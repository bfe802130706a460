package daemon

import (
	"fmt"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *agent) pool(name string) (storage.Pool, error) {
	pool, ok := a.config.Pools[name]
	if !ok {
		return pool, fmt.Errorf("the agent's configuration has no pool %s", name)
	}
	return pool, nil
}

// volume returns "" for a volume that is not asked for.
func (a *agent) volume(poolName, volume string) (string, error) {
	if poolName == "" {
		return "", nil
	}
	pool, err := a.pool(poolName)
	if err != nil {
		return "", err
	}
	return pool.Find(volume)
}

// site finds a VM's volumes and networks on this host.
func (a *agent) site(spec *droverv1.VirtualMachineSpec, facts *hypervisor.Facts) (site *domain.Site, err error) {
	site = &domain.Site{Accelerator: a.config.Accelerator, CPU: &facts.CPU}
	kernel, initrd := spec.GetBoot().GetKernel(), spec.GetBoot().GetInitrd()
	if site.Kernel, err = a.volume(kernel.GetPool(), kernel.GetVolume()); err != nil {
		return nil, err
	}
	if site.Initrd, err = a.volume(initrd.GetPool(), initrd.GetVolume()); err != nil {
		return nil, err
	}
	for _, disk := range spec.GetDisks() {
		path, err := a.volume(disk.GetPool(), disk.GetVolume())
		if err != nil {
			return nil, err
		}
		site.Disks = append(site.Disks, domain.DiskFile{Path: path, Direct: storage.Direct(path)})
	}
	for _, nic := range spec.GetInterfaces() {
		bridge, ok := a.config.Bridges[nic.GetNetwork()]
		if !ok {
			return nil, fmt.Errorf("the agent's configuration has no network %s", nic.GetNetwork())
		}
		site.Bridges = append(site.Bridges, bridge)
	}
	return site, nil
}

// provideDisks makes the blank disks that a spec gives a size for.
func (a *agent) provideDisks(spec *droverv1.VirtualMachineSpec) error {
	return a.eachDisk(spec, func(pool storage.Pool, disk *droverv1.Disk) error {
		if disk.GetSize() == "" {
			return nil
		}
		size, err := quantity.ParseBytes(disk.GetSize())
		if err != nil {
			return err
		}
		return pool.Provide(disk.GetVolume(), size)
	})
}

func (a *agent) eachDisk(spec *droverv1.VirtualMachineSpec, visit func(storage.Pool, *droverv1.Disk) error) error {
	for _, disk := range spec.GetDisks() {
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
