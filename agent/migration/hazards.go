package migration

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// checkHazards applies the scheduler's rules again, to what the guest needs and this host has right now.
func (t *target) checkHazards(ctx context.Context, facts *hypervisor.Facts) error {
	here := t.host.DescribeMachine(facts)
	reported, _ := t.host.Status()
	here.Pools = reported.GetPools()
	needCopies := slices.DeleteFunc(slices.Clone(t.needs.GetFiles()), func(file *droverv1.File) bool {
		return !hazard.NeedsCopy(file, storage.PoolNamed(here.GetPools(), file.GetPool()))
	})
	here.Files = t.store.DescribeCopies(ctx, needCopies, here.GetPools())

	// The offered XML shows the guest's security label even if the source is too old to report it.
	guest := new(droverv1.GuestPlatform)
	proto.Merge(guest, t.needs)
	guest.SecurityDriver = cmp.Or(domain.SecurityDriver(t.offer.XML), guest.GetSecurityDriver())
	move := hazard.Move{
		Live: true, Guest: guest, CPU: cpu.FromProto(t.given.GetVm().GetCpu()), MachineType: t.given.GetVm().GetMachineType(),
		Target: hazard.Host{Status: here, CPU: facts.CPU}, Overrides: t.given.GetHazards(),
	}
	var reasons []string
	for _, finding := range move.Judge(hazard.Refuse).Findings {
		reasons = append(reasons, finding.Message)
	}
	if len(reasons) > 0 {
		return errors.New(strings.Join(reasons, "; "))
	}
	if settings := proto.CloneOf(t.given.GetSettings()); t.mayDropPostCopy() {
		if report := move.Tune(settings); !settings.GetAllowPostCopy() {
			t.dropPostCopy(report.Findings[0].Message)
		}
	}
	return nil
}

// mayDropPostCopy reports whether post-copy is on, and the source is new enough to understand that the target turns it off.
func (t *target) mayDropPostCopy() bool { return t.mode().PostCopy && t.sourceSentNeeds }

func (t *target) dropPostCopy(why string) {
	t.withoutPostCopy = true
	t.warning = "on " + t.host.Name() + ": " + why
}
