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
	"time"
)

// startAgent answers on the VM's first virtio port as QEMU's guest agent would, for the few commands that tests need.
func startAgent(*http.Request) ([]byte, error) {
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
			serveAgent(port)
			time.Sleep(50 * time.Millisecond) // Reading ends at once while libvirt is not connected.
		}
	}()
	return nil, nil
}

func serveAgent(port io.ReadWriter) {
	for lines := bufio.NewScanner(port); lines.Scan(); {
		var command struct {
			Execute   string
			Arguments struct{ ID json.Number }
		}
		// A client may send 0xFF first, to clear an agent's parser.
		if json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte{0xff}), &command) != nil {
			continue
		}
		answer := `{"error": {"class": "CommandNotFound", "desc": "the lab's guest has no such command"}}`
		switch command.Execute {
		case "guest-sync":
			answer = fmt.Sprintf(`{"return": %s}`, command.Arguments.ID)
		case "guest-get-time":
			answer = fmt.Sprintf(`{"return": %d}`, time.Now().UnixNano())
		}
		_, _ = fmt.Fprintln(port, answer) // The client notices a lost answer.
	}
}
