package inprocess_test

import (
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var twoHosts = inprocess.Options{Coordinators: 1, Hosts: 2}

// moveToFate boots a guest, and begins its migration to a host on which it meets a fate.
func moveToFate(c *cluster, fate model.Fate, prepare ...func(*inprocess.VM)) (*inprocess.VM, *inprocess.Host, *inprocess.Migration) {
	web := c.Boot("web")
	target := c.HostOtherThan(web.RunsOn())
	for _, step := range prepare {
		step(web)
	}
	target.SetFate(fate)
	return web, target, web.Migrate(target)
}

func awaitSeen(c *cluster, m *inprocess.Migration, want droverv1.SurvivalOutcome, phrase string) {
	c.Helper()
	if seen := m.AwaitSurvival(want); !strings.Contains(seen.GetMessage(), phrase) {
		c.Errorf("%q is missing from %v", phrase, seen)
	}
}

func TestAMigrationRecordsWhatBecameOfItsGuest(t *testing.T) {
	t.Parallel()
	pause := func(v *inprocess.VM) {
		v.VirshSuspend()
		v.AwaitCondition(droverv1.ConditionType_CONDITION_TYPE_PAUSED)
	}
	asIs, busy, withAgent := func(*inprocess.VM) {}, func(v *inprocess.VM) { v.SetBusy(true) }, (*inprocess.VM).StartGuestAgent
	for name, story := range map[string]struct {
		fate    model.Fate
		prepare func(*inprocess.VM)
		want    droverv1.SurvivalOutcome
		phrase  string
	}{
		"it lives":                   {model.Lives, asIs, migration.Survived, "balloon"},
		"it lives with an agent":     {model.Lives, withAgent, migration.Survived, "guest agent"},
		"it lives after post-copy":   {model.Lives, busy, migration.Survived, "balloon"},
		"it is idle":                 {model.Idles, asIs, migration.SurvivalUnknown, "idle"},
		"it was paused":              {model.Hangs, pause, migration.SurvivalUnknown, "paused"},
		"it resets":                  {model.Resets, asIs, migration.WasReset, "reset"},
		"it panics":                  {model.Panics, asIs, migration.Died, "panicked"},
		"it panics in post-copy":     {model.Panics, busy, migration.Died, "panicked"},
		"it hangs":                   {model.Hangs, asIs, migration.Died, "balloon"},
		"it hangs with an agent":     {model.Hangs, withAgent, migration.Died, "guest agent"},
		"it hangs after post-copy":   {model.Hangs, busy, migration.Died, "balloon"},
		"its QEMU crashes":           {model.LosesQEMU, asIs, migration.Died, "QEMU ended"},
		"its QEMU ends in post-copy": {model.LosesQEMU, busy, migration.SurvivalUnknown, "post-copy"},
	} {
		subtest(t, name, twoHosts, func(c *cluster) {
			web, _, m := moveToFate(c, story.fate, story.prepare)
			awaitSeen(c, m, story.want, story.phrase)
			c.AwaitRest()
			if web.Boots() != 1 || web.Reboots() != 0 || m.Status().GetPostCopy() != strings.Contains(name, "post-copy") {
				c.Errorf("the guest has booted %d times and been rebooted %d times, by %v", web.Boots(), web.Reboots(), m.Status())
			}
			events, err := c.Admin.Events.ListEvents(c.Context(), new(droverv1.ListEventsRequest))
			c.Check(err)
			wantWarning := story.want == migration.Died || story.want == migration.WasReset
			if strings.Contains(events.String(), "AfterMigration") != wantWarning {
				c.Errorf("the events are %v", events)
			}
		})
	}
}

func TestAQEMUThatIsLostBeforeTheResumeIsADeath(t *testing.T) {
	inprocess.Run(t, twoHosts, func(c *cluster) {
		web, target, m := moveToFate(c, model.Lives)
		target.At(inprocess.Before(handover.Resume), func() { web.KillQEMU(target) })
		m.AwaitPhase(droverv1.MigrationPhase_MIGRATION_PHASE_FAILED)
		awaitSeen(c, m, migration.Died, "QEMU ended")
	})
}

// In each story the guest is silent, so it would be called dead if nothing else happened.
func TestWhatHappensDuringAWatch(t *testing.T) {
	t.Parallel()
	type scene struct {
		*cluster
		web    *inprocess.VM
		target *inprocess.Host
	}
	for name, story := range map[string]struct {
		happen func(scene)
		want   droverv1.SurvivalOutcome
		phrase string
	}{
		"it is stopped":     {func(s scene) { s.Check(s.web.Stop(s.Context())) }, migration.SurvivalUnknown, ""},
		"it is deleted":     {func(s scene) { s.Check(s.web.Delete(s.Context())) }, migration.SurvivalUnknown, ""},
		"it is rebooted":    {func(s scene) { s.Check(s.web.Reboot(s.Context())) }, migration.SurvivalUnknown, "asked"},
		"virsh pauses it":   {func(s scene) { s.web.VirshSuspend() }, migration.SurvivalUnknown, "paused"},
		"virsh saves it":    {func(s scene) { s.web.VirshSave() }, migration.SurvivalUnknown, "saved"},
		"it migrates on":    {func(s scene) { s.web.Migrate(s.HostOtherThan(s.target)) }, migration.SurvivalUnknown, ""},
		"its QEMU hangs":    {func(s scene) { s.web.SetHung(true) }, migration.SurvivalUnknown, "did not answer"},
		"libvirtd dies":     {func(s scene) { s.target.KillLibvirt() }, migration.SurvivalUnknown, "lost touch"},
		"the host dies":     {func(s scene) { s.target.PowerOff() }, migration.SurvivalUnknown, "did not say"},
		"the agent returns": {func(s scene) { s.target.KillAgent(); s.target.StartAgent() }, migration.SurvivalUnknown, "restarted"},
		"the host is fenced": {func(s scene) {
			s.target.PowerOff()
			s.Await("it is fenced", func() bool {
				_, err := s.Admin.Hosts.Fence(s.Context(), &droverv1.FenceRequest{Host: s.target.Name})
				return err == nil
			})
		}, migration.SurvivalUnknown, "fenced"},
		"the leader is away for long": {func(s scene) {
			s.Coordinators[0].Kill()
			time.Sleep(5 * time.Minute)
			s.Coordinators[0].Start()
		}, migration.Died, "silent"},
	} {
		subtest(t, name, twoHosts, func(c *cluster) {
			web, target, m := moveToFate(c, model.Hangs)
			m.AwaitPhase(droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED)
			m.AwaitSurvival(migration.Watching)
			story.happen(scene{c, web, target})
			awaitSeen(c, m, story.want, story.phrase)
		})
	}
}

func TestAMigrationIsKeptWhileItsGuestIsWatched(t *testing.T) {
	inprocess.Run(t, twoHosts, func(c *cluster) {
		_, _, m := moveToFate(c, model.Idles)
		m.AwaitPhase(droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED)
		request := &droverv1.DeleteRequest{Kind: droverv1.Kind_KIND_MIGRATION, Name: m.Name}
		if _, err := c.Admin.Objects.Delete(c.Context(), request); apierror.Reason(err) != apierror.WrongPhase {
			c.Fatalf("deleting it during the watch: %v", err)
		}
		m.AwaitSurvival(migration.SurvivalUnknown)
		_, err := c.Admin.Objects.Delete(c.Context(), &droverv1.DeleteRequest{Kind: request.GetKind(), Name: m.Name})
		c.Check(err)
	})
}
