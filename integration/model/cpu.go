package model

import (
	"encoding/xml"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
)

// withLiveCPU rewrites a definition's CPU as libvirt does when it boots one: as a model and the features
// by which the guest really differs from it.
func withLiveCPU(definition string, facts *hypervisor.Facts) (string, error) {
	before, rest, _ := strings.Cut(definition, "<cpu ")
	inner, after, found := strings.Cut(rest, "</cpu>")
	if !found || facts == nil || facts.CPU.Catalog == nil {
		return definition, nil
	}
	host := &facts.CPU
	var asked libvirtxml.DomainCPU
	if err := xml.Unmarshal([]byte("<cpu "+inner+"</cpu>"), &asked); err != nil {
		return "", err
	}
	model, features := host.Catalog.Model(host.Model), host.Features
	if asked.Model != nil {
		model = host.Catalog.Model(asked.Model.Value)
	}
	if model == nil || asked.Mode == "host-passthrough" {
		return definition, nil
	} else if asked.Model != nil {
		features = model.Features
	}
	for _, f := range asked.Features {
		if f.Policy == "disable" {
			features = features.Minus(cpu.NewSet(f.Name))
		} else {
			features = features.Plus(cpu.NewSet(f.Name))
		}
	}
	features = features.Common(host.Features)
	live := cpuxml.Custom(model.Name, features.Minus(model.Features), model.Features.Minus(features))
	live.MaxPhysAddr = asked.MaxPhysAddr
	text, err := xml.Marshal(live)
	return before + string(text) + after, err
}
