package probe_test

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/drover-kvm/drover/agent/probe"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func text(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content)} }
func blank(size int) *fstest.MapFile      { return &fstest.MapFile{Data: make([]byte, size)} }

func descriptor(code, format, machines, feature string) *fstest.MapFile {
	return text(fmt.Sprintf(`{"interface-types": ["uefi"], "features": [%q], "targets": [{"architecture": "x86_64", "machines": [%q]}],
		"mapping": {"executable": {"filename": %q, "format": %q}, "nvram-template": {"filename": "/vars", "format": %[4]q}}}`,
		feature, machines, code, format))
}

func TestFirmwareIsListedAsLibvirtWouldChooseIt(t *testing.T) {
	root := fstest.MapFS{
		"code": blank(300), "secure": blank(400), "vars": blank(50),
		"usr/share/qemu/firmware/10-hidden.json": descriptor("/code", "raw", "pc-q35-*", ""),
		"etc/qemu/firmware/10-hidden.json":       text(""),
		"usr/share/qemu/firmware/20-qcow2.json":  descriptor("/code", "qcow2", "pc-q35-*", ""),
		"usr/share/qemu/firmware/30-i440fx.json": descriptor("/code", "raw", "pc-i440fx-*", ""),
		"usr/share/qemu/firmware/40-absent.json": descriptor("/absent", "raw", "pc-q35-*", ""),
		"etc/qemu/firmware/50-secure.json":       descriptor("/secure", "raw", "pc-q35-*", "secure-boot"),
		"usr/share/qemu/firmware/60-plain.json":  descriptor("/code", "raw", "pc-q35-*", ""),

		"first/efi-virtio.rom": blank(600), "second/efi-virtio.rom": blank(100), "second/" + hazard.BIOS: blank(768),
		"usr/lib/x86_64-linux-gnu/libtpms.so.0.9.2": blank(1),
	}
	p := probe.ReadFiles(root, probe.QEMU{Architecture: cpu.X86, MachineType: "pc-q35-7.2"}, []string{"/usr/../first", "/second"})
	var images string
	for _, image := range p.GetFirmware() {
		images += fmt.Sprintln(image.GetPath(), image.GetSize(), image.GetVariablesSize(), image.GetSecureBoot())
	}
	if images != "/secure 400 50 true\n/code 300 50 false\n" {
		t.Errorf("the images are\n%s", images)
	}
	if size, listed := p.GetRoms()["efi-e1000.rom"]; p.GetRoms()["efi-virtio.rom"] != 1024 || p.GetRoms()[hazard.BIOS] != 768 ||
		size != 0 || !listed {
		t.Errorf("the ROMs are %v", p.GetRoms())
	}
	if p.GetLibtpmsVersion() != "0.9.2" {
		t.Errorf("libtpms is %q", p.GetLibtpmsVersion())
	}
}

func TestWhoMayUseUserfaultfd(t *testing.T) {
	const none, appArmor = droverv1.SecurityDriver_SECURITY_DRIVER_NONE, droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR
	for name, c := range map[string]struct {
		sysctl string
		qemu   probe.QEMU
		may    bool
	}{
		"stock Debian 12":             {"0", probe.QEMU{LibvirtVersion: "9.0.0", Version: "7.2.22", SecurityDriver: appArmor}, false},
		"Debian 12 with the sysctl":   {"1", probe.QEMU{LibvirtVersion: "9.0.0", Version: "7.2.22", SecurityDriver: appArmor}, true},
		"stock Debian 13":             {"0", probe.QEMU{LibvirtVersion: "11.3.0", Version: "10.0.13", SecurityDriver: appArmor}, true},
		"root":                        {"0", probe.QEMU{LibvirtVersion: "9.0.0", RunsAsRoot: true, SecurityDriver: none}, true},
		"root under AppArmor":         {"0", probe.QEMU{LibvirtVersion: "9.0.0", RunsAsRoot: true, SecurityDriver: appArmor}, false},
		"root on a kernel without it": {"", probe.QEMU{LibvirtVersion: "9.0.0", RunsAsRoot: true, SecurityDriver: none}, false},
	} {
		root := fstest.MapFS{"proc/sys/vm/unprivileged_userfaultfd": text(c.sysctl + "\n"), "dev/userfaultfd": text("")}
		if got := probe.ReadFiles(root, c.qemu, nil).GetUserfaultfd(); got != c.may {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
