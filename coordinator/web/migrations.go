package web

import (
	"net/http"
	"slices"
	"time"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// shownPlots is how many ended migrations keep their plots on the page.
const shownPlots = 2

type migrationsPage struct {
	Active, Recent, Past []move
	MoreActive           int
	Pager                pager
	// Median and Longest are of the downtimes of all the migrations that the cluster keeps.
	Median, Longest time.Duration
}

// move is a migration, with what this dashboard has seen of it.
type move struct {
	*droverv1.Migration
	Progress *droverv1.MigrationProgress
	Plot     *plot
}

// Percent is how much of the memory and the disks is on the target.
func (m move) Percent() int {
	total := m.Progress.GetTotalBytes() + m.Progress.GetDiskTotalBytes()
	return percent(total-min(m.Progress.GetRemainingBytes()+m.Progress.GetDiskRemainingBytes(), total), total)
}

// Took returns the duration of a migration that has ended.
func (m move) Took() string {
	return formatDuration(m.GetStatus().GetEndTime().AsTime().Sub(m.GetMetadata().GetCreationTimestamp().AsTime()))
}

// Cancellable is true until the hosts have begun to hand the guest over.
func (m move) Cancellable() bool {
	status := m.GetStatus()
	return status.GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_MIGRATING && status.GetAbort() == 0 && !status.GetHandedOver() &&
		!status.GetPostCopy()
}

func (d *Dashboard) migrationsPage(r *http.Request, p *view) (page migrationsPage, _ error) {
	moveOf := func(m *droverv1.Migration) move {
		samples := d.mirror.plots.of(m)
		if len(samples) == 0 {
			return move{Migration: m}
		}
		return move{m, samples[len(samples)-1], plotOf(samples)}
	}
	active := slices.SortedStableFunc(p.ActiveMigrations(), latestFirst)
	for _, m := range active[:min(len(active), rowsPerPage)] {
		page.Active = append(page.Active, moveOf(m))
	}
	page.MoreActive = len(active) - len(page.Active)
	var downtimes []time.Duration
	for i, m := range p.past {
		if m.GetStatus().GetDowntime() != nil {
			downtimes = append(downtimes, m.GetStatus().GetDowntime().AsDuration())
		}
		page.Past = append(page.Past, move{Migration: m})
		if i < shownPlots && moveOf(m).Plot != nil {
			page.Recent = append(page.Recent, moveOf(m))
		}
	}
	slices.Sort(downtimes)
	if len(downtimes) > 0 {
		page.Median = downtimes[len(downtimes)/2]
		page.Longest = downtimes[len(downtimes)-1]
	}
	page.Past, page.Pager = paged(r, page.Past, rowsPerPage/2)
	return page, nil
}
