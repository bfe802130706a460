// Package guest talks to the lab's guest, a Linux system whose only program is drover-lab-guest.
//
// What it reports comes from inside the VM, so tests can use it to check Drover's own account.
package guest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// What the guest and its clients agree on.
const (
	// HTTPPort serves the guest's API.
	HTTPPort = 80
	// EchoPort sends every UDP datagram back.
	EchoPort = 7
	// AddressParameter gives the guest its address and prefix length on the kernel's command line.
	AddressParameter = "drover_address"
	// ReadyMessage appears on the console once the guest has booted.
	ReadyMessage = "drover-lab-guest is ready"
	// AVX2Executed is the answer of /avx2 on a CPU that has it.
	AVX2Executed = "executed"
	// AVX2Illegal is its answer on one that does not.
	AVX2Illegal = "SIGILL"
)

// Death is a way in which the guest can be made to fail.
type Death string

// The deaths.
const (
	// Panic panics the kernel, which then spins.
	Panic Death = "panic"
	// Reboot resets the machine.
	Reboot Death = "reboot"
	// Halt stops the CPU with interrupts off.
	Halt Death = "halt"
)

// Dialer connects into the network that a guest is on.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Client reaches one guest, on whichever host it runs. It holds no connection between calls.
type Client struct {
	address netip.Addr
	dial    Dialer
	http    *http.Client
	// device is the guest's name for the disk that the client uses, or "" for the first.
	device string
}

// NewClient returns a client of the guest at address.
func NewClient(address netip.Addr, dial Dialer) *Client {
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return &Client{address: address, dial: dial, http: &http.Client{Transport: transport}}
}

// Address is the guest's IP address.
func (c *Client) Address() netip.Addr { return c.address }

// Wait returns the guest's boot ID as soon as it answers.
func (c *Client) Wait(ctx context.Context) (string, error) {
	// A fresh attempt gets through sooner than TCP's next retransmission would.
	const patience, pause = time.Second, 50 * time.Millisecond
	for {
		attempt, cancel := context.WithTimeout(ctx, patience)
		id, err := c.BootID(attempt)
		cancel()
		if err == nil {
			return id, nil
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("the guest at %s did not answer in time: %w", c.address, err)
		case <-time.After(pause):
		}
	}
}

// BootID returns an ID that changes when the guest boots, and only then.
func (c *Client) BootID(ctx context.Context) (string, error) {
	return c.text(ctx, http.MethodGet, "/boot-id")
}

// CPUInfo returns the guest's /proc/cpuinfo.
func (c *Client) CPUInfo(ctx context.Context) (string, error) {
	return c.text(ctx, http.MethodGet, "/cpuinfo")
}

// Dirty makes the guest rewrite size bytes of its memory over and over, at rate bytes a second,
// until the next call. A rate of zero stops it.
func (c *Client) Dirty(ctx context.Context, rate, size int64) error {
	_, err := c.text(ctx, http.MethodPut, fmt.Sprintf("/dirty?rate=%d&size=%d", rate, size))
	return err
}

// Dirtied returns how many bytes of memory the guest has dirtied on request since it booted.
func (c *Client) Dirtied(ctx context.Context) (int64, error) {
	count, err := c.text(ctx, http.MethodGet, "/dirty")
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(count, 10, 64)
}

// Churn makes the guest fill size bytes of its memory, and free them again.
func (c *Client) Churn(ctx context.Context, size int64) error {
	return c.post(ctx, fmt.Sprintf("/churn?size=%d", size))
}

// Spin has the guest keep a CPU busy, or stop that.
func (c *Client) Spin(ctx context.Context, on bool) error {
	_, err := c.call(ctx, http.MethodPut, fmt.Sprintf("/spin?on=%t", on), nil)
	return err
}

// Doom makes the guest fail as soon as it has migrated.
func (c *Client) Doom(ctx context.Context, how Death) error {
	return c.post(ctx, "/doom?how="+string(how))
}

// ReportPanics loads the driver through which the guest's kernel tells QEMU of a panic.
func (c *Client) ReportPanics(ctx context.Context) error { return c.post(ctx, "/pvpanic") }

// StartAgent makes the guest answer libvirt's requests for the time, on a channel that its domain must have.
func (c *Client) StartAgent(ctx context.Context) error { return c.post(ctx, "/agent") }

// AgentHistory returns the commands that have changed something through that agent, in order and separated by spaces.
func (c *Client) AgentHistory(ctx context.Context) (string, error) {
	return c.text(ctx, http.MethodGet, "/agent")
}

// ScriptAgent has the agent give some JSON as its answer to a command, or the usual answer again if that is "".
func (c *Client) ScriptAgent(ctx context.Context, command, answer string) error {
	_, err := c.call(ctx, http.MethodPut, "/agent?command="+url.QueryEscape(command), []byte(answer))
	return err
}

// Files returns the content of the guest's files that match a pattern, such as some of /sys. The guest first brings online the CPUs and
// the memory that it has been given.
func (c *Client) Files(ctx context.Context, pattern string) (string, error) {
	return c.text(ctx, http.MethodGet, "/files?pattern="+url.QueryEscape(pattern))
}

// TPM sends a command to the guest's TPM, and returns the response.
func (c *Client) TPM(ctx context.Context, command []byte) ([]byte, error) {
	return c.call(ctx, http.MethodPost, "/tpm", command)
}

// OnDisk returns a client that uses another of the guest's disks than its first, such as vdb.
func (c *Client) OnDisk(device string) *Client {
	other := *c
	other.device = device
	return &other
}

// DiskSize returns the size of the guest's disk, as its kernel has it.
func (c *Client) DiskSize(ctx context.Context) (int64, error) {
	size, err := c.text(ctx, http.MethodGet, "/disk-size?device="+c.device)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(size, 10, 64)
}

// WriteDisk writes data to the guest's disk, and returns once the disk has been flushed.
func (c *Client) WriteDisk(ctx context.Context, offset int64, data []byte) error {
	_, err := c.call(ctx, http.MethodPut, fmt.Sprintf("/disk?device=%s&offset=%d", c.device, offset), data)
	return err
}

// ReadDisk reads from the guest's disk, bypassing the guest's cache.
func (c *Client) ReadDisk(ctx context.Context, offset int64, length int) ([]byte, error) {
	return c.call(ctx, http.MethodGet, fmt.Sprintf("/disk?device=%s&offset=%d&length=%d", c.device, offset, length), nil)
}

// AVX2 has the guest execute an AVX2 instruction, and reports false if that raised SIGILL.
func (c *Client) AVX2(ctx context.Context) (bool, error) {
	answer, err := c.text(ctx, http.MethodPost, "/avx2")
	return answer == AVX2Executed, err
}

// PowerOff asks the guest to switch itself off, which it does just after answering.
func (c *Client) PowerOff(ctx context.Context) error {
	_, err := c.text(ctx, http.MethodPost, "/power-off")
	return err
}

func (c *Client) post(ctx context.Context, path string) error {
	_, err := c.call(ctx, http.MethodPost, path, nil)
	return err
}

func (c *Client) text(ctx context.Context, method, path string) (string, error) {
	answer, err := c.call(ctx, method, path, nil)
	return strings.TrimSpace(string(answer)), err
}

func (c *Client) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	url := "http://" + netip.AddrPortFrom(c.address, HTTPPort).String() + path
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, url, err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s %s: %s", method, url, bytes.TrimSpace(answer))
	}
	return answer, nil
}
