package inprocess_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess"
)

func TestAVMBootsStopsAndBootsAgain(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web")
		c.Check(web.Stop(c.Context()))
		web.AwaitPhase(stopped)
		expect(c, "the copies of a stopped VM", len(web.Copies()), 0)

		c.Check(web.Start(c.Context()))
		web.AwaitRunning()
		expect(c, "the boots", web.Boots(), 2)
		c.AwaitRest()
	})
}

var bootPoints = []inprocess.Point{
	inprocess.BeforeCreate, inprocess.AfterCreate, inprocess.AfterMark, inprocess.BeforeResume, inprocess.AfterResume,
}

var oneHost = inprocess.Options{Coordinators: 1, Hosts: 1}

func TestABootThatIsInterruptedAtAnyPointHappensOnce(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*host){"agent killed": (*host).KillAgent, "libvirtd killed": (*host).KillLibvirt} {
		subtest(t, name, oneHost, func(c *cluster) {
			h := c.Hosts[0]
			for i, point := range bootPoints {
				guest := c.VM("vm" + string(rune('a'+i)))
				reached := h.At(point, func() { fault(h) })
				c.Check(guest.Create(c.Context()))
				c.Await("the boot is interrupted", reached)

				c.Repair()
				c.AwaitRest()
				expectUndisturbed(c, guest, h)
			}
		})
	}
}

func TestAnAgentStartsNothingFromItsJournal(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		h, web := c.Hosts[0], c.VM("web")
		reached := h.At(inprocess.BeforeResume, h.KillAgent)
		c.Check(web.Create(c.Context()))
		c.Await("the boot is journalled", reached)

		c.Isolate(h.Name)
		h.StartAgent()
		time.Sleep(time.Minute)
		expectPausedOn(c, web, h)

		c.Heal()
		web.AwaitRunning()
		expectUndisturbed(c, web, h)
	})
}

func TestAGenerationIsNotBootedTwiceIfItsQEMUDiesUnseen(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		h, web := c.Hosts[0], c.VM("web")
		reached := h.At(inprocess.AfterResume, h.KillAgent)
		c.Check(web.Create(c.Context()))
		c.Await("the guest has run", reached)

		web.KillQEMU(h)
		h.StartAgent()
		web.AwaitPhase(crashed)
		expect(c, "the boots", web.Boots(), 1)
	})
}

func TestGuestsOutliveEveryProcessOfDroverAndLibvirt(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		web := c.Boot("web", inprocess.HighlyAvailable)
		h := web.RunsOn()
		for _, coordinator := range c.Coordinators {
			coordinator.Kill()
		}
		for _, h := range c.Hosts {
			h.KillAgent()
			h.KillLibvirt()
		}
		time.Sleep(5 * time.Minute)

		c.Repair()
		time.Sleep(time.Minute) // longer than a fence takes
		c.AwaitRest()
		expectUndisturbed(c, web, h)
	})
}

func TestOnlyAHighlyAvailableVMIsRestartedWhenItsQEMUDies(t *testing.T) {
	inprocess.Run(t, oneHost, func(c *cluster) {
		web, batch := c.Boot("web", inprocess.HighlyAvailable), c.Boot("batch")
		web.KillQEMU(c.Hosts[0])
		batch.KillQEMU(c.Hosts[0])
		c.AwaitRest()
		expect(c, "the boots of web", web.Boots(), 2)
		expect(c, "the phase of batch", batch.Stored().GetStatus().GetPhase(), crashed)
	})
}
