package libvirt

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/fsnotify/fsnotify"
	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

const (
	hangInterval = 3 * time.Second
	// reviewInterval is how often every domain is reported as edited, to catch the changes that leave no other trace.
	reviewInterval = time.Minute
)

func edited(domain virt.Domain) hypervisor.Event {
	return hypervisor.Event{UUID: uuid.UUID(domain.UUID).String(), Edited: true}
}

// watchEdits reports a domain as edited whenever libvirt rewrites its status file. libvirt has no event for a snapshot, and a
// guest that ended just after one would otherwise boot again without its overlay. If the directory cannot be watched, the periodic
// reports of watchHangs still catch the change later.
func (l *Libvirt) watchEdits(ctx context.Context, c *connection, changed func(hypervisor.Event)) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return
	}
	defer func() { _ = watcher.Close() }() // nothing was written
	if watcher.Add(l.statusDir()) != nil {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-watcher.Errors: //nolint:errcheck // events were lost, which the next review makes up for
		case event := <-watcher.Events:
			name, isStatus := strings.CutSuffix(filepath.Base(event.Name), ".xml")
			if !isStatus || !event.Has(fsnotify.Create) {
				continue
			}
			if domain, err := c.DomainLookupByName(name); err == nil {
				changed(edited(domain))
			}
		}
	}
}

// watchHangs reports a domain as edited when its QEMU starts or stops hanging, and every domain once in each reviewInterval.
func (l *Libvirt) watchHangs(ctx context.Context, c *connection, changed func(hypervisor.Event)) {
	var before map[virt.UUID]bool
	reviewed := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(hangInterval):
		}
		domains, _, err := c.ConnectListAllDomains(1, virt.ConnectListDomainsActive)
		if err != nil {
			continue // if the connection has ended, Watch returns
		}
		review := time.Since(reviewed) >= reviewInterval
		if review {
			reviewed = time.Now()
		}
		hung := map[virt.UUID]bool{}
		for _, domain := range domains {
			hung[domain.UUID] = l.hung(c, domain)
			if review || hung[domain.UUID] != before[domain.UUID] {
				changed(edited(domain))
			}
		}
		before = hung
	}
}
