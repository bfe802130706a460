package objects

import (
	"context"
	"slices"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type domainResult struct {
	Host    string `json:"host"`
	Name    string `json:"name"`
	UUID    string `json:"uuid"`
	Running bool   `json:"running"`
	Memory  string `json:"memory"`
}

// getDomains lists the libvirt domains that Drover does not own, on some hosts or on all.
func (a *app) getDomains(ctx context.Context, only []string, options *getOptions) error {
	if options.watch || options.byField+options.sortBy != "" {
		return env.WrongCallf("get domains takes hosts' names or labels, and no field selector, --sort-by or --watch")
	}
	if _, err := a.GetNamed(ctx, state.KindHost, only); err != nil {
		return err
	}
	hosts, err := a.Client.List(ctx, &droverv1.ListRequest{Kind: state.KindHost, LabelSelector: options.byLabel})
	if err != nil {
		return err
	}
	result := struct {
		Items []domainResult `json:"items"`
	}{[]domainResult{}}
	t := env.NewTable("HOST", "NAME", "STATE", "MEMORY", "UUID")
	for _, typed := range hosts {
		host, _ := typed.(*droverv1.Host)
		for _, d := range host.GetStatus().GetForeignDomains() {
			if name := host.GetMetadata().GetName(); len(only) == 0 || slices.Contains(only, name) {
				result.Items = append(result.Items, domainResult{name, d.GetName(), d.GetUuid(), d.GetRunning(), d.GetMemory()})
				t.Add(name, d.GetName(), map[bool]string{true: "running", false: "shut off"}[d.GetRunning()], d.GetMemory(), d.GetUuid())
			}
		}
	}
	if options.output.Structured() {
		return env.WriteResult(a.Env, options.output, result)
	}
	t.SortBy(0, 1)
	return a.WriteTable(options.output, t, 1)
}
