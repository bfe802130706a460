package inprocess

import (
	"context"

	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Save returns a snapshot of the cluster's state.
func (c *Cluster) Save() []byte {
	c.Helper()
	file, err := c.Admin.Save(c.Context())
	c.Check(err)
	c.Tell("a snapshot is saved")
	return file
}

// Restore replaces the cluster's state with a snapshot.
func (c *Cluster) Restore(ctx context.Context, file []byte) error {
	c.Tell("a snapshot is restored")
	_, err := c.Admin.Restore(ctx, file)
	if err == nil {
		c.safety.set(func() { c.safety.restoring = true })
	}
	return err
}

// NoteSurveys asks which hosts have answered a restored cluster. From then until Confirm, those may boot no guest.
func (c *Cluster) NoteSurveys(ctx context.Context) {
	hosts, _ := client.All[*droverv1.Host](ctx, c.Admin) // an error leaves the list empty
	c.safety.set(func() {
		for _, h := range hosts {
			if c.safety.restoring && h.GetStatus().GetSurvey().GetAnswered() {
				c.safety.surveyed[h.GetMetadata().GetName()] = true
			}
		}
	})
}

// Confirm tells a restored cluster that it has all of the hosts, and may act again.
func (c *Cluster) Confirm(ctx context.Context) error {
	c.safety.set(func() {
		c.safety.restoring = false
		clear(c.safety.surveyed)
	})
	request := new(droverv1.ConfirmRequest)
	for _, h := range c.Hosts {
		request.Hosts = append(request.Hosts, h.Name)
	}
	_, err := c.Admin.Snapshots.Confirm(ctx, request)
	return err
}
