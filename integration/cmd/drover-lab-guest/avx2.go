package main

import (
	"bytes"
	"fmt"
	"os/exec"

	"github.com/drover-kvm/drover/integration/lab/guest"
)

// avx2Argument makes this program call executeAVX2 and exit.
const avx2Argument = "execute-avx2"

// tryAVX2 runs an AVX2 instruction in a child process, which is all that dies if the CPU lacks it.
func tryAVX2() (string, error) {
	output, err := exec.Command("/proc/self/exe", avx2Argument).CombinedOutput()
	switch {
	case err == nil:
		return guest.AVX2Executed, nil
	case bytes.HasPrefix(output, []byte("SIGILL")): // Go's runtime catches the signal and reports it.
		return guest.AVX2Illegal, nil
	}
	return "", fmt.Errorf("%w: %s", err, output)
}
