package daemon_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/drover-kvm/drover/pkg/pki"
)

func TestTheGoExampleOfTheManualWorksFromAnotherModule(t *testing.T) {
	c, dir, checkout := newCluster(t, 1), t.TempDir(), must(filepath.Abs("../.."))
	program := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(must(os.ReadFile(checkout + "/docs/api.md")))[1]
	files := filesIn(dir)
	must(0, must(c.authority.Issue(pki.Identity{Role: pki.Operator, Name: "bot"})).Write(files))
	must(0, os.WriteFile(dir+"/main.go", program, 0o600))
	must(0, os.WriteFile(dir+"/go.sum", must(os.ReadFile(checkout+"/go.sum")), 0o600))
	c.roles()

	const module = "github.com/drover-kvm/drover"
	run := exec.CommandContext(t.Context(),
		"sh", "-ec", `go mod init example 2>/dev/null; go mod edit -require "$1@v0.0.0" -replace "$1=$2"; go run .`, "sh", module, checkout)
	run.Dir = dir
	// With the flags of make build, it finds the libraries compiled.
	run.Env = append(run.Environ(), "GOPROXY=off", "CGO_ENABLED=0", "GOFLAGS=-mod=mod -trimpath -gcflags=all=-dwarf=false",
		"DROVER_SERVERS="+c.members[0].config.API.Advertise, "DROVER_CA="+files.CA, "DROVER_CERT="+files.Cert, "DROVER_KEY="+files.Key)
	output, err := run.CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?m)^example is Pending\nit cannot move: .*example`).Match(output) {
		t.Errorf("%v:\n%s", err, output)
	}
}
