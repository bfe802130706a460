package main

import (
	"math/rand/v2"
	"net/http"

	"golang.org/x/sys/unix"
)

// churn uses some memory and frees it again, as a program does that has run and ended.
func churn(r *http.Request) ([]byte, error) {
	size, err := number(r, "size")
	if err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, badRequest("size must be more than 0")
	}
	memory, err := workingSet(size)
	if err != nil {
		return nil, err
	}
	var page [pageSize]byte
	_, _ = rand.NewChaCha8([32]byte{}).Read(page[:]) // It never fails.
	for offset := 0; offset < len(memory); offset += pageSize {
		copy(memory[offset:], page[:])
	}
	return nil, unix.Munmap(memory)
}
