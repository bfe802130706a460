package libvirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/drover-kvm/drover/agent/wait"
)

const mergePoll = 20 * time.Millisecond

// DropUnknownHead implements hypervisor.Drives. libvirt has no call about a file that it does not know, so this speaks to QEMU.
// libvirt marks the domain as tainted for that, and ignores the job.
func (l *Libvirt) DropUnknownHead(ctx context.Context, uuid, head, base string, beforeSwitch func() error) error {
	q := qemu{l, uuid}
	unknown, err := q.nodesOf(ctx, head)
	if err != nil {
		return err
	}
	// QEMU refuses to close what a drive or a job uses, which is how it shows that it has switched.
	if err := q.closeNodes(ctx, unknown); !errors.As(err, new(*qemuRefusal)) {
		return err
	}
	if err := q.mergeHead(ctx, unknown[0], base, beforeSwitch); err != nil {
		return fmt.Errorf("the guest writes to %s, which libvirt has lost track of: %w", head, err)
	}
	return q.closeNodes(ctx, unknown)
}

// qemu is the monitor of one domain.
type qemu struct {
	libvirt *Libvirt
	uuid    string
}

// node names a part of QEMU's graph of drives.
type node string

type qemuCommand struct {
	Execute   string        `json:"execute"`
	Arguments qemuArguments `json:"arguments"`
}

type qemuArguments struct {
	Node     node `json:"node-name,omitempty"`
	Device   node `json:"device,omitempty"`
	BaseNode node `json:"base-node,omitempty"`
	JobID    node `json:"job-id,omitempty"`
	ID       node `json:"id,omitempty"`
	Flat     bool `json:"flat,omitempty"`
}

type qemuRefusal struct {
	Reason string `json:"desc"`
}

func (r *qemuRefusal) Error() string { return "QEMU says: " + r.Reason }

func askQEMU[T any](ctx context.Context, q qemu, command string, arguments qemuArguments) (T, error) {
	var reply struct {
		Return T            `json:"return"`
		Error  *qemuRefusal `json:"error"`
	}
	request, err := json.Marshal(qemuCommand{command, arguments})
	if err != nil {
		return reply.Return, err
	}
	text, err := askDomain(ctx, q.libvirt, q.uuid, func(c *connection, domain virt.Domain) (string, error) {
		return c.QEMUDomainMonitorCommand(domain, string(request), 0)
	})
	if err == nil {
		err = json.Unmarshal([]byte(text), &reply)
	}
	if err == nil && reply.Error != nil {
		err = reply.Error
	}
	return reply.Return, err
}

func (q qemu) tell(ctx context.Context, command string, arguments qemuArguments) error {
	_, err := askQEMU[struct{}](ctx, q, command, arguments)
	return err
}

// nodesOf returns the nodes that libvirt has made for a file, the upper one first. The node that reads a format may be missing, and
// is found by its name, as QEMU may not give a plain path for it.
func (q qemu) nodesOf(ctx context.Context, path string) ([]node, error) {
	type described struct {
		Name node   `json:"node-name"`
		File string `json:"file"`
	}
	all, err := askQEMU[[]described](ctx, q, "query-named-block-nodes", qemuArguments{Flat: true})
	for _, storage := range all {
		if stem, isStorage := strings.CutSuffix(string(storage.Name), "-storage"); isStorage && storage.File == path {
			if format := node(stem + "-format"); slices.ContainsFunc(all, func(other described) bool { return other.Name == format }) {
				return []node{format, storage.Name}, nil
			}
			return []node{storage.Name}, nil
		}
	}
	return nil, err
}

func (q qemu) closeNodes(ctx context.Context, nodes []node) error {
	for _, name := range nodes {
		if err := q.tell(ctx, "blockdev-del", qemuArguments{Node: name}); err != nil {
			return err
		}
	}
	return nil
}

// mergeHead merges a drive's head into the file below it, and switches the drive to that. The job has the head's name, so that an
// agent which has restarted finds it.
func (q qemu) mergeHead(ctx context.Context, head node, base string, beforeSwitch func() error) error {
	below, err := q.nodesOf(ctx, base)
	if err != nil {
		return err
	} else if len(below) == 0 {
		return fmt.Errorf("QEMU does not have %s open", base)
	}
	job, err := q.awaitJob(ctx, head, jobReady)
	if err == nil && job == jobGone {
		if err = q.tell(ctx, "block-commit", qemuArguments{JobID: head, Device: head, BaseNode: below[0]}); err == nil {
			job, err = q.awaitJob(ctx, head, jobReady)
		}
	}
	if err != nil {
		return err
	} else if job == jobGone {
		return errors.New("its merge has failed; check that its pool has room, or stop the VM")
	}
	if err := beforeSwitch(); err != nil {
		return err
	}
	if err := q.tell(ctx, "job-complete", qemuArguments{ID: head}); err != nil {
		return err
	}
	_, err = q.awaitJob(ctx, head, jobGone)
	return err
}

type jobStatus string

const (
	jobGone  jobStatus = ""
	jobReady jobStatus = "ready"
)

// awaitJob waits until a job has some status, or is gone, and reports which.
func (q qemu) awaitJob(ctx context.Context, id node, wanted jobStatus) (jobStatus, error) {
	type described struct {
		ID     node      `json:"id"`
		Status jobStatus `json:"status"`
	}
	for {
		jobs, err := askQEMU[[]described](ctx, q, "query-jobs", qemuArguments{})
		at := slices.IndexFunc(jobs, func(job described) bool { return job.ID == id })
		switch {
		case at < 0:
			return jobGone, err
		case jobs[at].Status == wanted:
			return wanted, nil
		case !wait.Sleep(ctx, mergePoll):
			return jobGone, ctx.Err()
		}
	}
}
