package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	stalledHost     = "stalled"
	stalledWatchers = 16
	// These VMs' assignments come to several times what a stream holds before its sender blocks.
	stalledVMs = 8
)

// stalledReaders are watchers and an agent that stay connected to the leader, and never read what it sends.
type stalledReaders struct {
	*rig
	hangUp  context.CancelFunc
	running sync.WaitGroup
}

func (l *stalledReaders) close() {
	if l.hangUp != nil {
		l.hangUp()
		l.running.Wait()
	}
}

// renew connects them to the present leader.
func (l *stalledReaders) renew(ctx context.Context, round int) error {
	l.close()
	ctx, l.hangUp = context.WithCancel(ctx)
	for range stalledWatchers {
		if _, err := l.client.Objects.Watch(ctx, &droverv1.WatchRequest{Kind: droverv1.Kind_KIND_VIRTUAL_MACHINE}); err != nil {
			return err
		}
	}
	host, err := client.Get[*droverv1.Host](ctx, l.client, l.lab.Hosts()[0])
	if err != nil {
		return err
	}
	taint := &droverv1.Taint{Key: stalledHost, Effect: droverv1.TaintEffect_TAINT_EFFECT_NO_SCHEDULE}
	host.Status.Uuid, host.Status.JournalId = "", stalledHost
	if err := errors.Join(
		l.apply(ctx, &droverv1.Host{
			Metadata: &droverv1.ObjectMeta{Name: stalledHost}, Spec: &droverv1.HostSpec{Taints: []*droverv1.Taint{taint}},
		}),
		l.stallAgent(ctx, host.GetStatus()),
	); err != nil {
		return err
	}
	for i := range stalledVMs {
		vm := Plain.vm(i)
		vm.Metadata = &droverv1.ObjectMeta{Name: fmt.Sprint(stalledHost, i)}
		vm.Spec.NodeSelector = map[string]string{hostLabel: stalledHost}
		vm.Spec.Tolerations = []*droverv1.Toleration{{Key: stalledHost}}
		vm.Spec.CloudInit = &droverv1.CloudInit{UserData: fmt.Sprintln("#cloud-config\n#", round, strings.Repeat("x", 30_000))}
		if err := l.apply(ctx, vm); err != nil {
			return err
		}
	}
	return nil
}

func (l *stalledReaders) stallAgent(ctx context.Context, status *droverv1.HostStatus) error {
	authority, errAuthority := l.lab.Authority()
	leader, errLeader := l.lab.Leader(ctx)
	if err := errors.Join(errAuthority, errLeader); err != nil {
		return err
	}
	pem, err := authority.Issue(pki.Identity{Role: pki.Host, Name: stalledHost})
	if err != nil {
		return err
	}
	credentials, err := pem.Credentials()
	if err != nil {
		return err
	}
	conn, err := client.Connect(l.lab.Servers()[slices.Index(l.lab.Coordinators(), leader)], credentials.ToCoordinator())
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	stream, err := nodev1.NewSessionServiceClient(conn).Connect(ctx)
	if err != nil {
		return err
	}
	l.running.Go(func() {
		for message := (&nodev1.ConnectRequest{Report: &nodev1.Report{Host: status}}); stream.Send(message) == nil &&
			sleep(ctx, time.Second) == nil; {
			message = new(nodev1.ConnectRequest)
		}
	})
	return l.awaitNone(ctx, droverv1.Kind_KIND_HOST, "status.phase!=Ready,metadata.name="+stalledHost, pollInterval)
}
