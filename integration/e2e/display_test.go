package e2e

import (
	"bufio"
	"bytes"
	"image/png"
	"io"
	"math/big"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// viewer is a VNC viewer that takes only raw pixels of 32 bits, which is QEMU's own format.
type viewer struct {
	c      cluster
	conn   net.Conn
	width  int
	pixels []byte
}

// vnc starts drover vnc, and returns the address that it prints.
func (c cluster) vnc(name string) string {
	c.Helper()
	command := exec.CommandContext(c.Context(), c.program("drover"), "vnc", name)
	command.Env = append(command.Environ(), c.lab.Env()...)
	output, err := command.StdoutPipe()
	c.check(err)
	c.check(command.Start())
	c.Cleanup(func() { _ = command.Wait() }) // the test's context has killed it
	url, err := bufio.NewReader(output).ReadString('\n')
	c.check(err)
	return strings.TrimPrefix(strings.TrimSpace(url), "vnc://")
}

func (c cluster) view(address string) *viewer {
	c.Helper()
	conn, err := new(net.Dialer).DialContext(c.ctx(), "tcp", address)
	c.check(err)
	c.Cleanup(func() { _ = conn.Close() })
	v := &viewer{c: c, conn: conn}
	v.send(v.read(12)...)
	v.read(2)
	v.send(1)
	v.read(4)
	v.send(1)
	v.resize(v.number(2), v.number(2))
	v.read(16)
	v.read(v.number(4))
	// It asks for ZRLE, which would not outlast a migration, before raw pixels and changes of size.
	v.send(2, 0, 0, 3, 0, 0, 0, 16, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0x21)
	return v
}

func (v *viewer) send(data ...byte) {
	_, err := v.conn.Write(data)
	v.c.check(err)
}

func (v *viewer) read(n int) []byte {
	data := make([]byte, n)
	v.c.check(v.conn.SetReadDeadline(time.Now().Add(patience)))
	_, err := io.ReadFull(v.conn, data)
	v.c.check(err)
	return data
}

func (v *viewer) number(length int) int { return int(new(big.Int).SetBytes(v.read(length)).Int64()) }

func (v *viewer) resize(width, height int) { v.width, v.pixels = width, make([]byte, 4*width*height) }

// refresh takes in one update of the whole screen.
func (v *viewer) refresh() {
	height := len(v.pixels) / 4 / v.width
	v.send(3, 0, 0, 0, 0, 0, byte(v.width>>8), byte(v.width), byte(height>>8), byte(height))
	v.read(2)
	for range v.number(2) {
		x, y, width, height := v.number(2), v.number(2), v.number(2), v.number(2)
		switch encoding := int32(v.number(4)); encoding {
		case 0:
			for row := range height {
				copy(v.pixels[4*((y+row)*v.width+x):], v.read(4*width))
			}
		case -223:
			v.resize(width, height)
		default:
			v.c.Fatalf("the viewer is sent the encoding %d", encoding)
		}
	}
}

// The keys, by the numbers that X gives them.
const keyDown, keyEscape = 0xff54, 0xff1b

func (v *viewer) press(key uint16) {
	v.send(4, 1, 0, 0, 0, 0, byte(key>>8), byte(key), 4, 0, 0, 0, 0, 0, byte(key>>8), byte(key))
}

// screenshot returns the guest's screen as the viewer keeps it.
func (c cluster) screenshot(name string) (pixels []byte) {
	c.Helper()
	picture, err := png.Decode(strings.NewReader(c.drover("screenshot %s --file -", name)))
	c.check(err)
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			r, g, b, _ := picture.At(x, y).RGBA()
			pixels = append(pixels, byte(b>>8), byte(g>>8), byte(r>>8))
		}
	}
	return pixels
}

// shows reports whether the viewer has the picture of a screenshot.
func (v *viewer) shows(screenshot []byte) bool {
	v.refresh()
	var own []byte
	for pixel := range slices.Chunk(v.pixels, 4) {
		own = append(own, pixel[:3]...)
	}
	return bytes.Equal(own, screenshot)
}

// isMenu reports whether a screen is the firmware's menu, which is mostly grey.
func isMenu(screenshot []byte) bool {
	return 3*bytes.Count(screenshot, []byte{0x98, 0x98, 0x98}) > len(screenshot)/3
}

// movesInMenu checks that a key changes the guest's screen, and that the viewer comes to show that.
func (c cluster) movesInMenu(v *viewer, name string) {
	c.Helper()
	var before []byte
	c.eventually("the viewer shows the menu", func() bool {
		before = c.screenshot(name)
		return v.shows(before) && isMenu(before)
	})
	v.press(keyDown)
	c.eventually("the key has changed the menu", func() bool {
		after := c.screenshot(name)
		return v.shows(after) && isMenu(after) && !bytes.Equal(after, before)
	})
}

func TestAWindowsMachineIsSeenAndTypedIntoThroughAMigration(t *testing.T) {
	c := up(t, pair())
	c.place(firmwareOnly("blind", false), "b")
	c.failed(c.try("vnc blind"), 1, "it has no display; apply it with display: VNC")
	c.failed(c.try("screenshot blind"), 1, "it has no display")

	c.drover("cordon b")
	c.drover("create vm desktop --os windows --vcpus 1 --memory 256Mi --disk-size 8Mi --cpu-mode baseline")
	c.await("desktop", "Running")
	c.drover("uncordon b")
	c.contains(c.drover("screenshot desktop --file %s/screen.png -o json", c.TempDir()), `/screen.png"`)
	c.contains(c.virsh("a", "dumpxml", "desktop"), "secure='yes'", "<smm state='on'", "<tpm model='tpm-crb'", "<relaxed state='on'",
		"offset='localtime'", "bus='sata'", "type='e1000e'", "<input type='tablet' bus='usb'", "<listen type='socket'")
	c.failed(c.try("vnc desktop --listen 0.0.0.0:0"), 2, "is not a loopback address")
	v := c.view(c.vnc("desktop"))

	c.eventually("the firmware shows its menu", func() bool {
		if isMenu(c.screenshot("desktop")) {
			return true
		}
		v.press(keyEscape)
		return false
	})
	c.movesInMenu(v, "desktop")
	c.drover("migrate desktop --to b")
	c.runsOn("desktop", "b")
	c.movesInMenu(v, "desktop")
}

func TestAGuestSeesSecureBootWhereverItRuns(t *testing.T) {
	// Where Linux notes the firmware's mode in its boot parameters, and the value for Secure Boot.
	const modeOffset, enforced = 0x1ec, 3
	c := up(t, pair())
	vm := c.guestWith("web", "clock: LocalTime")
	vm.Spec.Memory, vm.Spec.Boot.Firmware, vm.Spec.Boot.SecureBoot = "256Mi", droverv1.Firmware_FIRMWARE_UEFI, true
	c.place(vm, "b")
	hasIt := func() {
		c.Helper()
		parameters, err := c.awaitGuest("web").Files(c.ctx(), "/sys/kernel/boot_params/data")
		c.check(err)
		if len(parameters) <= modeOffset || parameters[modeOffset] != enforced {
			c.Fatalf("the guest's kernel does not see Secure Boot in %q", parameters)
		}
	}
	hasIt()
	c.contains(c.virsh("b", "dumpxml", "web"), "<clock offset='localtime'")
	c.drover("migrate web --to a")
	hasIt()
	c.drover("stop web --force --wait")
	c.startWebOn("b")
	hasIt()
}
