package planner

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WithLeftovers names in a plan what only some hosts have and no step moves: the disks of VMs that do
// not run, images, and stray guests.
func WithLeftovers(plan *droverv1.Plan, s *state.State, hosts []string) *droverv1.Plan {
	// Both have pools by their IDs, and images by their digests.
	here, elsewhere := map[string]bool{}, map[string]bool{}
	for h := range s.Hosts() {
		holdings := elsewhere
		if slices.Contains(hosts, h.Name) {
			holdings = here
			for _, problem := range h.Status().GetPoolProblems() {
				here[problem.GetId()] = true
			}
			for _, name := range h.StrayGuests() {
				plan.StrayGuests = append(plan.StrayGuests, h.Name+"/"+name)
				plan.Evacuation = droverv1.Evacuation_EVACUATION_IMPOSSIBLE
			}
		} else if !h.Ready() {
			continue // it may never be back
		}
		for _, pool := range h.Status().GetPools() {
			holdings[pool.GetId()] = true
		}
		for _, digest := range h.Status().GetImages() {
			holdings[digest] = true
		}
	}
	onlyHere := func(id string) bool { return id != "" && here[id] && !elsewhere[id] }
	for vm := range s.VMs() {
		status := vm.GetStatus()
		pinned := object.HostBound(vm) && slices.Contains(hosts, status.GetLastHost()) ||
			len(status.GetAdoption().GetObstacles()) > 0 && slices.Contains(hosts, status.GetAdoption().GetHost())
		if status.GetHost() == "" && (pinned || slices.ContainsFunc(status.GetPools(), func(pool *droverv1.Pool) bool {
			return onlyHere(pool.GetId())
		})) {
			plan.StoppedVms = append(plan.StoppedVms, vm.GetMetadata().GetName())
		}
	}
	for image := range state.All[*droverv1.Image](s) {
		if onlyHere(image.GetSpec().GetSha256()) {
			plan.LastImages = append(plan.LastImages, image.GetMetadata().GetName())
		}
	}
	return plan
}
