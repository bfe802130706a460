package e2e

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// slow limits the link from one host to another, with tc.
func (c cluster) slow(host, to, rate string) {
	c.Helper()
	c.on(host, "tc", "qdisc", "replace", "dev", c.deviceTo(host, to), "root", "tbf", "rate", rate, "burst", "256k", "latency", "20ms")
}

func TestABusyGuestOnASlowLink(t *testing.T) {
	const link = "320mbit"
	c := upAlone(t, pair())
	web := &ledger{boot: c.boot("web", cpu.HostModel, "a")}

	c.part("on shared storage it loses no write", func(c cluster) {
		c.contains(c.drover("migrate web --dry-run"), "of memory in use", "by a test of the link", "it converges in about")
		c.writing(web, func() { c.drover("migrate web") })
		c.livesOn(web.boot, "b")
	})

	c.check(web.Dirty(c.ctx(), 200<<20, 48<<20))
	c.slow("a", "b", link)
	c.slow("b", "a", link)

	// This is field case P4.
	c.part("by default the migration is given up", func(c cluster) {
		c.contains(c.drover("migrate web --dry-run --bandwidth 10Mi"), "it does not converge")
		c.failed(c.try("migrate web"), 1, "stays on b", "as fast as the link carries it", "500ms is allowed")
		c.livesOn(web.boot, "b")
	})

	c.part("throttling completes it", func(c cluster) {
		c.drover("migrate web --allow-throttling")
		c.livesOn(web.boot, "a")
	})

	// This is field case O4.
	c.part("post-copy completes it, though the link is lost and the source's agent dies", func(c cluster) {
		c.slow("a", "b", "80mbit")
		migration := c.begin(nil, "drover", "migrate", "web", "--allow-post-copy", "--parallel", "2", "--completion-timeout", "5s")
		c.eventually("the guest runs on b", func() bool { return c.copies("web", "b") == "b:running" })
		undo := c.dropPackets("a", "b")
		c.failed(c.try("cancel web"), 1, "it is in post-copy")
		if got := c.copies("web"); got != "a:paused b:running" {
			c.Fatalf("virsh shows %q", got)
		}
		c.kill(lab.Agent("a"))
		c.revive(lab.Agent("a"))
		undo()
		c.slow("a", "b", link)
		r := migration()
		c.contains(c.succeeded(r)+r.stderr, "by post-copy", "so one connection is used")
		c.settled()
		c.livesOn(web.boot, "b")
		c.audit(web)
	})

	c.part("a longest pause is refused beforehand, or kept", func(c cluster) {
		bear := func(pause time.Duration) {
			vm := c.vm("web")
			vm.Metadata.ResourceVersion, vm.Spec.MaxPause = 0, durationpb.New(pause)
			c.succeeded(c.tryApply(vm))
		}
		bear(400 * time.Millisecond)
		c.failed(c.try("migrate web --dry-run"), 1, "it bears 400ms")
		c.failed(c.try("migrate web"), 1, "it bears 400ms")

		const bearable = 5 * time.Second
		bear(bearable)
		documents, err := manifest.Read("the outcome", []byte(c.drover("migrate web -o json")))
		c.check(err)
		m, _ := documents[0].Object.(*droverv1.Migration)
		if pause := m.GetStatus().GetDowntime().AsDuration(); pause == 0 || pause > bearable {
			c.Fatalf("the guest was paused for %s", pause)
		}
		c.livesOn(web.boot, "a")
		c.contains(c.drover("describe migration %s", m.GetMetadata().GetName()), "Forecast:", "of memory in use", "is paused for about")
	})
}
