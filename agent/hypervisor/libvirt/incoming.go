package libvirt

import (
	"context"
	"errors"
	"fmt"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

type incoming struct {
	*connection
	params []virt.TypedParam
}

// Receive implements hypervisor.Hypervisor. Giving the address spares hosts from resolving each other's names.
func (l *Libvirt) Receive(ctx context.Context, offer hypervisor.Offer, address string) (hypervisor.Incoming, hypervisor.Destination, error) {
	var definition libvirtxml.Domain
	if err := definition.Unmarshal(offer.XML); err != nil {
		return nil, hypervisor.Destination{}, fmt.Errorf("read the domain's definition: %w", err)
	}
	c, err := l.connect(ctx)
	if err != nil {
		return nil, hypervisor.Destination{}, err
	}
	if strings.Contains(address, ":") {
		address = "[" + address + "]"
	}
	params := []virt.TypedParam{stringParam(virt.MigrateParamURI, "tcp://"+address), stringParam(virt.MigrateParamDestXML, offer.XML)}
	var cookie []byte
	var uri virt.OptString
	err = c.do(ctx, func() (err error) {
		cookie, uri, err = c.DomainMigratePrepare3Params(params, offer.Cookie, uint32(migrationFlags))
		return err
	})
	if err == nil && len(uri) == 0 {
		err = errors.New("libvirt did not say which port QEMU listens on")
	}
	if err != nil {
		c.Close()
		return nil, hypervisor.Destination{}, err
	}
	in := &incoming{c, []virt.TypedParam{stringParam(virt.MigrateParamURI, uri[0]), stringParam(virt.MigrateParamDestName, definition.Name)}}
	return in, hypervisor.Destination{URI: uri[0], Cookie: cookie}, nil
}

func (in *incoming) Finish(ctx context.Context, cookie []byte) ([]byte, error) {
	var answer []byte
	if err := in.do(ctx, func() (err error) {
		_, answer, err = in.DomainMigrateFinish3Params(in.params, cookie, uint32(migrationFlags), 0)
		return err
	}); err != nil {
		return nil, err
	}
	return answer, nil
}
