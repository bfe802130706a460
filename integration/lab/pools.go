package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/drover-kvm/drover/integration/lab/kernel"
)

// LocalPoolDir returns the directory of a host's LocalPool. A machine has MachineLocalPoolDir instead.
func (l *Lab) LocalPoolDir(host string) string { return l.dir.host(host, localPoolDir) }

// fillPool puts the guest's kernel and initial RAM disk into the pool.
func (l *Lab) fillPool(ctx context.Context, o Options) error {
	source := kernel.Dir(o.KernelDir)
	if source == "" {
		source = kernel.Dir(filepath.Join(o.BinDir, "lab-kernel"))
		if !source.Complete() {
			source = kernel.Dir(l.dir.path(kernelDir))
		}
	}
	if !source.Complete() {
		o.Log.Info("fetching the guest's kernel with apt")
		if err := source.Fetch(ctx); err != nil {
			return err
		}
	}
	image, err := os.ReadFile(source.Image())
	if err != nil {
		return err
	}
	initrd, err := source.Initrd(filepath.Join(o.BinDir, guestProgram))
	if err != nil {
		return err
	}
	if err := os.Mkdir(l.PoolDir(), 0o755); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(l.dir.path(poolDir, kernelVolume), image, 0o644),
		os.WriteFile(l.dir.path(poolDir, initrdVolume), initrd, 0o644),
	)
}

// PoolDir is where the machine finds the volumes of the storage pool that all hosts share.
// In a lab of machines they are in MachinePoolDir, on NFS.
func (l *Lab) PoolDir() string { return l.dir.path(poolDir) }
