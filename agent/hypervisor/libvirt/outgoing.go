package libvirt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Both copies are still paused after Finish, so the hand-over is Drover's to decide.
const migrationFlags = virt.MigrateLive | virt.MigrateTLS | virt.MigratePaused

const sampleInterval = 200 * time.Millisecond

func stringParam(name, value string) virt.TypedParam {
	return virt.TypedParam{Field: name, Value: *virt.NewTypedParamValueString(value)}
}

type outgoing struct {
	*connection
	domain virt.Domain
	flags  virt.DomainMigrateFlags
	params []virt.TypedParam
}

// Send implements hypervisor.Hypervisor.
func (l *Libvirt) Send(ctx context.Context, id string, options hypervisor.SendOptions) (hypervisor.Outgoing, hypervisor.Offer, error) {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return nil, hypervisor.Offer{}, fmt.Errorf("domain %q: %w", id, err)
	}
	c, err := l.connect(ctx)
	if err != nil {
		return nil, hypervisor.Offer{}, err
	}
	// Change protection holds one job on the domain from Begin to Confirm.
	o := &outgoing{connection: c, flags: migrationFlags | virt.MigrateChangeProtection | virt.MigrateAbortOnError}
	o.params = []virt.TypedParam{stringParam(virt.MigrateParamTLSDestination, options.TLSName)}
	if options.BandwidthMiB > 0 {
		o.params = append(o.params, virt.TypedParam{Field: virt.MigrateParamBandwidth, Value: *virt.NewTypedParamValueUllong(options.BandwidthMiB)})
	}
	if options.SharedStorage {
		o.flags |= virt.MigrateUnsafe
	}
	var offer hypervisor.Offer
	if err := c.do(ctx, func() (err error) {
		if o.domain, err = c.lookUp(parsed); err == nil {
			offer.Cookie, offer.XML, err = c.DomainMigrateBegin3Params(o.domain, o.params, uint32(o.flags))
		}
		return err
	}); err != nil {
		c.Close()
		return nil, hypervisor.Offer{}, err
	}
	return o, offer, nil
}

func (o *outgoing) Perform(ctx context.Context, to hypervisor.Destination, sampled func(*droverv1.MigrationProgress)) ([]byte, error) {
	o.params = append(o.params, stringParam(virt.MigrateParamURI, to.URI))
	performing, performed := context.WithCancel(context.WithoutCancel(ctx))
	defer performed()
	go o.monitor(ctx, performing, sampled)

	cookie, err := o.DomainMigratePerform3Params(o.domain, nil, o.params, to.Cookie, o.flags)
	return cookie, translate(err)
}

// monitor runs beside Perform. It aborts again at each tick, as an abort that comes before the job
// is under way is lost.
func (o *outgoing) monitor(wanted, performing context.Context, sampled func(*droverv1.MigrationProgress)) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-performing.Done():
			return
		case <-ticker.C:
		}
		if wanted.Err() != nil {
			_ = o.DomainAbortJob(o.domain) // Perform tells how it ended
			continue
		}
		if _, stats, err := o.DomainGetJobStats(o.domain, 0); err == nil && stat(stats, virt.DomainJobMemoryTotal) > 0 {
			sampled(&droverv1.MigrationProgress{
				TotalBytes:          stat(stats, virt.DomainJobMemoryTotal),
				RemainingBytes:      stat(stats, virt.DomainJobMemoryRemaining),
				SentBytes:           stat(stats, virt.DomainJobMemoryProcessed),
				DirtyBytesPerSecond: stat(stats, virt.DomainJobMemoryDirtyRate) * stat(stats, virt.DomainJobMemoryPageSize),
				Pass:                stat(stats, virt.DomainJobMemoryIteration),
			})
		}
	}
}

func stat(stats []virt.TypedParam, name string) uint64 {
	if i := slices.IndexFunc(stats, func(p virt.TypedParam) bool { return p.Field == name }); i >= 0 {
		value, _ := stats[i].Value.I.(uint64)
		return value
	}
	return 0
}

func (o *outgoing) Downtime(ctx context.Context) (time.Duration, error) {
	var stats []virt.TypedParam
	if err := o.do(ctx, func() (err error) {
		_, stats, err = o.DomainGetJobStats(o.domain, 0) // the job is current until Confirm
		return err
	}); err != nil {
		return 0, err
	}
	if !slices.ContainsFunc(stats, func(p virt.TypedParam) bool { return p.Field == virt.DomainJobDowntime }) {
		return 0, errors.New("libvirt has no statistics of the migration")
	}
	return time.Duration(stat(stats, virt.DomainJobDowntime)) * time.Millisecond, nil
}

func (o *outgoing) Confirm(ctx context.Context, cookie []byte) error {
	return o.do(ctx, func() error { return o.DomainMigrateConfirm3Params(o.domain, o.params, cookie, uint32(o.flags), 0) })
}

func (o *outgoing) Cancel(ctx context.Context) error {
	return o.do(ctx, func() error { return o.DomainMigrateConfirm3Params(o.domain, o.params, nil, uint32(o.flags), 1) })
}
