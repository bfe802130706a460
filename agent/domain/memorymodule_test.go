package domain_test

import (
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/domain"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestMemoryIsPluggedIntoEveryNodeOrNone(t *testing.T) {
	const module = `<memory model="dimm"><target><size unit="KiB">131072</size><node>0</node></target></memory>`
	const live = `<domain><maxMemory slots="2" unit="KiB">4194304</maxMemory><memory>1179648</memory><vcpu>2</vcpu><os><type>hvm</type></os>
		<cpu><numa><cell memory="524288" unit="KiB"/><cell memory="524288" unit="KiB"/></numa></cpu><devices>` + module + `</devices></domain>`

	// An interrupted hot-plug has left one node with its module.
	missing, err := domain.MissingModules(live, &droverv1.VirtualMachineSpec{Memory: "1280Mi"})
	if err != nil || len(missing) != 1 || !strings.Contains(missing[0], "<node>1</node>") || !strings.Contains(missing[0], ">131072<") {
		t.Errorf("got %q and the error %v", missing, err)
	}
	missing, err = domain.MissingModules(live, &droverv1.VirtualMachineSpec{Memory: "2Gi"})
	if len(missing) > 0 || err == nil || !strings.Contains(err.Error(), "its 2 slots") {
		t.Errorf("with one slot for two modules, got %q and the error %v", missing, err)
	}
}
