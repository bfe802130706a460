package web

import (
	"cmp"
	"fmt"

	"github.com/drover-kvm/drover/pkg/spelling"
)

// alert is something that needs attention.
type alert struct {
	Title, Advice string
	Badge         badge
	Names         []string
	More          int
	// Each name links to Path followed by the name or, if Page is set, to Page.
	Path, Page string
}

// concernStyles says how to show each reason that the leader may give.
var concernStyles = map[string]struct{ noun, title, tone, path, page string }{
	"Restoring":             {"cluster", "%s restored, and waiting for confirmation", "Failed", "", ""},
	"MigrationUnresolved":   {"migration", "%s unresolved", "Failed", "", "/migrations"},
	"FenceFailed":           {"host", "%s could not be fenced", "Failed", "/hosts/", ""},
	"VMConflict":            {"VM", "%s in conflict", "Failed", "/vms/", ""},
	"VMPausedByIOError":     {"VM", "%s paused by an I/O error", "Failed", "/vms/", ""},
	"VMUnresponsive":        {"VM", "%s not answering", "Failed", "/vms/", ""},
	"VMCrashed":             {"VM", "%s crashed", "Failed", "/vms/", ""},
	"VMLeft":                {"VM", "%s moved or saved through libvirt", "Failed", "/vms/", ""},
	"PoolGone":              {"pool", "%s gone", "Failed", "", "/hosts"},
	"PoolHung":              {"pool", "%s not answering", "Failed", "", "/hosts"},
	"PoolNearlyFull":        {"pool", "%s nearly full", "Warning", "", "/hosts"},
	"StrayDomain":           {"host", "%s with a stray domain", "Warning", "/hosts/", ""},
	"DriveChanged":          {"VM", "%s with a changed drive", "Warning", "/vms/", ""},
	"HostNotReady":          {"host", "%s not ready", "Failed", "/hosts/", ""},
	"VMFailed":              {"VM", "%s failed", "Failed", "/vms/", ""},
	"VMPending":             {"VM", "%s pending", "Warning", "/vms/", ""},
	"DrainBlocked":          {"drain", "%s blocked", "Warning", "", "/drains"},
	"NotResilient":          {"host", "N+1 fails for %s", "Warning", "/hosts/", ""},
	"Stranded":              {"VM", "%s stranded", "Warning", "/vms/", ""},
	"WatchdogUnusable":      {"host", "%s with an unusable watchdog", "Warning", "/hosts/", ""},
	"VMLacksSecurityFix":    {"VM", "%s without a security fix", "Warning", "/vms/", ""},
	"MachineTypeDeprecated": {"VM", "%s with a deprecated machine type", "Warning", "/vms/", ""},
	"CertificateEnding":     {"certificate", "%s about to end", "Warning", "/hosts/", ""},
}

func alertsOf(v leaderReport) (alerts []alert) {
	for _, member := range v.members {
		if health := member.GetHealth(); !health.GetHealthy() {
			alerts = append(alerts, alert{
				Title: "Coordinator " + member.GetName() + " is down", Advice: health.GetMessage(), Badge: badgeOf("Failed"),
			})
		}
	}
	for _, c := range v.health.GetConcerns() {
		kind := concernStyles[c.GetReason()] // a later release may have more
		alerts = append(alerts, alert{
			Title:  fmt.Sprintf(cmp.Or(kind.title, c.GetReason()+": %s"), spelling.Count(int(c.GetCount()), cmp.Or(kind.noun, "object"))),
			Advice: c.GetMessage(), Badge: badgeOf(cmp.Or(kind.tone, "Warning")),
			Names: c.GetNames(), More: int(c.GetCount()) - len(c.GetNames()), Path: kind.path, Page: kind.page,
		})
	}
	return alerts
}
