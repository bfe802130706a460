package inventory_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/inventory"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/manifest"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	attached = droverv1.VolumeState_VOLUME_STATE_ATTACHED
	inUse    = droverv1.VolumeState_VOLUME_STATE_IN_USE
	orphan   = droverv1.VolumeState_VOLUME_STATE_ORPHAN
	unknown  = droverv1.VolumeState_VOLUME_STATE_UNKNOWN
)

func host(name, status string) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: Host, metadata: {name: %s}, status: {%s}}", name, status)
}

func web(spec, status string) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web}, spec: {vcpus: 1, memory: 1Gi, %s}, status: {%s}}",
		spec, status)
}

// clusterWith has the hosts a and b. Each has a pool of its own, and they share nfs, which b also knows as nas.
func clusterWith(t *testing.T, more ...string) *state.State {
	t.Helper()
	documents, err := manifest.Read("test", []byte(strings.Join(append([]string{
		host("a", "level: 3, pools: [{name: nfs, id: n}, {name: own, id: a, local: true}]"),
		host("b", "level: 3, pools: [{name: nas, id: n}, {name: nfs, id: n}, {name: own, id: b, local: true}]"),
	}, more...), "\n---\n")))
	if err != nil {
		t.Fatal(err)
	}
	var description state.Description
	for _, document := range documents {
		description.Objects = append(description.Objects, document.Object)
	}
	s, err := description.State()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func listing(volumes ...*droverv1.VolumeInfo) *nodev1.ListPoolResponse {
	return &nodev1.ListPoolResponse{Volumes: volumes}
}

func TestAVolumeIsAnOrphanOnlyIfNothingNeedsIt(t *testing.T) {
	const (
		onNFS     = "disks: [{pool: nfs, volume: v}]"
		onOwn     = "disks: [{pool: own, volume: v}]"
		onA       = "host: a, pools: [{name: own, id: a, local: true}]"
		moving    = onA + ", operation: {id: o, work: {pool: nfs}, action: {moveDisk: {disk: own/v, pool: nfs}}"
		migration = "{apiVersion: drover/v1, kind: Migration, metadata: {name: m}, spec: {vm: web}, status: {source: a, target: b, %s}}"
	)
	migrated := func(status string) []string { return []string{web(onOwn, onA), fmt.Sprintf(migration, status)} }
	for name, test := range map[string]struct {
		objects    []string
		pool, host string
		want       droverv1.VolumeState
		phrase     string
	}{
		"no VM":                      {nil, "nfs", "a", orphan, ""},
		"a disk":                     {[]string{web(onNFS, "host: a")}, "nfs", "a", attached, ""},
		"by the pool's other name":   {[]string{web(onNFS, "")}, "nas", "b", attached, ""},
		"a namesake in another pool": {[]string{web(onNFS, "")}, "own", "a", orphan, ""},
		"a local disk":               {[]string{web(onOwn, onA)}, "own", "a", attached, ""},
		"a namesake on another host": {[]string{web(onOwn, onA)}, "own", "b", orphan, ""},
		"its VM could boot anywhere": {[]string{web(onOwn, "")}, "own", "b", attached, ""},
		"only the guest has it": {
			[]string{web("", "host: a, runningSpec: {vcpus: 1, memory: 1Gi, "+onNFS+"}")}, "nfs", "a", attached, "",
		},
		"UEFI variables": {[]string{web("boot: {firmware: UEFI, variables: {pool: nfs, volume: v}}", "")}, "nfs", "a", attached, ""},
		"a disc":         {[]string{web("cdroms: [{pool: nfs, volume: v}]", "")}, "nfs", "a", inUse, "a disc of web"},
		"a kernel":       {[]string{web("boot: {kernel: {pool: nfs, volume: v}}", "")}, "nfs", "a", inUse, "web boots from it"},
		"an overlay of someone's": {
			[]string{web("", "driveChanges: [{drive: vda, layers: [{path: /mnt/v}]}]")}, "nfs", "a", inUse, "changed drive vda",
		},
		"the copy of a disk that moves": {[]string{web(onOwn, moving+"}")}, "nfs", "a", inUse, "about to get it"},
		"the move has failed":           {[]string{web(onOwn, moving+", result: {id: o}}")}, "nfs", "a", orphan, ""},
		"the copy of a migration":       {migrated("phase: Migrating"), "own", "b", inUse, "migration m"},
		"its target has yet to tidy up": {migrated("phase: Failed, targetOpen: true"), "own", "b", inUse, "migration m"},
		"the migration is over":         {migrated("phase: Failed"), "own", "b", orphan, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := clusterWith(t, test.objects...)
			listed := []*nodev1.ListPoolResponse{listing(&droverv1.VolumeInfo{Name: "v"})}
			got := inventory.NeedsOf(s).Volumes(inventory.Stores(s, test.pool, test.host)[0], listed, "")[0]
			if got.GetState() != test.want || !strings.Contains(got.GetMessage(), test.phrase) || (got.GetVm() == "web") != (test.want == attached) {
				t.Errorf("got %v, want %s with %q", got, test.want, test.phrase)
			}
		})
	}
}

func TestAHostWithOtherDomainsHasASayAndItsSilenceLeavesDoubt(t *testing.T) {
	s := clusterWith(t, host("c", "level: 3, pools: [{name: nfs, id: n}], foreignDomains: [{name: legacy}]"),
		web("disks: [{pool: nfs, volume: disk}]", ""))
	nfs := inventory.Stores(s, "nfs", "")[0]
	if witnesses := nfs.Witnesses(); nfs.Reader().Name != "a" || len(witnesses) != 1 || witnesses[0].Name != "c" {
		t.Fatalf("%s reads it, and %d other hosts are asked", nfs.Reader().Name, len(witnesses))
	}
	fromA := listing(&droverv1.VolumeInfo{Name: "disk"}, &droverv1.VolumeInfo{Name: "legacy"}, &droverv1.VolumeInfo{Name: "spare"})
	fromC := listing(&droverv1.VolumeInfo{Name: "legacy", Message: "a domain has it"})
	statesAre := func(silent string, listings []*nodev1.ListPoolResponse, want ...droverv1.VolumeState) {
		t.Helper()
		var got []droverv1.VolumeState
		for _, volume := range inventory.NeedsOf(s).Volumes(nfs, listings, silent) {
			got = append(got, volume.GetState())
		}
		if !slices.Equal(got, want) {
			t.Errorf("the volumes are %v, want %v", got, want)
		}
	}
	statesAre("", []*nodev1.ListPoolResponse{fromA, fromC}, attached, inUse, orphan)
	statesAre("c", []*nodev1.ListPoolResponse{fromA}, attached, unknown, unknown)
}

func TestAQCOW2FileThatIsAttachedAsRawIsPointedOut(t *testing.T) {
	s := clusterWith(t, web("disks: [{pool: nfs, volume: misread}, {pool: nfs, volume: right, format: qcow2}]", ""))
	listed := listing(&droverv1.VolumeInfo{Name: "misread", Format: diskimage.QCOW2},
		&droverv1.VolumeInfo{Name: "right", Format: diskimage.QCOW2})
	got := inventory.NeedsOf(s).Volumes(inventory.Stores(s, "nfs", "")[0], []*nodev1.ListPoolResponse{listed}, "")
	if !strings.Contains(got[0].GetMessage(), "attached as raw") || got[1].GetMessage() != "" {
		t.Errorf("got %v", got)
	}
}

func TestASharedPoolIsListedOnceAndALocalOneForEachHost(t *testing.T) {
	s := clusterWith(t, host("c", "poolProblems: [{pool: nfs, id: n, message: hung}, {pool: tape, message: gone}]"))
	var got []string
	for _, store := range inventory.Stores(s, "", "") {
		got = append(got, strings.TrimSpace(fmt.Sprintln(store, len(store.Hosts), store.Problem)))
	}
	if want := []string{"pool nas 1", "pool nfs 3", "pool own of a 1", "pool own of b 1", "pool tape 1 gone"}; !slices.Equal(got, want) {
		t.Errorf("the stores are %q, want %q", got, want)
	}
}
