package scheduler

import "github.com/drover-kvm/drover/coordinator/usage"

// Heat is the score that avoids hosts whose guests would be short of CPU or memory, in a cluster that balances by usage.
const Heat Rule = "heat"

// warmScore is the best rating of a host that is not cool. With the weight of Heat, it puts such a host behind every cool one.
const warmScore = maxScore * 3 / 4

// Measure has the fleet go by some load from now on, in place of any that its state has.
func (f *Fleet) Measure(measured *usage.Snapshot) { f.usage = measured }

func avoidsHeat(v *subject) bool { return v.fleet.usage != nil && v.state.BalancesByUsage() }

// rateHeat rates a host that has not been measured as cool, so that a new one gets VMs.
func rateHeat(v *subject, hosts []*host, ratings []int64) {
	measured := v.fleet.usage
	cool, claim := usage.LimitsOf(v.state.RebalanceSpec(nil)).Cool, measured.VM(v.name).Claim
	for i, h := range hosts {
		ratings[i] = maxScore
		if tally, known := h.Tally(measured); known && tally.Plus(claim).Peak() > cool {
			ratings[i] = int64(warmScore * cool / tally.Plus(claim).Peak())
		}
	}
}
