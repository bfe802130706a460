package libvirt

import (
	"context"
	"errors"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Throttling takes firstThrottle percent of a guest's CPU time, and then throttleStep points more at each step. With QEMU's
// defaults, 20 and 10, it takes twice as many passes to find out whether throttling is enough.
const firstThrottle, throttleStep = 30, 20

// From libvirt 8.0 on, a guest's write can be made to wait until it has been copied. Without that, the copy of a disk never
// catches up with a guest that writes faster than the link.
const mirrorsSynchronously = 8_000_000

// compressesInParallel is the first libvirt that has zstd.
const compressesInParallel = 9_004_000

// usesZstd reports whether a libvirt of some version can and should compress a migration.
func usesZstd(mode hypervisor.Mode, version uint64) bool {
	return mode.Zstd && mode.Connections > 1 && !mode.Reconnect && version >= compressesInParallel
}

func withZstd(flags virt.DomainMigrateFlags, params []virt.TypedParam) (virt.DomainMigrateFlags, []virt.TypedParam) {
	return flags | virt.MigrateCompressed, append(params, stringParam(virt.MigrateParamCompression, "zstd"))
}

func stringParam(name, value string) virt.TypedParam {
	return virt.TypedParam{Field: name, Value: *virt.NewTypedParamValueString(value)}
}

func intParam(name string, value int32) virt.TypedParam {
	return virt.TypedParam{Field: name, Value: *virt.NewTypedParamValueInt(value)}
}

func translateMode(mode hypervisor.Mode) (flags virt.DomainMigrateFlags, params []virt.TypedParam) {
	if mode.Reconnect {
		return virt.MigrateLive | virt.MigrateTLS | virt.MigratePostcopy | virt.MigratePostcopyResume, nil
	}
	flags = virt.MigrateLive | virt.MigrateTLS | virt.MigrateUnsafe
	copying := virt.MigrateNonSharedDisk
	if mode.HeadsOnly {
		copying = virt.MigrateNonSharedInc
	}
	for _, target := range mode.Disks {
		flags |= copying
		params = append(params, stringParam(virt.MigrateParamMigrateDisks, target))
	}
	if mode.Connections > 1 {
		flags |= virt.MigrateParallel
		params = append(params, intParam(virt.MigrateParamParallelConnections, mode.Connections))
	}
	if mode.Throttling {
		flags |= virt.MigrateAutoConverge
		params = append(params, intParam(virt.MigrateParamAutoConvergeInitial, firstThrottle),
			intParam(virt.MigrateParamAutoConvergeIncrement, throttleStep))
	}
	if mode.PostCopy {
		flags |= virt.MigratePostcopy
	}
	return flags, params
}

type outgoing struct {
	*connection
	libvirt *Libvirt
	domain  virt.Domain
	flags   virt.DomainMigrateFlags
	params  []virt.TypedParam
	// cookie and err are the results of Perform.
	cookie []byte
	err    error
	// departing is set if Confirm has returned before libvirt answered it.
	departing bool
}

// Send implements hypervisor.Hypervisor.
func (l *Libvirt) Send(ctx context.Context, id string, options hypervisor.SendOptions) (hypervisor.Outgoing, hypervisor.Offer, error) {
	c, err := l.connect(ctx)
	if err != nil {
		return nil, hypervisor.Offer{}, err
	}
	o := &outgoing{connection: c, libvirt: l}
	o.flags, o.params = translateMode(options.Mode)
	// Change protection holds one job on the domain from Begin to Confirm.
	o.flags |= virt.MigrateChangeProtection
	o.params = append(o.params, stringParam(virt.MigrateParamTLSDestination, options.TLSName))
	if !options.Reconnect {
		o.flags |= virt.MigrateAbortOnError
	}
	if options.BandwidthMiB > 0 {
		o.params = append(o.params, virt.TypedParam{
			Field: virt.MigrateParamBandwidth, Value: *virt.NewTypedParamValueUllong(options.BandwidthMiB),
		})
	}
	var offer hypervisor.Offer
	if err := c.do(ctx, func() (err error) {
		version, _ := c.ConnectGetLibVersion() // if this call fails, so does the next
		if len(options.Disks) > 0 && version >= mirrorsSynchronously {
			o.flags |= virt.MigrateNonSharedSynchronousWrites
		}
		offer.Zstd = usesZstd(options.Mode, version)
		o.domain, err = c.lookUp(id)
		if err == nil {
			offer.Cookie, offer.XML, err = c.DomainMigrateBegin3Params(o.domain, o.params, uint32(o.flags))
		}
		return err
	}); err != nil {
		c.Close()
		return nil, hypervisor.Offer{}, err
	}
	return o, offer, nil
}

func (o *outgoing) Perform(to hypervisor.Destination) <-chan struct{} {
	o.params = append(o.params, stringParam(virt.MigrateParamURI, to.URI))
	if to.WithoutPostCopy {
		o.flags &^= virt.MigratePostcopy
	}
	if to.Zstd {
		o.flags, o.params = withZstd(o.flags, o.params)
	}
	performed := make(chan struct{})
	go func() {
		defer close(performed)
		o.cookie, o.err = o.DomainMigratePerform3Params(o.domain, nil, o.params, to.Cookie, o.flags)
		if o.err == nil {
			o.libvirt.noteSent(o.domain)
		}
	}()
	return performed
}

func (o *outgoing) Result() ([]byte, error) { return o.cookie, translate(o.err) }

func (o *outgoing) Sample(ctx context.Context) (converge.Sample, error) {
	var sample converge.Sample
	if err := o.do(ctx, func() (err error) { sample, err = o.sample(o.domain); return err }); err != nil {
		return converge.Sample{}, err
	}
	return sample, nil
}

func (o *outgoing) AllowDowntime(ctx context.Context, downtime time.Duration) error {
	return o.do(ctx, func() error { return o.DomainMigrateSetMaxDowntime(o.domain, uint64(downtime.Milliseconds()), 0) })
}

func (o *outgoing) StartPostCopy(ctx context.Context) error {
	return o.do(ctx, func() error { return o.DomainMigrateStartPostCopy(o.domain, 0) })
}

func (o *outgoing) Abort(ctx context.Context) error {
	return o.do(ctx, func() error { return o.DomainAbortJob(o.domain) })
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

func (o *outgoing) Cancel(ctx context.Context) error {
	return o.do(ctx, func() error { return o.DomainMigrateConfirm3Params(o.domain, o.params, nil, uint32(o.flags), 1) })
}
