package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"github.com/drover-kvm/drover/pkg/pki"
)

// dashboard runs drover ui as a user with a role, and returns its URL and a way to stop it.
func (c cluster) dashboard(role pki.Role) (url string, stop func()) {
	authority, err := c.lab.Authority()
	c.check(err)
	pem, err := authority.Issue(pki.Identity{Role: role, Name: "the-" + string(role)})
	c.check(err)
	dir := c.TempDir()
	files := pki.Files{CA: filepath.Join(dir, "ca"), Cert: filepath.Join(dir, "cert"), Key: filepath.Join(dir, "key")}
	c.check(pem.Write(files))

	command := exec.CommandContext(c.Context(), c.program("drover"), "ui", "--no-open", "--cert", files.Cert, "--key", files.Key)
	command.Env = append(command.Environ(), c.lab.Env()...)
	output, err := command.StdoutPipe()
	c.check(err)
	c.check(command.Start())
	stop = func() { _, _ = command.Process.Kill(), command.Wait() }
	c.Cleanup(stop)
	line, err := bufio.NewReader(output).ReadString('\n')
	c.check(err)
	return strings.TrimSpace(line), stop
}

// tab is a page of headless Chromium, which the test operates by keyboard alone.
type tab struct {
	cluster
	page *rod.Page
}

func (c cluster) browse(url string) tab {
	program, found := launcher.LookPath()
	if !found && os.Getenv("CI") != "true" {
		c.Skip("there is no Chromium")
	} else if !found {
		c.Fatal("CI must have Chromium")
	}
	chromium := launcher.New().Bin(program).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").Set("no-proxy-server").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	address, err := chromium.Launch()
	c.check(err)
	c.Cleanup(func() { chromium.Kill(); chromium.Cleanup() })
	browser := rod.New().ControlURL(address)
	c.check(browser.Connect())
	page, err := browser.Page(proto.TargetCreateTarget{URL: url})
	c.check(err)
	return tab{c, page}
}

// on gives the tab to a part of the test.
func (t tab) on(c cluster) tab { return tab{c, t.page} }

// await returns the first element that a selector finds and whose text matches a pattern, once there is one.
func (t tab) await(selector, pattern string) *rod.Element {
	t.Helper()
	element, err := t.page.Context(t.ctx()).ElementR(selector, pattern)
	if err != nil {
		html, _ := t.page.HTML()
		t.Fatalf("no %s has %q: %v\n%s", selector, pattern, err, html)
	}
	return element
}

// typeKey focuses an element and types a key.
func (t tab) typeKey(selector, pattern string, key input.Key) {
	t.Helper()
	t.check(t.await(selector, pattern).Focus())
	t.check(t.page.Keyboard.Type(key))
}

// press types Enter on a link or a button, and waits for the next page.
func (t tab) press(selector, pattern string) {
	t.Helper()
	loaded := t.page.Context(t.ctx()).WaitNavigation(proto.PageLifecycleEventNameLoad)
	t.typeKey(selector, pattern, input.Enter)
	loaded()
}

func (t tab) has(selector string) bool {
	t.Helper()
	found, _, err := t.page.Has(selector)
	t.check(err)
	return found
}

// screenshot saves a picture of the page, if DROVER_SCREENSHOTS names a directory for them.
func (t tab) screenshot(name string) {
	if dir := os.Getenv("DROVER_SCREENSHOTS"); dir != "" {
		picture, err := t.page.Screenshot(true, nil)
		t.check(err)
		t.check(os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
	}
}
