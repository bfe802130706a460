package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab/guest"
)

// agent answers on the VM's first virtio port as QEMU's guest agent would, for the few commands that tests need. It has no file
// systems to freeze, and only notes that it was asked to.
type agent struct {
	mu sync.Mutex
	// heard has the commands that change something, in order. scripted has the answers that a test has chosen, by command.
	heard    []string
	scripted map[string]string
}

func (a *agent) history(*http.Request) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return []byte(strings.Join(a.heard, " ")), nil
}

// script makes the request's body the answer to a command. An empty one brings back the usual answer.
func (a *agent) script(r *http.Request) ([]byte, error) {
	answer, err := io.ReadAll(io.LimitReader(r.Body, maxTransfer))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.scripted[r.URL.Query().Get("command")] = string(answer)
	return nil, err
}

func (a *agent) start(*http.Request) ([]byte, error) {
	ports, _ := filepath.Glob("/dev/vport*") // The pattern is well formed.
	if len(ports) == 0 {
		return nil, badRequest("the VM has no channel for a guest agent")
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			a.serve(port)
			time.Sleep(50 * time.Millisecond) // Reading ends at once while libvirt is not connected.
		}
	}()
	return nil, nil
}

func (a *agent) serve(port io.ReadWriter) {
	for lines := bufio.NewScanner(port); lines.Scan(); {
		var c command
		// A client may send 0xFF first, to clear an agent's parser.
		if json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte{0xff}), &c) == nil {
			_, _ = fmt.Fprintln(port, a.answer(c)) // The client notices a lost answer.
		}
	}
}

type command struct {
	Execute   string
	Arguments struct {
		ID   json.Number
		Time int64
	}
}

func (a *agent) answer(c command) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if answer := a.scripted[c.Execute]; answer != "" {
		return answer
	}
	switch c.Execute {
	case "guest-sync":
		return fmt.Sprintf(`{"return": %s}`, c.Arguments.ID)
	case "guest-get-time":
		return fmt.Sprintf(`{"return": %d}`, time.Now().UnixNano())
	case "guest-network-get-interfaces":
		return fmt.Sprintf(`{"return": [%s]}`, describeCard())
	case "guest-set-time":
		_ = unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(c.Arguments.Time))) // A test reads the clock back.
	case "guest-fsfreeze-freeze", "guest-fsfreeze-thaw":
	default:
		return `{"error": {"class": "CommandNotFound", "desc": "the lab's guest has no such command"}}`
	}
	a.heard = append(a.heard, c.Execute)
	return `{"return": 0}`
}

func describeCard() string {
	mac, _ := os.ReadFile("/sys/class/net/" + card + "/address") // A guest without the card reports no address of its.
	address, _, _ := strings.Cut(os.Getenv(guest.AddressParameter), "/")
	return fmt.Sprintf(`{"name": %q, "hardware-address": %q, "ip-addresses": [{"ip-address-type": "ipv4", "ip-address": %q, "prefix": 16}]}`,
		card, bytes.TrimSpace(mac), address)
}
