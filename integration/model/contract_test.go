package model_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/hypervisor/libvirt"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/pki"
)

// patience only keeps a broken test from hanging.
const patience = time.Minute

// rig is two hosts, a and b.
type rig struct {
	a, b    hypervisor.Hypervisor
	address string
	// pump lets memory move, where that does not by itself.
	pump func()
	// restart kills the libvirtd of a, calls meanwhile, and starts it again.
	restart func(meanwhile func())
}

func TestTheModelKeepsTheContract(t *testing.T) {
	fleet := new(model.Fleet)
	a, b := fleet.Add("a", nil), fleet.Add("b", nil)
	contract(t, rig{a, b, "b", func() { a.Pump(nil) }, func(meanwhile func()) { a.SetDown(true); meanwhile(); a.SetDown(false) }})
}

func TestLibvirtKeepsTheContract(t *testing.T) {
	l := labtest.Up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}, {Name: "b"}}, Coordinators: 1})
	connect := func(host string) hypervisor.Hypervisor {
		socket, err := l.LibvirtSocket(t.Context(), host)
		check(t, err)
		return libvirt.New(socket, l.Accelerator())
	}
	contract(t, rig{connect("a"), connect("b"), l.Address("b").String(), func() {}, func(meanwhile func()) {
		_, err := l.Kill(t.Context(), lab.Libvirtd("a"))
		check(t, err)
		meanwhile()
		check(t, l.Revive(t.Context(), lab.Libvirtd("a")))
	}})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// clause is one test's domain, which runs only its firmware, and its migration.
type clause struct {
	*testing.T
	rig
	ctx       context.Context
	uuid      string
	out       hypervisor.Outgoing
	in        hypervisor.Incoming
	to        hypervisor.Destination
	performed <-chan struct{}
}

func (c *clause) ok(err error) { c.Helper(); check(c.T, err) }

func (c *clause) mark(text string) string {
	return fmt.Sprintf(`<vm xmlns="%s" uid="%s">%s</vm>`, hypervisor.MarkNamespace, c.uuid, text)
}

func (c *clause) definition(mebibytes int) string {
	return fmt.Sprintf(`<domain type="qemu"><name>%s</name><uuid>%[1]s</uuid><metadata>%s</metadata><memory unit="MiB">%d</memory>`+
		`<os><type arch="x86_64" machine="q35">hvm</type></os></domain>`, c.uuid, c.mark("first"), mebibytes)
}

func describe(state hypervisor.State, err error) string {
	switch {
	case errors.Is(err, hypervisor.ErrNoDomain):
		return "gone"
	case err != nil:
		return err.Error()
	case state.Paused && state.PostCopy:
		return "feeding"
	case state.PostCopy:
		return "pulling"
	case state.Held:
		return "held"
	case state.Paused:
		return "paused"
	default:
		return "running"
	}
}

func (c *clause) states() string {
	return describe(c.a.State(c.ctx, c.uuid)) + " " + describe(c.b.State(c.ctx, c.uuid))
}

// become waits for the states of the two copies. Memory moves meanwhile only if it does by itself.
func (c *clause) become(want string) {
	c.Helper()
	for c.states() != want {
		time.Sleep(20 * time.Millisecond)
		if c.ctx.Err() != nil {
			c.ctx = c.Context()
			c.Fatalf("the copies are %q, want %q", c.states(), want)
		}
	}
}

// prepare boots the domain and takes it through Begin and Prepare. A slow one takes long to send.
func (c *clause) prepare(slow bool, mode hypervisor.Mode) {
	c.Helper()
	options := hypervisor.SendOptions{Mode: mode, TLSName: pki.Identity{Role: pki.Host, Name: "b"}.ServerName()}
	size := 32
	if slow {
		options.BandwidthMiB, size = 1, 2048
	}
	c.ok(c.a.Create(c.ctx, c.definition(size)))
	c.ok(c.a.Resume(c.ctx, c.uuid))
	out, offer, err := c.a.Send(c.ctx, c.uuid, options)
	c.ok(err)
	c.out = out
	c.Cleanup(out.Close)
	c.in, c.to, err = c.b.Receive(c.ctx, offer, hypervisor.Address{Host: c.address}, mode)
	c.ok(err)
	c.Cleanup(c.in.Close)
	c.become("running paused")
}

// await repeats an action until Perform has returned, and gives its result.
func (c *clause) await(action func()) ([]byte, error) {
	for {
		action()
		select {
		case <-c.performed:
			return c.out.Result()
		case <-c.ctx.Done():
			c.Fatal("Perform has not returned")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (c *clause) perform() []byte {
	c.Helper()
	c.prepare(false, hypervisor.Mode{})
	c.performed = c.out.Perform(c.to)
	cookie, err := c.await(c.pump)
	c.ok(err)
	c.become("paused paused")
	return cookie
}

func (c *clause) finish() []byte {
	c.Helper()
	sent := c.perform()
	cookie, err := c.in.Finish(c.ctx, sent)
	c.ok(err)
	c.become("paused held")
	return cookie
}

func (c *clause) switchOver() []byte {
	c.Helper()
	c.prepare(true, hypervisor.Mode{PostCopy: true})
	c.performed = c.out.Perform(c.to)
	cookie, err := c.await(func() {
		if c.out.StartPostCopy(c.ctx) == nil { // libvirt refuses until the job is under way
			c.pump()
		}
	})
	c.ok(err)
	if state, err := c.a.State(c.ctx, c.uuid); describe(state, err) != "feeding" {
		c.Fatalf("after the switch, the copies are %q", c.states())
	}
	return cookie
}

func (c *clause) pull(cookie []byte) []byte {
	c.Helper()
	pulled := make(chan struct{})
	var err error
	go func() { defer close(pulled); cookie, err = c.in.Pull(c.ctx, cookie) }()
	c.performed = pulled
	_, _ = c.await(c.pump)
	c.ok(err)
	return cookie
}

var clauses = []struct {
	name string
	test func(*clause)
}{
	{"a domain is made paused, once, and is then gone for good", func(c *clause) {
		c.ok(c.a.Create(c.ctx, c.definition(32)))
		c.become("held gone")
		if err := c.a.Create(c.ctx, c.definition(32)); err == nil || errors.Is(err, hypervisor.ErrUnavailable) {
			c.Errorf("making it again gives %v", err)
		}
		c.ok(errors.Join(c.a.Resume(c.ctx, c.uuid), c.a.Resume(c.ctx, c.uuid)))
		c.become("running gone")
		c.ok(c.a.Destroy(c.ctx, c.uuid))
		for _, err := range []error{c.a.Destroy(c.ctx, c.uuid), c.a.Resume(c.ctx, c.uuid)} {
			if !errors.Is(err, hypervisor.ErrNoDomain) {
				c.Errorf("afterwards a call gives %v", err)
			}
		}
	}},
	{"a watcher hears how a domain ended", func(c *clause) {
		subscribed, ends := make(chan struct{}), make(chan *hypervisor.End, 1)
		go func() {
			_ = c.a.Watch(c.ctx, func() { close(subscribed) }, func(e hypervisor.Event) {
				if e.UUID == c.uuid && e.End != nil {
					ends <- e.End
				}
			})
		}()
		<-subscribed
		c.ok(errors.Join(c.a.Create(c.ctx, c.definition(32)), c.a.Destroy(c.ctx, c.uuid)))
		if end := <-ends; end.ShutDown || !strings.Contains(end.Cause, "destroyed") {
			c.Errorf("it ended as %+v", end)
		}
	}},
	{"without libvirtd there is no answer, and guests run on", func(c *clause) {
		c.ok(errors.Join(c.a.Create(c.ctx, c.definition(32)), c.a.Resume(c.ctx, c.uuid)))
		c.restart(func() {
			if _, err := c.a.State(c.ctx, c.uuid); !errors.Is(err, hypervisor.ErrUnavailable) {
				c.Errorf("a call gives %v", err)
			}
		})
		c.become("running gone")
	}},
	{"a migration ends with one copy, and its latest mark", func(c *clause) {
		c.ok(c.a.Create(c.ctx, c.definition(32)))
		c.ok(errors.Join(c.a.Mark(c.ctx, c.uuid, c.mark("second")), c.a.Resume(c.ctx, c.uuid)))
		out, offer, err := c.a.Send(c.ctx, c.uuid, hypervisor.SendOptions{})
		c.ok(err)
		if !strings.Contains(offer.XML, "second") || strings.Contains(offer.XML, "first") {
			c.Errorf("the offer is %s", offer.XML)
		}
		out.Close()
		c.ok(c.a.Destroy(c.ctx, c.uuid))

		cookie := c.finish()
		c.ok(errors.Join(c.in.Resume(c.ctx), c.out.Confirm(c.ctx, cookie)))
		c.become("gone running")
		if marked, err := c.b.Marked(c.ctx); err != nil ||
			!slices.ContainsFunc(marked, func(d hypervisor.MarkedDomain) bool { return d.UUID == c.uuid }) {
			c.Errorf("the marked domains are %v, %v", marked, err)
		}
	}},
	{"an abort while memory is copied leaves the guest running", func(c *clause) {
		c.prepare(true, hypervisor.Mode{})
		c.performed = c.out.Perform(c.to)
		if _, err := c.await(func() { _ = c.out.Abort(c.ctx) }); err == nil {
			c.Error("Perform has succeeded")
		}
		c.in.Close()
		c.become("running gone")
	}},
	{"so does the death of the drivers", func(c *clause) {
		c.prepare(true, hypervisor.Mode{})
		c.out.Perform(c.to)
		c.out.Close()
		c.in.Close()
		c.become("running gone")
	}},
	{"and of the target's QEMU", func(c *clause) {
		c.prepare(false, hypervisor.Mode{})
		c.ok(c.b.Destroy(c.ctx, c.uuid))
		c.performed = c.out.Perform(c.to)
		if _, err := c.await(c.pump); err == nil {
			c.Error("Perform has succeeded")
		}
		c.become("running gone")
	}},
	{"after Perform, a cancellation resumes the source", func(c *clause) {
		c.perform()
		c.in.Close()
		c.ok(c.out.Cancel(c.ctx))
		c.become("running gone")
	}},
	{"after Perform, the death of the drivers leaves the source paused until it is resumed", func(c *clause) {
		c.perform()
		c.out.Close()
		c.in.Close()
		c.become("paused gone")
		c.ok(errors.Join(c.a.AbortMigration(c.ctx, c.uuid), c.a.Resume(c.ctx, c.uuid)))
		c.become("running gone")
	}},
	{"after Finish it leaves both copies, and nothing keeps both from being resumed", func(c *clause) {
		c.finish()
		c.out.Close()
		c.in.Close()
		c.become("paused held")
		c.ok(errors.Join(c.b.Resume(c.ctx, c.uuid), c.a.Resume(c.ctx, c.uuid)))
		c.become("running running")
	}},
	{"post-copy cannot be aborted, and ends with the guest on the target", func(c *clause) {
		cookie := c.switchOver()
		if c.out.Abort(c.ctx) == nil {
			c.Error("it has been aborted")
		}
		c.ok(c.out.Confirm(c.ctx, c.pull(cookie)))
		c.become("gone running")
	}},
	{"post-copy outlives the source's driver", func(c *clause) {
		cookie := c.switchOver()
		c.out.Close()
		c.pull(cookie)
		c.become("gone running")
	}},
}

func contract(t *testing.T, r rig) {
	for _, each := range clauses {
		t.Run(each.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			c := &clause{T: t, rig: r, ctx: ctx, uuid: uuid.NewString()}
			t.Cleanup(func() {
				_, _ = r.a.Destroy(ctx, c.uuid), r.b.Destroy(ctx, c.uuid) // either may have none
				cancel()
			})
			each.test(c)
		})
	}
}
