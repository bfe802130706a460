package libvirt

import (
	"context"
	"encoding/json"

	virt "github.com/digitalocean/go-libvirt"
)

// qemu is the monitor of one domain. Using it taints the domain, so it is only for what libvirt has failed to record.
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
