package main

import (
	"strings"
	"testing"
)

func TestExitStatus(t *testing.T) {
	for _, test := range []struct {
		args   string
		status int
		stderr string
	}{
		{"down", 0, ""},
		{"sideways", 2, "unknown command"},
		{"up --frobnicate", 2, "drover-lab up --help"},
		{"up --coordinators 0", 2, "1, 3 or 5"},
		{"up --host Old", 2, `cannot name a host "Old"`},
		{"down --dir=", 2, "give --dir"},
		{"kernel", 2, "needs --dir"},
		{"exec old virsh", 2, "then --"},
		{"kill qemu/old", 2, "is not a target"},
		{"guest web --cpu-mode fast", 2, "baseline"},
		{"bench placement --shape round", 2, "plain, spread or apart"},
		{"bench placement --hosts 0", 2, "--hosts must be more than 0"},
		{"bench placement --hosts 2 --vms 65", 2, "have room for 64 VMs"},
		{"bench placement --peer /no/such", 2, "the peer needs etcd"},
		{"up --simulated 0", 2, "at least 1 host"},
		{"up --debian 12", 2, "need --machines"},
		{"up --packages dist", 2, "need --machines"},
		{"up --machines --debian 11", 2, "12 (bookworm) or 13 (trixie)"},
		{"up --machines --debian old=", 2, `no Debian ""`},
		{"up --machines --debian older=12", 2, "hosts are old, mid, new"},
		{"up --machines --simulated 3", 2, "either machines or simulated"},
		{"up --machines --host nfs", 2, "the NFS server"},
		{"upgrade agent/old --programs a --packages b", 2, "not both"},
		{"upgrade", 2, "accepts 1 arg"},
		{"guest web", 1, "there is no lab"},
		{"revive leader", 1, "there is no lab"},
	} {
		t.Setenv("DROVER_LAB", t.TempDir())
		var stdout, stderr strings.Builder
		status := run(t.Context(), strings.Fields(test.args), &stdout, &stderr)
		if status != test.status || stdout.Len() > 0 || !strings.Contains(stderr.String(), test.stderr) {
			t.Errorf("%s: got status %d, stdout %q and stderr %q; want %d, nothing and %q",
				test.args, status, &stdout, &stderr, test.status, test.stderr)
		}
	}
}
