package fence_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/fence"
)

func write(t *testing.T, dir, name, content string, mode os.FileMode) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func says(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got %v, want %q", err, want)
	}
	if err != nil && strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the password is shown: %v", err)
	}
}

// agent echoes its input, as a verbose fence agent does. Its options say how it exits for each action.
const agent = `#!/bin/sh
[ $# = 0 ] || exit 9
input=$(cat); echo "$input"
action=$(echo "$input" | sed -n 's/^action=//p')
exit "$(echo "$input" | sed -n "s/^on_$action=//p")"
`

func TestOnlyPowerThatIsReadBackAsOffIsAFence(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "agent", agent, 0o700)
	file := fence.File(write(t, dir, "fencing.yaml", `
devices:
- agent: ./agent
  options: {password: hunter2, on_off: 0}
  hosts:
  - {name: good, options: {on_status: 2}}
  - {name: still-on, options: {on_status: 0}}
  - {name: unreadable, options: {on_status: 1, ip: 192.0.2.7}}
  - {name: bad-arguments, options: {on_off: 2, on_status: 2}}
  - {name: second-device, options: {on_off: 1}}
- agent: ./agent
  hosts: [{name: second-device, options: {on_off: 0, on_status: 2}}]
`, 0o600))
	says(t, file.Check(), "")
	for host, want := range map[string]string{
		"good": "", "second-device": "",
		"still-on":      "the power is still on",
		"unreadable":    "could not read the power back (exit status 1): ip=192.0.2.7 on_off=0 on_status=1 password=***",
		"bad-arguments": "could not cut the power",
		"stranger":      "has no device for it",
	} {
		says(t, file.Off(t.Context(), host), want)
	}
	says(t, fence.File("").Off(t.Context(), "good"), "no fencingFile")
}

func TestAFailedOffIsAFenceOnlyIfTheStatusSaysOffInBothWays(t *testing.T) {
	const refused = "could not cut the power (exit status 1): Failed: conflict"
	for name, c := range map[string]struct{ options, off, status, want string }{
		"off already":               {status: `echo "Status: OFF"; exit 2`},
		"DOS line ends":             {status: `printf 'Status: OFF\r\n'; exit 2`},
		"much output after it":      {status: `echo "Status: OFF"; seq 1000; exit 2`},
		"a secret within the words": {options: "username: OFF", status: `echo "Status: OFF"; exit 2`},
		"only the exit status":      {status: `exit 2`, want: refused},
		"only the words":            {status: `echo "Status: OFF"; exit 1`, want: refused},
		"the words and success":     {status: `echo "Status: OFF"`, want: refused},
		"on":                        {status: `echo "Status: ON"`, want: refused},
		"one of two plugs on":       {status: `echo "Status: ON"; echo "Status: OFF"; exit 2`, want: refused},
		"a longer word":             {status: `echo "Status: OFFLINE"; exit 2`, want: refused},
		"within a sentence":         {status: `echo "status prints Status: OFF"; exit 2`, want: refused},
		"over two lines":            {status: `printf 'Status:\nOFF\n'; exit 2`, want: refused},
		"an example in the help":    {status: `printf 'Prints:\n  Status: OFF\n'; exit 2`, want: refused},
		"usage":                     {status: `printf 'Usage: agent\nStatus: OFF\n'; exit 2`, want: refused},
		"an option that is ignored": {
			status: `echo "Parse error: Ignoring unknown option 'plugg=3'" >&2; echo "Status: OFF"; exit 2`, want: refused,
		},
		"an option that off rejects": {off: `echo "unrecognized option"`, status: `echo "Status: OFF"; exit 2`, want: "unrecognized option"},
		"an option that is repeated": {options: `plug: "Status: OFF"`, status: `echo "$input" | sed -n 's/^plug=//p'; exit 2`, want: refused},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, dir, "agent",
				"#!/bin/sh\ninput=$(cat)\ncase $input in\n*action=off) "+c.off+"\necho Failed: conflict; exit 1;;\n*) "+c.status+";;\nesac\n", 0o700)
			file := write(t, dir, "fencing.yaml",
				"devices: [{agent: ./agent, options: {password: hunter2}, hosts: [{name: a, options: {"+c.options+"}}]}]", 0o600)
			says(t, fence.File(file).Off(t.Context(), "a"), c.want)
		})
	}
}

func TestClusterLabsOwnAgent(t *testing.T) {
	if _, err := os.Stat("/usr/sbin/fence_dummy"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("the package fence-agents is not installed")
	}
	dir := t.TempDir()
	power := write(t, dir, "power", "on", 0o600)
	file := fence.File(write(t, dir, "fencing.yaml", `
devices:
- agent: fence_dummy
  hosts:
  - {name: good, options: {status_file: "`+power+`"}}
  - {name: stuck, options: {type: fail, power_timeout: 1}}
`, 0o600))
	says(t, file.Off(t.Context(), "good"), "")
	if now, err := os.ReadFile(power); err != nil || string(now) != "off" {
		t.Errorf("the power is %q, %v", now, err)
	}
	says(t, file.Off(t.Context(), "stuck"), "could not cut the power")
}

func TestAMistakeInTheFileIsNamedWithoutItsSecrets(t *testing.T) {
	dir := t.TempDir()
	for content, want := range map[string]string{
		`devices: [{agent: sh, options: {password: *hunter2}, hosts: [{name: a}]}]`:                     "put passwords in quotes",
		`devices: [{agent: sh, options: password=hunter2, hosts: [{name: a}]}]`:                         "fencing.yaml:1:32",
		`devices: [{agent: sh, options: {"password=hunter2": x}, hosts: [{name: a}]}]`:                  "a name is not an option's",
		`devices: [{agent: sh, options: {password: "hunter2\naction=on"}, hosts: [{name: a}]}]`:         "must be one line",
		`devices: [{agent: sh, options: {action: reboot}, hosts: [{name: a}]}]`:                         "action cannot be set",
		`devices: [{agent: sh, hosts: [{name: a, options: {plug: 1}}, {name: b, options: {plug: 1}}]}]`: "the wrong one would be cut off",
		`devices: [{agent: fence_absent, hosts: [{name: a}]}]`:                                          "fence_absent is not installed",
	} {
		says(t, fence.File(write(t, dir, "fencing.yaml", content, 0o600)).Check(), want)
	}
	open := write(t, dir, "open.yaml", "devices: []", 0o600)
	says(t, os.Chmod(open, 0o644), "")
	says(t, fence.File(open).Check(), "chmod 600")
}
