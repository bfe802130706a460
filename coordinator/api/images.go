package api

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// cancelGrace is how long a host may take to answer after the user has cancelled. Its answer shows that it will store nothing
	// more, so the file cannot be removed before it is written.
	cancelGrace = 5 * time.Second
	// noChecksum matches no file, so a host that is sent it discards what it has received.
	noChecksum = "none"
)

type images struct {
	droverv1.UnsafeImageServiceServer
	router *router
	files  *imageFiles
}

// Upload runs on the leader, because only the leader knows whether another upload needs the same file.
func (i images) Upload(user droverv1.ImageService_UploadServer) error {
	ctx := user.Context()
	// Data that has been read from the stream cannot be sent again, so route must not see, and retry, any later error.
	var outcome error
	if err := i.router.route(ctx,
		func(term *leader.Term) error {
			s, err := term.Read()
			if err == nil {
				outcome = (&upload{images: i, user: user, term: term, state: s}).run(ctx)
			}
			return err
		},
		func(conn *grpc.ClientConn) error {
			// This call fails in a way that route retries if that coordinator does not lead yet, or no longer does.
			if _, err := droverv1.NewClusterServiceClient(conn).GetStatus(ctx, new(droverv1.GetStatusRequest)); err != nil {
				return err
			}
			outcome = relayUpload(ctx, conn, user)
			if status.Code(outcome) == codes.Canceled && ctx.Err() == nil {
				outcome = errReplaced
			}
			return nil
		}); err != nil {
		return err
	}
	return outcome
}

func relayUpload(ctx context.Context, conn *grpc.ClientConn, user droverv1.ImageService_UploadServer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := droverv1.NewImageServiceClient(conn).Upload(ctx)
	if err == nil {
		err = pump(user.Recv, out.Send)
	}
	if err != nil {
		return err
	}
	response, err := out.CloseAndRecv()
	if err != nil {
		return err
	}
	return user.SendAndClose(response)
}

// upload is one call of Upload, on the leader.
type upload struct {
	images
	user droverv1.ImageService_UploadServer
	term *leader.Term
	// state is from before any of the file was stored.
	state *state.State

	// name is that of the Image to create, or "".
	name string
	// sum is set once the whole file has been received. From then on the upload holds it in imageFiles.
	sum string
	// placed has the hosts that may have got the file from this upload, and did not have it before.
	placed []string
}

func (u *upload) run(ctx context.Context) error {
	hosts := slices.DeleteFunc(slices.Collect(u.state.Hosts()), func(h *state.Host) bool { return !h.Ready() })
	if len(hosts) == 0 {
		return apierror.New(apierror.NoFeasibleHost, "cannot store the image: no host is ready")
	}
	rand.Shuffle(len(hosts), func(a, b int) { hosts[a], hosts[b] = hosts[b], hosts[a] })
	// Cordoned hosts are the last resort.
	unsafe := slices.DeleteFunc(slices.Clone(hosts), safeForImages)
	hosts = append(slices.DeleteFunc(hosts, func(h *state.Host) bool { return !safeForImages(h) }), unsafe...)

	graceCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelGrace, cancel) })()
	defer func() {
		if u.sum != "" {
			u.files.release(u.term, u.sum, u.placed)
		}
	}()

	first := hosts[0]
	spec, err := u.put(ctx, graceCtx, first)
	if err != nil {
		return err
	}
	response := &droverv1.UploadResponse{Spec: spec, Hosts: []string{first.Name}}
	for _, h := range hosts[1:min(len(hosts), copiesOfImage)] {
		if ctx.Err() != nil {
			break
		}
		u.notePlaced(h)
		// One copy is enough for success. The response says which hosts have one.
		if u.router.copyImage(graceCtx, u.state, spec, []*state.Host{first}, h) == nil {
			response.Hosts = append(response.Hosts, h.Name)
		}
	}
	// Wait for the hosts' reports, so that a VM that is created next can be told where the image is.
	if _, err := u.router.await(ctx, func(s *state.State) bool { return haveImage(s, response.GetHosts(), u.sum) }); err != nil {
		return err
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	response.Created, err = u.createImage(ctx, spec)
	if err != nil {
		return err
	}
	if !response.GetCreated() {
		// The caller applies the Image next, and may do so before this call has ended.
		u.files.awaitName(u.sum)
	}
	return u.user.SendAndClose(response)
}

func (u *upload) notePlaced(h *state.Host) {
	if !hasImage(h, u.sum) {
		u.placed = append(u.placed, h.Name)
	}
}

// put streams the file to a host, which keeps it only if the Image's name is allowed. The call to the host uses graceCtx,
// which outlasts ctx.
func (u *upload) put(ctx, graceCtx context.Context, h *state.Host) (spec *droverv1.ImageSpec, err error) {
	var refusal error
	err = u.router.askAgent(u.state, h.Name, "store the image", func(agent nodev1.AgentServiceClient) error {
		out, err := agent.PutImage(graceCtx)
		if err != nil {
			return err
		}
		sum, err := u.pass(out)
		if err == nil && sum != "" {
			err = u.checkName(ctx, sum)
		}
		refusal = err
		if refusal != nil {
			_ = out.Send(&nodev1.PutImageRequest{Part: &droverv1.UploadRequest{Sha256: noChecksum}}) // a stream that is broken stores nothing either
		} else if sum != "" {
			u.files.hold(sum)
			u.sum = sum
			u.notePlaced(h)
		}
		answer, err := out.CloseAndRecv()
		spec = answer.GetSpec()
		return err
	})
	if refusal != nil {
		return nil, refusal
	}
	return spec, err
}

// pass forwards the user's data to the host, and returns its checksum. That is "" if the host has ended the stream, in which
// case its answer has the cause.
func (u *upload) pass(out nodev1.AgentService_PutImageClient) (sum string, err error) {
	for hash := sha256.New(); ; {
		part, err := u.user.Recv()
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
		if part.GetName() != "" {
			u.name = part.GetName()
		}
		hash.Write(part.GetData())
		if err := out.Send(&nodev1.PutImageRequest{Part: part}); errors.Is(err, io.EOF) {
			return "", nil
		} else if err != nil {
			return "", err
		}
	}
}

// checkName refuses an upload that would change an existing Image in a forbidden way, before the host has kept the file.
func (u *upload) checkName(ctx context.Context, sum string) error {
	if err := context.Cause(ctx); err != nil || u.name == "" {
		return err
	}
	stored := state.Setting[*droverv1.Image](u.router.replica.State(), u.name)
	if stored == nil {
		return nil
	}
	spec := proto.CloneOf(stored.GetSpec())
	spec.Sha256 = sum
	_, err := u.apply(ctx, spec, true)
	return err
}

// createImage creates the Image for the file, if the user has given a name and no such Image exists.
func (u *upload) createImage(ctx context.Context, spec *droverv1.ImageSpec) (created bool, err error) {
	if u.name == "" {
		return false, nil
	}
	exists := state.Setting[*droverv1.Image](u.router.replica.State(), u.name) != nil
	// The outcome decides whether the files stay, so it is awaited even if the user gives up.
	created, err = u.apply(context.WithoutCancel(ctx), spec, exists)
	if status.Code(err) == codes.Unavailable {
		return false, nil // the term is over, so the files stay, and the caller applies the Image with the next leader
	}
	return created && !exists, err
}

func (u *upload) apply(ctx context.Context, spec *droverv1.ImageSpec, dryRun bool) (created bool, err error) {
	image := &droverv1.Image{Metadata: &droverv1.ObjectMeta{Name: u.name}, Spec: spec}
	request := &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(image)}, DryRun: dryRun}
	if err := control.CheckApply(request); err != nil {
		return false, err
	}
	if err := gate.CallerOf(ctx).Check(u.router.replica.State()); err != nil {
		return false, err
	}
	response, err := leader.Do(ctx, u.term, func(turn *txn.Turn) (*droverv1.ApplyResponse, error) { return control.Apply(turn, request) })
	if err != nil {
		return false, err
	}
	return response.GetResults()[0].GetEffect() == droverv1.Effect_EFFECT_CREATED, nil
}
