package main

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// bringOnline starts to use the CPUs and the memory that have been plugged in, as udev does in a distribution.
func bringOnline() {
	cpus, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*/online") // The patterns are well formed.
	blocks, _ := filepath.Glob("/sys/devices/system/memory/memory[0-9]*/online")
	for _, path := range append(cpus, blocks...) {
		_ = os.WriteFile(path, []byte("1"), 0) // The caller sees what has not come online.
	}
}

// readFiles returns the files that match the query's pattern, such as those of /sys, one after the other.
func readFiles(r *http.Request) (content []byte, _ error) {
	bringOnline()
	paths, err := filepath.Glob(r.URL.Query().Get("pattern"))
	for _, path := range paths {
		data, errRead := os.ReadFile(path)
		content, err = append(content, data...), errors.Join(err, errRead)
	}
	return content, err
}

// askTPM sends the request's body to the TPM as one command, and returns its response.
func askTPM(r *http.Request) ([]byte, error) {
	const longest = 4096
	command, err := io.ReadAll(io.LimitReader(r.Body, longest))
	if err != nil {
		return nil, err
	}
	tpm, err := os.OpenFile("/dev/tpm0", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tpm.Close() }()
	if _, err := tpm.Write(command); err != nil {
		return nil, err
	}
	response := make([]byte, longest)
	for { // The device does not block for Go, and is empty until the TPM has answered.
		n, err := tpm.Read(response)
		if n > 0 || !errors.Is(err, io.EOF) || r.Context().Err() != nil {
			return response[:n], err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
