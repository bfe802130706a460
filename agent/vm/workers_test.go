package vm

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestADiscIsPolledWithoutAskingLibvirt(t *testing.T) {
	withFixture(t, func(f *fixture) {
		disc := filepath.Join(f.pool.Path, "install.iso")
		f.check(os.WriteFile(disc, []byte("first"), 0o644))
		f.guest.devices = `<disk type="file" device="cdrom"><source file="` + disc + `"/><target dev="sda"/><readonly/></disk>`
		vm := web()
		vm.Spec.Cdroms = []*droverv1.CDROM{{Pool: "pool", Volume: "install.iso"}}
		f.assign(vm)

		time.Sleep(10 * host.RefreshInterval)
		files, looks := f.seen().GetPlatform().GetFiles(), 0
		f.guest.with(func() { looks = f.guest.looks })
		if len(files) != 1 || files[0].GetAbsent() || looks != 1 {
			f.Fatalf("after %d looks, the guest's files are %v", looks, files)
		}
		f.check(os.Remove(disc))
		time.Sleep(host.RefreshInterval)
		if files := f.seen().GetPlatform().GetFiles(); len(files) != 1 || !files[0].GetAbsent() {
			f.Errorf("after the disc was deleted, the guest's files are %v", files)
		}
	})
}

func TestADomainIsAStrayOnlyWhileNothingElseReportsOnIt(t *testing.T) {
	withFixture(t, func(f *fixture) {
		go func() { _ = f.workers.KeepStraysCurrent(f.ctx, func() {}) }()
		expectStrays := func(when string, want int) {
			synctest.Wait()
			if report, _ := f.workers.Report(); len(report.GetStrays()) != want {
				f.Errorf("%s, the strays are %v", when, report.GetStrays())
			}
		}
		expectStrays("before any assignment", 1)
		f.workers.BeginHandover(webUID)()
		expectStrays("during a hand-over", 0)
		f.workers.EndHandover(webUID)
		expectStrays("after the hand-over", 1)
		f.assign(web())
		expectStrays("with a worker", 0)
		f.assign()
		expectStrays("after its worker has retired", 1)
	})
}

func TestARollCallIsAnsweredByANewListingAndOnlyOnItsOwnStream(t *testing.T) {
	withFixture(t, func(f *fixture) {
		answered := func() uint64 {
			synctest.Wait()
			_, number := f.workers.Report()
			return number
		}
		f.workers.RollCall(5)
		if answered() != 0 {
			f.Error("it was answered without a listing")
		}
		go func() { _ = f.workers.KeepStraysCurrent(f.ctx, func() {}) }()
		if answered() != 5 {
			f.Error("the listing has not answered it")
		}
		f.workers.LeaderLost()
		if answered() != 0 {
			f.Error("the next leader would get the answer")
		}
	})
}

func TestNothingIsReportedOfDomainsWhileLibvirtIsDown(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.assign(web())
		f.workers.LibvirtLost()
		f.workers.LookAgain()
		if seen := f.seen(); seen != nil {
			f.Errorf("the report still has %v", seen)
		}
		f.workers.LibvirtReady(new(hypervisor.Facts))
		if seen := f.seen(); seen.GetState() != domainRunning {
			f.Errorf("once libvirt is back, the report has %v", seen)
		}
	})
}
