package usage

import (
	"maps"
	"math"
	"time"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// stale is how long a sample stays current beyond the time that it covers. An agent sends one every ten seconds.
	stale = time.Minute
	// Guests wait a little on any host, or because of a quota, and a move would not help that. So their waits count as demand only
	// as the host's CPUs go from busy to full.
	busy, full = 0.85, 0.97
	// Guests that are short of CPU now should not wait for a long mean to rise. On their host, a mean over a window that is this many
	// times shorter counts too.
	urgency = 6
)

// Book has a fading mean for each guest and host, in a few words each. The zero value is empty. Only one goroutine may use it at a time.
type Book struct {
	// vms is by UID, so a guest keeps its history when it moves.
	vms   map[string]*vmPage
	hosts map[string]*hostPage
}

type vmPage struct {
	mean
	recent mean
	vm     *droverv1.VirtualMachine
	latest *nodev1.GuestLoad
}

type hostPage struct {
	mean
	// shortfall is the recent mean of how many more CPUs were wanted than there are. It is negative if some were idle.
	shortfall mean
	latest    *nodev1.LoadSample
}

// mean weighs samples less as they age. Their average age is that of a plain mean over the window.
type mean struct {
	cpu, memory, weight float64
	span                time.Duration
	// time is when the latest sample arrived, and covered how long a time that one is of.
	time    time.Time
	covered time.Duration
}

func (m *mean) add(cpu, memory float64, covered, window time.Duration, now time.Time) {
	if !m.current(now.Add(-covered)) {
		*m = mean{}
	}
	kept := math.Exp(-2 * covered.Seconds() / window.Seconds())
	m.cpu, m.memory, m.weight = kept*m.cpu+(1-kept)*cpu, kept*m.memory+(1-kept)*memory, kept*m.weight+(1-kept)
	m.span, m.time, m.covered = min(m.span+covered, window), now, covered
}

func (m *mean) current(now time.Time) bool { return now.Sub(m.time) <= m.covered+stale }

func (m *mean) value() quantity.Resources {
	return quantity.Resources{CPU: quantity.MilliCPU(m.cpu/m.weight + 0.5), Memory: quantity.Bytes(m.memory/m.weight + 0.5)}
}

func (m *mean) history(window time.Duration) History {
	return History{Span: m.span, Sustained: m.span >= min(enough, window), Time: m.time}
}

// Origin is what a Book has to know of the host that has sent a sample.
type Origin struct {
	Host string
	// SharedCPUs is what its guests without dedicated CPUs share.
	SharedCPUs quantity.MilliCPU
	// Guests is how many QEMUs it should have, those of migrations included.
	Guests int
	// VM returns nil unless the VM with that UID is the host's.
	VM func(uid string) *droverv1.VirtualMachine
}

// Add takes in a sample.
func (b *Book) Add(from Origin, sample *nodev1.LoadSample, window time.Duration, now time.Time) {
	covered := time.Duration(sample.GetMilliseconds()) * time.Millisecond
	if covered == 0 {
		return
	}
	if b.vms == nil {
		b.vms, b.hosts = map[string]*vmPage{}, map[string]*hostPage{}
	}
	vms, sharedInUse := make([]*droverv1.VirtualMachine, len(sample.GetGuests())), float64(sample.GetCpu())
	var guestsCPU, resident float64
	for i, guest := range sample.GetGuests() {
		vms[i] = from.VM(guest.GetUid())
		guestsCPU += float64(guest.GetCpu())
		resident += float64(guest.GetMemory()) - float64(guest.GetSwapped())
		if object.RunningSpec(vms[i]).GetCpu().GetDedicated() {
			sharedInUse -= float64(guest.GetCpu())
		}
	}
	contention := min(max((sharedInUse/float64(max(from.SharedCPUs, 1))-busy)/(full-busy), 0), 1)
	// Each guest counts the whole of a page that KSM has merged, so together they can seem to have more than the host uses.
	unmerged := min(float64(sample.GetMemory())/max(resident, 1), 1)

	shortfall := sharedInUse - float64(from.SharedCPUs)
	for i, guest := range sample.GetGuests() {
		if vms[i] == nil { // it has just left
			continue
		}
		used, vcpus := float64(guest.GetCpu()), float64(object.RunningSpec(vms[i]).GetVcpus())*float64(quantity.CPU)
		wanted := max(used, min(used+contention*float64(guest.GetCpuWait()), vcpus))
		shortfall += wanted - used
		page, swapped := pageOf(b.vms, guest.GetUid()), float64(guest.GetSwapped())
		page.add(wanted, unmerged*(float64(guest.GetMemory())-swapped)+swapped, covered, window, now)
		page.recent.add(wanted, 0, covered, window/urgency, now)
		page.vm, page.latest = vms[i], guest
	}

	page := pageOf(b.hosts, from.Host)
	ownCPU, ownMemory := max(float64(sample.GetCpu())-guestsCPU, 0), max(float64(sample.GetMemory())-resident, 0)
	// A guest that the sample lacks would pass for the host's own use, and be counted twice once it is measured again.
	if len(sample.GetGuests()) < from.Guests && page.current(now.Add(-covered)) {
		ownCPU, ownMemory = float64(page.value().CPU), float64(page.value().Memory)
	}
	page.add(ownCPU, ownMemory, covered, window, now)
	page.shortfall.add(shortfall, 0, covered, window/urgency, now)
	page.latest = sample
}

func pageOf[Page vmPage | hostPage](pages map[string]*Page, key string) *Page {
	if pages[key] == nil {
		pages[key] = new(Page)
	}
	return pages[key]
}

// Prune forgets the guests and hosts that are no longer measured.
func (b *Book) Prune(now time.Time) {
	maps.DeleteFunc(b.vms, func(_ string, page *vmPage) bool { return !page.current(now) })
	maps.DeleteFunc(b.hosts, func(_ string, page *hostPage) bool { return !page.current(now) })
}

// Snapshot returns what is known now.
func (b *Book) Snapshot(window time.Duration, now time.Time) *Snapshot {
	b.Prune(now)
	s := &Snapshot{Time: now, Window: window, VMs: make(map[string]VM, len(b.vms)), Hosts: make(map[string]Host, len(b.hosts))}
	for _, page := range b.vms {
		name := page.vm.GetMetadata().GetName()
		if s.VMs[name].Time.After(page.time) {
			continue // it has been deleted, and another has its name
		}
		vm := VM{History: page.history(window), Mean: page.value(), Latest: page.latest}
		vm.Lasted = vm.Span
		if recent := page.recent.value().CPU; recent > vm.Mean.CPU && b.goesByRecent(page.vm.GetStatus(), window, now) {
			// Of that load, only the part that the long mean has too has been seen for long.
			vm.Lasted = max(page.recent.span, time.Duration(float64(vm.Span)*float64(vm.Mean.CPU)/float64(recent)))
			vm.Mean.CPU = recent
		}
		vm.Claim = ClaimOf(object.RunningSpec(page.vm), vm.Mean)
		// A guest that is booting must not get its neighbours moved, so its CPU counts only as it proves to last.
		if !vm.Sustained {
			vm.Claim.CPU = vm.Claim.CPU * quantity.MilliCPU(vm.Span.Milliseconds()) / quantity.MilliCPU(min(enough, window).Milliseconds())
		}
		s.VMs[name] = vm
	}
	for name, page := range b.hosts {
		s.Hosts[name] = Host{History: page.history(window), Own: page.value(), Latest: page.latest}
	}
	return s
}

// goesByRecent reports whether a guest is short of CPU, or was moved lately and so may have been. Its new host would otherwise look idle.
func (b *Book) goesByRecent(status *droverv1.VirtualMachineStatus, window time.Duration, now time.Time) bool {
	host := b.hosts[status.GetHost()]
	return host != nil && host.shortfall.cpu > 0 || len(status.GetRebalancedFrom()) > 0 && now.Sub(status.GetArrivalTime().AsTime()) < window
}
