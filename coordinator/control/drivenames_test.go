package control_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// drives returns part of a spec. A word that ends in .iso is a disc, "seed" is a cloud-init seed, and any other is a disk.
func drives(words string) string {
	var disks, discs []string
	seed := ""
	for _, word := range strings.Fields(words) {
		switch volume := "{pool: shared, volume: " + word + "}"; {
		case word == "seed":
			seed = ", cloudInit: {userData: x}"
		case strings.HasSuffix(word, ".iso"):
			discs = append(discs, volume)
		default:
			disks = append(disks, volume)
		}
	}
	return fmt.Sprintf("disks: [%s], cdroms: [%s]%s", strings.Join(disks, ", "), strings.Join(discs, ", "), seed)
}

// drivesAre checks the names that the agent of web is given.
func (c *cluster) drivesAre(want string) {
	c.Helper()
	assignment := control.Assignments(c.state, c.state.VM("web").GetStatus().GetHost()).GetVms()[0]
	var targets []string
	for _, name := range object.DriveNames(assignment.GetSpec(), nil, assignment.GetDriveNames()) {
		targets = append(targets, name.GetTarget())
	}
	if got := strings.Join(targets, " "); got != want {
		c.Fatalf("the drives are %s, want %s", got, want)
	}
}

func (c *cluster) restartWith(words string) {
	c.Helper()
	c.ok(c.apply(vm("web", "1Gi", drives(words))))
	c.power("web", false)
	c.sees("web", domainStopped)
	if state.WorkOf(c.state.VM("web")) != nil { // the stop has come before a new disk was plugged in
		c.workEnds("web", outcomeFailure, &nodev1.WorkResult{Interrupted: true})
	}
	c.power("web", true)
	c.sees("web", domainRunning)
}

func (c *cluster) downgrade(host string) {
	c.facts[host].Level = 0
	c.report(host, new(nodev1.Report))
}

func TestADriveKeepsItsNameUnlessTheOrderForbids(t *testing.T) {
	for name, test := range map[string]struct{ before, after, want string }{
		"nothing changes":            {"a b x.iso seed", "a b x.iso seed", "vda vdb sda vdc"},
		"a disk is removed":          {"a b c seed", "a c seed", "vda vdc vdd"},
		"the first disc is removed":  {"x.iso y.iso", "y.iso", "sdb"},
		"a disk is replaced":         {"a b c", "a new c", "vda vdb vdc"},
		"a disk is added":            {"a b seed", "a b new seed", "vda vdb vdc vdd"},
		"a new disk is to be booted": {"a b", "new a b", "vda vdb vdc"},
		"two disks are swapped":      {"a b", "b a", "vdb vdc"},
		"two drives have one disc":   {"x.iso x.iso y.iso", "x.iso y.iso", "sda sdc"},
		"the SATA ports run out":     {"w.iso x.iso y.iso z.iso", "z.iso 1.iso 2.iso 3.iso", "sda sdb sdc sdd"},
	} {
		t.Run(name, func(t *testing.T) {
			c := ranked(t, "8Gi")
			c.run("web", "1Gi", drives(test.before), "a")
			c.restartWith(test.after)
			c.drivesAre(test.want)
		})
	}
}

func TestAVMOfTheFirstReleaseKeepsTheNamesThatItHad(t *testing.T) {
	c := firstRelease(t)
	c.join("a", "Nehalem", "8Gi")
	c.run("web", "1Gi", drives("a b c seed"), "a")
	c.raiseLevel()
	c.drivesAre("vda vdb vdc vdd")
	c.ok(c.apply(vm("web", "1Gi", drives("a c seed"))))
	c.drivesAre("vda vdb vdc vdd") // until it boots again
	c.restartWith("a c seed")
	c.drivesAre("vda vdc vdd")
}

func TestAnAgentOfTheFirstReleaseGetsOnlyNamesThatItWouldGuess(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.downgrade("b")
	c.run("web", "1Gi", drives("a b c"), "a")
	c.move("web", "b")
	c.move("web", "a")

	c.restartWith("a c")
	c.is("web", "Running on a")
	_, err := c.migrate("web", "b")
	c.refused(err, apierror.NoFeasibleHost, "its agent is too old")

	// A boot there names the drives by position again.
	c.downgrade("a")
	c.restartWith("a c")
	c.drivesAre("vda vdb")
}
