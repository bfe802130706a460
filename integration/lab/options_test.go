package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestUpRefusesBadOptionsBeforeTouchingAnything(t *testing.T) {
	for want, o := range map[string]Options{
		"1, 3 or 5 coordinators": {Coordinators: 2},
		"cannot be negative":     {Lifetime: -time.Second},
		`host "../up"`:           {Hosts: []Host{{Name: "../up"}}},
		`host ""`:                {Hosts: []Host{ParseHost(":avx2")}},
		"another host":           {Hosts: []Host{{Name: "a"}, {Name: "a"}}},
		"a coordinator":          {Hosts: []Host{{Name: "c3"}}},
		"the lab's switch":       {Hosts: []Host{{Name: "net"}}},
		"has no hooks":           {Machines: &Machines{}, Hooks: true},
		"no Debian 11":           {Machines: &Machines{Release: 11}},
		"the loopback":           {Hosts: []Host{{Name: "localhost"}}},
	} {
		o.Dir = filepath.Join(t.TempDir(), "lab")
		_, err := Up(t.Context(), o)
		if !errors.As(err, new(UsageError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a usage error with %q", err, want)
		}
		if _, err := os.Stat(o.Dir); err == nil {
			t.Errorf("%s: the directory was made", want)
		}
	}
}

func TestParseTarget(t *testing.T) {
	for _, want := range []Target{Agent("a"), Libvirtd("a"), WholeHost("a"), Coordinator("c1"), Leader()} {
		if got, err := ParseTarget(want.String()); got != want || err != nil {
			t.Errorf("ParseTarget(%q) = %v, %v", want, got, err)
		}
	}
	for _, text := range []string{"", "old", "agent", "agent/", "qemu/old", "leader/c1"} {
		if got, err := ParseTarget(text); err == nil {
			t.Errorf("ParseTarget(%q) = %v, want an error", text, got)
		}
	}
}
