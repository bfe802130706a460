package lab

import (
	"testing"

	"github.com/drover-kvm/drover/integration/lab/debian"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

func TestAHostsOwnReleaseWinsInAnyOrder(t *testing.T) {
	var m Machines
	if got := m.releaseOf("a"); got != debian.Latest {
		t.Errorf("the default is %d, want the latest", got)
	}
	for _, text := range []string{"a=trixie", "bookworm", "b=13"} {
		if err := m.ChooseRelease(text); err != nil {
			t.Fatal(err)
		}
	}
	for host, want := range map[string]debian.Release{"a": 13, "b": 13, "c": 12} {
		if got := m.releaseOf(host); got != want {
			t.Errorf("%s has Debian %d, want %d", host, got, want)
		}
	}
}

func TestSystemdsAccountOfADaemon(t *testing.T) {
	const socket = "\n\nId=d.socket\nActiveState=active"
	for shown, want := range map[string]supervisor.State{
		"MainPID=7\nActiveState=active":                                   {Running: true, PID: 7},
		"MainPID=0\nActiveState=inactive\nJob=":                           {},
		"MainPID=0\nActiveState=inactive\nJob=81":                         {Running: true},
		"MainPID=0\nActiveState=inactive" + socket:                        {Running: true},
		"SubState=auto-restart\nResult=exit-code\nExecMainStatus=2":       {Exit: "exit-code 2"},
		"ActiveState=failed\nDropInPaths=/run/d/lab-killed.conf" + socket: {},
	} {
		all := parseUnits("Id=d.service\n" + shown)
		if got := stateOfUnit(all["d.service"], all["d.socket"]); got != want {
			t.Errorf("%q: got %+v, want %+v", shown, got, want)
		}
	}
}
