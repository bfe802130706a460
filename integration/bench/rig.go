package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// rig is a lab, and the instruments that read it.
type rig struct {
	*run
	lab    *lab.Lab
	client *client.Client
	// created counts the numbered VMs.
	created int
}

// withLab runs work on a lab that is made for it.
func (r *run) withLab(ctx context.Context, options lab.Options, work func(*rig) error) (err error) {
	options.Dir, err = os.MkdirTemp(r.dir, "")
	if err != nil {
		return err
	}
	options.BinDir = r.BinDir
	r.Log.Info("starting a lab", "suite", r.report.Suite, "hosts", max(options.Simulated, len(options.Hosts)))
	l, err := lab.Up(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Down()) }()
	c, err := l.Client()
	if err != nil {
		return err
	}
	err = work(&rig{run: r, lab: l, client: c})
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w\n%s", err, l.LogTails(5))
	}
	return errors.Join(err, c.Close())
}

// withFleet runs work on a simulated lab whose VMs are all running.
func (r *run) withFleet(ctx context.Context, coordinators int, work func(*rig) error) error {
	return r.withLab(ctx, lab.Options{Simulated: r.Hosts, Coordinators: coordinators}, func(g *rig) error {
		if _, err := g.fill(ctx, r.VMs); err != nil {
			return err
		}
		return work(g)
	})
}

// first returns the name of the first coordinator, which in most labs is the only one.
func (g *rig) first() string { return g.lab.Coordinators()[0] }

func (g *rig) apply(ctx context.Context, typed object.Typed) error {
	_, err := g.client.Objects.Apply(ctx, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(typed)}})
	return err
}

// awaitNone waits until a field selector picks no object.
func (g *rig) awaitNone(ctx context.Context, kind droverv1.Kind, selector string, interval time.Duration) error {
	return until(ctx, fmt.Sprintf("no %s has %s", object.Noun(kind), selector), interval, func(ctx context.Context) (bool, error) {
		name, err := lab.First(ctx, g.client, kind, selector)
		return name == "", err
	})
}

func (g *rig) awaitRunning(ctx context.Context) error {
	return g.awaitNone(ctx, droverv1.Kind_KIND_VIRTUAL_MACHINE, "status.phase!=Running", 10*pollInterval)
}

// drover runs the CLI as a user would, and throws its output away.
func (g *rig) drover(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(g.BinDir, "drover"), args...)
	cmd.Env = append(os.Environ(), g.lab.Env()...)
	return runQuietly(cmd)
}

func runQuietly(cmd *exec.Cmd) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// usage is what a process has taken of the machine.
type usage struct {
	residentMiB, cpuSeconds float64
}

func usageOf(pid int) (usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return usage{}, err
	}
	stat, err := process.Stat()
	return usage{float64(stat.ResidentMemory()) / (1 << 20), stat.CPUTime()}, err
}

func (g *rig) usage(ctx context.Context, t lab.Target) (usage, error) {
	pid, err := g.lab.PID(ctx, t)
	if err != nil {
		return usage{}, err
	}
	return usageOf(pid)
}

// direct uses no proxy.
var direct = &http.Client{Transport: new(http.Transport)}

// fetch returns the body of a request that succeeds.
func fetch(c *http.Client, request *http.Request) ([]byte, error) {
	response, err := c.Do(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	err = errors.Join(err, response.Body.Close())
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", request.Method, request.URL, response.Status, body)
	}
	return body, err
}

func (g *rig) get(ctx context.Context, coordinator, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, g.lab.MetricsURL(coordinator)+path, nil)
	if err != nil {
		return nil, err
	}
	return fetch(direct, request)
}

// numberAfter returns the number that ends the line which begins with a prefix, or 0 if there is none.
func numberAfter(page []byte, prefix string) (value float64, found bool) {
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(prefix) + ` (\S+)$`).FindSubmatch(page)
	if match == nil {
		return 0, false
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	return value, err == nil
}

// read returns a number from a page of a coordinator's.
func (g *rig) read(ctx context.Context, coordinator, path, prefix string) (float64, error) {
	page, err := g.get(ctx, coordinator, path)
	value, found := numberAfter(page, prefix)
	if err == nil && !found {
		err = fmt.Errorf("%s of %s has no %s", path, coordinator, prefix)
	}
	return value, err
}

// profile samples the coordinator's CPU for some seconds from now, if profiles are wanted. The
// function that it returns waits for that, and takes a heap profile too.
func (g *rig) profile(ctx context.Context, coordinator string, seconds int) (finish func() error) {
	if g.Profiles == "" {
		return func() error { return nil }
	}
	save := func(kind, path string) error {
		data, err := g.get(ctx, coordinator, "/debug/pprof/"+path)
		err = errors.Join(err, os.MkdirAll(g.Profiles, 0o755))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(g.Profiles, fmt.Sprintf("%s-%s.%s.pprof", g.report.Suite, g.Shape, kind)), data, 0o644)
	}
	sampled := make(chan error, 1)
	go func() { sampled <- save("cpu", fmt.Sprint("profile?seconds=", seconds)) }()
	return func() error { return errors.Join(<-sampled, save("heap", "heap?gc=1")) }
}
