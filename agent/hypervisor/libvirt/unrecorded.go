package libvirt

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/wait"
)

const mergePoll = 20 * time.Millisecond

// DropUnknownHead implements hypervisor.Drives. libvirt ignores a job that it has not begun.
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
	err = q.mergeHead(ctx, unknown[0], base, beforeSwitch)
	if err == nil {
		err = q.closeNodes(ctx, unknown)
	}
	if err != nil {
		return fmt.Errorf("libvirt has lost track of %s, which has to be merged; stop the VM if this lasts: %w", head, err)
	}
	return nil
}

// topNode matches the node of a drive's head, whose number is the index of the drive's source in the domain's XML.
var topNode = regexp.MustCompile(`^libvirt-(\d+)-(format|storage)$`)

// AgreesWithQEMU implements hypervisor.Drives. It cannot judge a drive that has a filter on top, as with copy_on_read.
func (l *Libvirt) AgreesWithQEMU(ctx context.Context, uuid string) (bool, error) {
	type drive struct {
		Inserted struct {
			Name node `json:"node-name"`
		} `json:"inserted"`
	}
	drives, err := askQEMU[[]drive](ctx, qemu{l, uuid}, "query-block", qemuArguments{})
	if err != nil {
		return false, err
	}
	devices, err := askDomain(ctx, l, uuid, (*connection).devices)
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(drives, func(d drive) bool {
		match := topNode.FindStringSubmatch(string(d.Inserted.Name))
		return match != nil && !slices.ContainsFunc(devices.Disks, func(disk libvirtxml.DomainDisk) bool {
			return disk.Source != nil && fmt.Sprint(disk.Source.Index) == match[1]
		})
	}), nil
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
		if err := q.tell(ctx, "block-commit", qemuArguments{JobID: head, Device: head, BaseNode: below[0]}); err != nil {
			return err
		}
		job, err = q.awaitJob(ctx, head, jobReady)
	}
	if err != nil {
		return err
	} else if job == jobGone {
		return errors.New("the merge has failed; check that the pool has room")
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
