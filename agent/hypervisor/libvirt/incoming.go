package libvirt

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// finishTimeout ends the wait for an incoming QEMU that hangs while the guest is paused on its source.
// The target then destroys that QEMU before it refuses the guest.
const finishTimeout = 2 * time.Minute

type incoming struct {
	*connection
	flags  virt.DomainMigrateFlags
	params []virt.TypedParam
	// domain is set by Finish.
	domain virt.Domain
}

// Receive implements hypervisor.Hypervisor. It passes an explicit address, so that hosts need not resolve each other's names.
func (l *Libvirt) Receive(
	ctx context.Context, offer hypervisor.Offer, address hypervisor.Address, mode hypervisor.Mode,
) (hypervisor.Incoming, hypervisor.Destination, error) {
	var definition libvirtxml.Domain
	if err := definition.Unmarshal(offer.XML); err != nil {
		return nil, hypervisor.Destination{}, fmt.Errorf("read the domain's definition: %w", err)
	}
	c, err := l.connect(ctx)
	if err != nil {
		return nil, hypervisor.Destination{}, err
	}
	host := address.Host
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	flags, params := translateMode(mode)
	if address.Only {
		params = append(params, stringParam(virt.MigrateParamListenAddress, address.Host))
	}
	params = append(params, stringParam(virt.MigrateParamURI, "tcp://"+host), stringParam(virt.MigrateParamDestXML, offer.XML))
	var cookie []byte
	var uri virt.OptString
	var zstd bool
	err = c.do(ctx, func() (err error) {
		version, _ := c.ConnectGetLibVersion() // if this call fails, so does the next
		zstd = offer.Zstd && usesZstd(mode, version)
		if zstd {
			flags, params = withZstd(flags, params)
		}
		cookie, uri, err = c.DomainMigratePrepare3Params(params, offer.Cookie, uint32(flags))
		return err
	})
	if err == nil && len(uri) == 0 {
		err = errors.New("libvirt did not say which port QEMU listens on")
	}
	if err != nil {
		c.Close()
		return nil, hypervisor.Destination{}, err
	}
	in := &incoming{connection: c, flags: flags, params: []virt.TypedParam{
		stringParam(virt.MigrateParamURI, uri[0]), stringParam(virt.MigrateParamDestName, definition.Name),
	}}
	return in, hypervisor.Destination{URI: uri[0], Cookie: cookie, Zstd: zstd}, nil
}

// Finish leaves both copies paused, so that Drover decides which one runs. Only this phase gets the flag for that, because the
// other phases refuse it when post-copy is permitted.
func (in *incoming) Finish(ctx context.Context, cookie []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	return in.finish(ctx, cookie, in.flags|virt.MigratePaused)
}

func (in *incoming) Resume(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return in.do(ctx, func() error { return in.DomainResume(in.domain) })
}

// Pull has to let libvirt start the guest, because libvirt accepts no call to resume it until the post-copy has finished.
func (in *incoming) Pull(ctx context.Context, cookie []byte) ([]byte, error) {
	return in.finish(ctx, cookie, in.flags)
}

func (in *incoming) finish(ctx context.Context, cookie []byte, flags virt.DomainMigrateFlags) ([]byte, error) {
	var domain virt.Domain
	var answer []byte
	if err := in.do(ctx, func() (err error) {
		domain, answer, err = in.DomainMigrateFinish3Params(in.params, cookie, uint32(flags), 0)
		return err
	}); err != nil {
		return nil, err
	}
	in.domain = domain
	return answer, nil
}
