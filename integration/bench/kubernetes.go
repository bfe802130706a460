package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/pki"
)

var peerPrograms = []string{"etcd", "kube-apiserver", "kube-scheduler"}

// CheckPeer refuses a directory that lacks a part of Kubernetes' control plane.
func CheckPeer(dir string) error {
	for _, program := range peerPrograms {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err != nil {
			return lab.UsageError(fmt.Sprintf("the peer needs %s: %v", strings.Join(peerPrograms, ", "), err))
		}
	}
	return nil
}

// kubernetes is a control plane on loopback, with no kubelets, and no limits on the rate of calls.
type kubernetes struct {
	bin, dir, token string
	firstPort       int
	http            *http.Client
	processes       []*exec.Cmd
}

const (
	etcdPort = iota
	etcdPeerPort
	apiPort
	schedulerPort
	peerPorts
)

func (k *kubernetes) url(scheme string, port int) string {
	return fmt.Sprintf("%s://127.0.0.1:%d", scheme, k.firstPort+port)
}

type peerResult struct {
	version     string
	took        time.Duration
	residentMiB float64
}

// measurePeer gives Kubernetes the same hosts, VMs and clients.
func (r *run) measurePeer(ctx context.Context) (result peerResult, err error) {
	r.Log.Info("starting Kubernetes")
	port, err := lab.FreePorts(peerPorts)
	if err != nil {
		return result, err
	}
	k := &kubernetes{bin: r.Peer, dir: r.dir, token: rand.Text(), firstPort: int(port), http: &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: clients, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // it makes its own certificates
	}}}
	defer k.stop()
	result.version, err = k.start(ctx)
	if err != nil {
		return result, err
	}
	if err := errors.Join(fromClients(ctx, r.Hosts, k.createNode), sleep(ctx, 3*time.Second)); err != nil { // the scheduler catches up
		return result, err
	}
	r.Log.Info("placing with Kubernetes", "vms", r.VMs, "shape", r.Shape)
	result.took, err = timed(func() error {
		if err := fromClients(ctx, r.VMs, func(ctx context.Context, i int) error { return k.createPod(ctx, r.Shape, i) }); err != nil {
			return err
		}
		return until(ctx, "Kubernetes has placed every pod", 10*pollInterval, func(ctx context.Context) (bool, error) {
			page, err := k.call(ctx, http.MethodGet, schedulerPort, "/metrics", "")
			placed, _ := numberAfter(page, `scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"}`)
			return int(placed) >= r.VMs, err
		})
	})
	for _, process := range k.processes {
		used, errUsage := usageOf(process.Process.Pid)
		result.residentMiB, err = result.residentMiB+used.residentMiB, errors.Join(err, errUsage)
	}
	return result, err
}

func (k *kubernetes) start(ctx context.Context) (version string, err error) {
	authority, err := pki.NewAuthority()
	if err != nil {
		return "", err
	}
	cert, key := authority.Files() // any pair will do to sign tokens that nobody asks for
	for name, text := range map[string]string{
		"accounts.pem": string(cert), "accounts.key": string(key), "tokens.csv": k.token + ",bench,1,system:masters\n",
		"kubeconfig": fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "bench",
			"users": [{"name": "bench", "user": {"token": %q}}],
			"clusters": [{"name": "bench", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
			"contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}]}`, k.token, k.url("https", apiPort)),
		"scheduler.json": `{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
			"leaderElection": {"leaderElect": false},
			"clientConnection": {"kubeconfig": "kubeconfig", "qps": 10000, "burst": 10000}}`,
	} {
		if err := os.WriteFile(filepath.Join(k.dir, name), []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	etcd := k.url("http", etcdPort)
	if err := errors.Join(
		k.spawn("etcd", "--data-dir=etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
			"--listen-peer-urls="+k.url("http", etcdPeerPort)),
		k.serve(ctx, "kube-apiserver", apiPort, "--etcd-servers="+etcd, "--cert-dir=certs", "--advertise-address=127.0.0.1",
			"--endpoint-reconciler-type=none",
			"--token-auth-file=tokens.csv", "--service-cluster-ip-range=198.18.0.0/24",
			"--service-account-issuer=bench", "--service-account-key-file=accounts.pem", "--service-account-signing-key-file=accounts.key",
			"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,DefaultTolerationSeconds",
			"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0"),
	); err != nil {
		return "", err
	}
	if err := k.serve(ctx, "kube-scheduler", schedulerPort, "--config=scheduler.json",
		"--authorization-always-allow-paths=/metrics,/readyz"); err != nil {
		return "", err
	}
	var info struct{ GitVersion string }
	page, err := k.call(ctx, http.MethodGet, apiPort, "/version", "")
	err = errors.Join(err, json.Unmarshal(page, &info))
	return strings.TrimPrefix(info.GitVersion, "v"), err
}

func (k *kubernetes) spawn(program string, args ...string) error {
	path, errPath := filepath.Abs(filepath.Join(k.bin, program))
	log, err := os.Create(filepath.Join(k.dir, program+".log"))
	err = errors.Join(errPath, err)
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{Path: path, Args: append([]string{program}, args...), Dir: k.dir, Env: []string{}, Stdout: log, Stderr: log}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = cmd.Start()
	if err == nil {
		k.processes = append(k.processes, cmd)
	}
	return errors.Join(err, log.Close())
}

// serve spawns a program, and waits until it is ready.
func (k *kubernetes) serve(ctx context.Context, program string, port int, args ...string) error {
	if err := k.spawn(program, append(args, "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", k.firstPort+port))...); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := until(ctx, program+" is ready", 5*pollInterval, func(ctx context.Context) (bool, error) {
		_, err := k.call(ctx, http.MethodGet, port, "/readyz", "")
		return err == nil, nil
	}); err != nil {
		log, _ := os.ReadFile(filepath.Join(k.dir, program+".log"))
		return fmt.Errorf("%s did not become ready: %w\n%s", program, err, bytes.TrimSpace(log[max(0, len(log)-2000):]))
	}
	return nil
}

func (k *kubernetes) stop() {
	for _, cmd := range k.processes {
		_, _ = cmd.Process.Kill(), cmd.Wait() // it ends with the signal
	}
}

func (k *kubernetes) call(ctx context.Context, method string, port int, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, k.url("https", port)+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if port == apiPort {
		request.Header.Set("Authorization", "Bearer "+k.token)
	}
	return fetch(k.http, request)
}

func (k *kubernetes) createNode(ctx context.Context, i int) error {
	_, err := k.call(ctx, http.MethodPost, apiPort, "/api/v1/nodes", fmt.Sprintf(
		`{"metadata": {"name": %q, "labels": {%q: %[1]q, %[3]q: %q}}, "status": {"capacity": {"cpu": "%d", "memory": "%s", "pods": "250"}}}`,
		fleet.Name(i), hostLabel, lab.ZoneLabel, fleet.Zone(i), fleet.CPUs, fleet.Memory))
	return err
}

// createPod takes the requests and the rule from the VM, since Drover and Kubernetes spell them alike.
func (k *kubernetes) createPod(ctx context.Context, shape Shape, i int) error {
	spec, rule := shape.vm(i).GetSpec(), ""
	switch shape {
	case Spread:
		rule = fmt.Sprintf(`, "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": %q,
			"whenUnsatisfiable": "DoNotSchedule", "labelSelector": %s}]`,
			lab.ZoneLabel, protojson.Format(spec.GetTopologySpreadConstraints()[0].GetLabelSelector()))
	case Apart:
		rule = `, "affinity": ` + protojson.Format(spec.GetAffinity())
	case Plain:
	}
	_, err := k.call(ctx, http.MethodPost, apiPort, "/api/v1/namespaces/default/pods", fmt.Sprintf(
		`{"metadata": {"name": %q, "labels": {%q: %q}}, "spec": {"containers": [{"name": "vm", "image": "none", "resources": %s}]%s}}`,
		vmName(i), appLabel, appName(i), protojson.Format(spec.GetResources()), rule))
	return err
}
