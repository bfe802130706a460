package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/inventory"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// storesAtOnce is how many stores are asked about at the same time, and so also the size of a page of volumes.
	storesAtOnce = 32
	listTimeout  = 30 * time.Second
)

type volumes struct {
	droverv1.UnsafeVolumeServiceServer
	router *router
}

// storesFor returns the stores that a request selects, or an error if it names a pool or a host that the cluster lacks.
func storesFor(s *state.State, pool, host string) ([]*inventory.Store, error) {
	if host != "" && s.Host(host) == nil {
		return nil, s.NotFound(state.KindHost, host)
	}
	stores := inventory.Stores(s, pool, host)
	if len(stores) == 0 && pool != "" {
		var names []string
		for _, store := range inventory.Stores(s, "", host) {
			names = append(names, store.GetName())
		}
		return nil, apierror.New(apierror.NotFound, "pool %.130q not found%s", pool, spelling.Suggest(pool, slices.Compact(names)))
	}
	return stores, nil
}

// eachAtOnce calls work with the index of each of some items, for several at the same time.
func eachAtOnce[T any](items []T, work func(i int, item T)) {
	var workers errgroup.Group
	workers.SetLimit(storesAtOnce)
	for i, item := range items {
		workers.Go(func() error { work(i, item); return nil })
	}
	_ = workers.Wait() // none fails
}

// askOfStore is askAgent for a call about a store, which needs an agent that knows the call.
func (r *router) askOfStore(s *state.State, h *state.Host, what string, calls func(nodev1.AgentServiceClient) error) error {
	if h.Level() < version.Operations {
		return apierror.New(apierror.WrongPhase, "cannot %s until the upgrade of the agent of %s", what, h.Name)
	}
	return r.askAgent(s, h.Name, what, calls)
}

func (r *router) listPool(
	ctx context.Context, s *state.State, store *inventory.Store, h *state.Host,
) (listing *nodev1.ListPoolResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	err = r.askOfStore(s, h, "list the pool "+store.GetName(), func(agent nodev1.AgentServiceClient) error {
		listing, err = agent.ListPool(ctx, &nodev1.ListPoolRequest{Pool: store.GetName()}, grpc.MaxCallRecvMsgSize(maxMessage))
		return err
	})
	return listing, err
}

func (v volumes) ListPools(ctx context.Context, request *droverv1.ListPoolsRequest) (*droverv1.ListPoolsResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	stores, err := storesFor(s, request.GetPool(), request.GetHost())
	response := &droverv1.ListPoolsResponse{Items: make([]*droverv1.PoolInfo, len(stores))}
	eachAtOnce(stores, func(i int, store *inventory.Store) {
		listing, err := v.router.listPool(ctx, s, store, store.Reader())
		if err != nil {
			response.Items[i] = store.Describe(s, nil, cmp.Or(store.Problem, apierror.Message(err)))
		} else {
			response.Items[i] = store.Describe(s, listing, "")
		}
	})
	return response, err
}

// storeListing is what hosts have said of one store.
type storeListing struct {
	store    *inventory.Store
	listings []*nodev1.ListPoolResponse
	// silent is a host that has not answered, and err is set if that is the one that should have listed the store.
	silent string
	err    error
}

// listVolumes asks the hosts about some stores, and judges their volumes by a state that is newer than the answers. A VM that was
// created in between would otherwise seem to have left orphans.
func (v volumes) listVolumes(
	ctx context.Context, s *state.State, stores []*inventory.Store, name string,
) (*droverv1.ListVolumesResponse, error) {
	found := make([]storeListing, len(stores))
	eachAtOnce(stores, func(i int, store *inventory.Store) {
		hosts := append([]*state.Host{store.Reader()}, store.Witnesses()...)
		listings, failures := make([]*nodev1.ListPoolResponse, len(hosts)), make([]error, len(hosts))
		eachAtOnce(hosts, func(j int, h *state.Host) { listings[j], failures[j] = v.router.listPool(ctx, s, store, h) })
		found[i] = storeListing{store: store, listings: listings, err: failures[0]}
		for j, h := range hosts {
			if failures[j] != nil && len(h.Status().GetForeignDomains())+len(h.Status().GetStrayDomains()) > 0 {
				found[i].silent = h.Name
			}
		}
	})
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	response, needs, scope := new(droverv1.ListVolumesResponse), inventory.NeedsOf(s), gate.ScopeOf(ctx, s)
	for _, f := range found {
		if f.err != nil {
			response.Warnings = append(response.Warnings, apierror.Message(f.err))
			continue
		}
		all := needs.Volumes(f.store, f.listings, f.silent)
		for _, info := range all {
			if scope.Limited() && info.GetState() == droverv1.VolumeState_VOLUME_STATE_IN_USE {
				info.Message = "something still needs it" // the reason may name another group's VM
			}
			if cmp.Or(name, info.GetName()) == info.GetName() && scope.Has(info.GetGroup()) {
				response.Items = append(response.Items, info)
			}
		}
	}
	return response, nil
}

func (v volumes) ListVolumes(ctx context.Context, request *droverv1.ListVolumesRequest) (*droverv1.ListVolumesResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	stores, err := storesFor(s, request.GetPool(), request.GetHost())
	if err != nil {
		return nil, err
	}
	first, err := strconv.Atoi(cmp.Or(request.GetPageToken(), "0"))
	if err != nil || first < 0 {
		return nil, apierror.New(apierror.Invalid, "the page token is not one that ListVolumes has given")
	}
	first = min(first, len(stores))
	end := min(first+storesAtOnce, len(stores))
	response, err := v.listVolumes(ctx, s, stores[first:end], request.GetName())
	if err == nil && end < len(stores) {
		response.NextPageToken = strconv.Itoa(end)
	}
	return response, err
}

func (v volumes) DeleteVolume(ctx context.Context, request *droverv1.DeleteVolumeRequest) (*droverv1.DeleteVolumeResponse, error) {
	name := request.GetPool() + "/" + request.GetVolume()
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	stores, err := storesFor(s, request.GetPool(), request.GetHost())
	if err != nil {
		return nil, err
	}
	found, err := v.listVolumes(ctx, s, stores, request.GetVolume())
	if err != nil {
		return nil, err
	}
	volume, err := soleOrphan(name, found)
	if former := s.FormerOwner(name); apierror.Reason(err) == apierror.NotFound && former != nil && request.GetHost() == "" &&
		s.OwnerOf(name) == "" && gate.ScopeOf(ctx, s).Has(former.GetGroup()) {
		// Someone has removed it by hand, and it still counts against a quota.
		gone := &droverv1.VolumeInfo{Pool: request.GetPool(), Name: request.GetVolume(), Group: former.GetGroup()}
		return &droverv1.DeleteVolumeResponse{Volume: gone}, forgetVolume(ctx, name, former.GetPoolId())
	} else if err != nil {
		return nil, err
	}
	stores = slices.DeleteFunc(stores, func(store *inventory.Store) bool { return store.Owner() != volume.GetHost() })
	if len(stores) != 1 {
		return nil, apierror.New(apierror.Invalid, "hosts have different storage as the pool %s; say which host's is meant", request.GetPool())
	}
	if err := audit(ctx, termOf(ctx), "DeleteVolume", 0, name, "asked to delete it from "+stores[0].String()); err != nil {
		return nil, err
	}
	err = v.router.askOfStore(s, stores[0].Reader(), "delete "+name, func(agent nodev1.AgentServiceClient) error {
		orphan := &droverv1.Volume{Pool: request.GetPool(), Volume: request.GetVolume()}
		_, err := agent.RemoveVolume(ctx, &nodev1.RemoveVolumeRequest{Volume: orphan})
		return err
	})
	if err != nil {
		return nil, err
	}
	return &droverv1.DeleteVolumeResponse{Volume: volume}, forgetVolume(ctx, name, stores[0].GetId())
}

// forgetVolume records that the storage with an ID no longer has a volume.
func forgetVolume(ctx context.Context, volume, id string) error {
	_, err := leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*struct{}, error) {
		return nil, turn.Decide(func(d *txn.Draft) error {
			if cmp.Or(d.State().FormerOwner(volume).GetPoolId(), id) == id {
				d.ForgetVolumes(volume)
			}
			return nil
		})
	})
	return err
}

// soleOrphan returns the only volume in a listing, if that may be deleted.
func soleOrphan(name string, found *droverv1.ListVolumesResponse) (*droverv1.VolumeInfo, error) {
	var hosts []string
	for _, volume := range found.GetItems() {
		hosts = append(hosts, cmp.Or(volume.GetHost(), "several hosts"))
	}
	switch {
	case len(hosts) == 0 && len(found.GetWarnings()) > 0:
		return nil, apierror.New(apierror.WrongPhase, "volume %s has not been found, and %s", name, found.GetWarnings()[0])
	case len(hosts) == 0:
		return nil, apierror.New(apierror.NotFound, "volume %.300q not found", name)
	case len(hosts) > 1:
		return nil, apierror.New(apierror.Invalid, "%s each have a volume %s; say which host's is meant", spelling.Some(hosts, 4), name)
	}
	switch volume := found.GetItems()[0]; {
	case volume.GetState() == droverv1.VolumeState_VOLUME_STATE_ORPHAN:
		return volume, nil
	case volume.GetVm() != "":
		return nil, apierror.New(apierror.InUse, "cannot delete %s: it belongs to VM %s; first detach it or delete the VM", name, volume.GetVm())
	default:
		return nil, apierror.New(apierror.InUse, "cannot delete %s: %s", name, volume.GetMessage())
	}
}

// takenNames asks the hosts which of the volumes of a new VM exist already. A name counts as taken if some store cannot be asked,
// or if there are too many to ask. Until the cluster is upgraded none can be, and names stay those that the release gives.
func (r *router) takenNames(ctx context.Context, s *state.State, disks []*droverv1.Disk) vmctl.Taken {
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	taken := vmctl.Taken{}
	for _, disk := range disks {
		stores := inventory.Stores(s, disk.GetPool(), "")
		found := make([]bool, len(stores))
		if len(stores) <= storesAtOnce {
			eachAtOnce(stores, func(i int, store *inventory.Store) {
				if txn.CheckLevel(s, version.Conditions, "", store.Reader().Name) != nil {
					return
				}
				answer, err := r.askForVolume(ctx, s, store.Reader(), disk)
				found[i] = answer.GetFound() || err != nil && store.Reader().Reported()
			})
		}
		taken[object.VolumeName(disk)] = len(stores) > storesAtOnce || slices.Contains(found, true)
	}
	return taken
}
