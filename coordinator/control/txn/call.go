package txn

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// CheckVersion returns a conflict if the caller gave a resource version and the object has another.
func CheckVersion(typed object.Typed, version uint64) error {
	if meta := typed.GetMetadata(); version != 0 && version != meta.GetResourceVersion() {
		return state.Conflict(object.KindOf(typed), meta.GetName(), version)
	}
	return nil
}

// checkNotRestoring keeps calls from changing anything but hosts while the cluster is being restored.
func (t *Turn) checkNotRestoring(command *storev1.Command) error {
	if t.state.Restoring() && slices.ContainsFunc(command.GetWrites(), func(w *storev1.Write) bool { return w.GetKind() != state.KindHost }) {
		return apierror.New(apierror.WrongPhase,
			"the cluster has been restored, and changes nothing but hosts until drover cluster snapshot confirm")
	}
	return nil
}

// Call is a request that changes something.
type Call interface {
	proto.Message
	GetRequestId() string
}

// Serve is Decide for a call, which takes effect once however often it is sent with the same request ID. It returns the
// qualified names of the objects that the call created, now or the first time.
//
// Every call that changes objects passes through here, so this is where a tenant is held to their groups, and a group to its quota.
func (t *Turn) Serve(request Call, plan func(*Draft) error) (created []string, err error) {
	digest, err := digestOf(request)
	if err != nil {
		return nil, err
	}
	earlier := t.state.Request(request.GetRequestId())
	// The retry of a deletion names what no longer exists.
	if _, deletes := request.(*droverv1.DeleteRequest); earlier == nil || !deletes {
		if err := t.Scope().CheckRequest(t.state, request); err != nil {
			return nil, err
		}
	}
	if earlier != nil {
		if !bytes.Equal(earlier.GetDigest(), digest) {
			return nil, apierror.New(apierror.RequestIDReused, "the request ID %q was used for a different request; give each its own",
				request.GetRequestId())
		}
		return earlier.GetCreated(), nil
	}
	d := &Draft{Turn: t}
	if err := plan(d); err != nil {
		return nil, err
	}
	d.auditCall(request)
	command := d.command()
	if err := cmp.Or(t.checkNotRestoring(command), tenancy.Admit(t.state, t.Scope(), command)); err != nil {
		return nil, err
	}
	if size := quantity.Bytes(proto.Size(command)); size > maxCall {
		return nil, apierror.New(apierror.Invalid, "this call would store %d KiB at once, and the limit is %s; split it",
			size/quantity.KiB, maxCall)
	}
	for _, w := range command.GetWrites() {
		if w.GetVersion() == 0 && t.state.Get(w.GetKind(), w.GetName()) == nil {
			created = append(created, QualifiedName(w.GetKind(), w.GetName()))
		}
	}
	if request.GetRequestId() != "" && (len(command.GetWrites())+len(command.GetPrincipals()) > 0 || command.GetTerm() != nil) {
		command.Request = &storev1.Request{Id: request.GetRequestId(), Digest: digest, Created: created}
	}
	return created, t.commit(command)
}

func digestOf(request Call) ([]byte, error) {
	if request.GetRequestId() == "" {
		return nil, nil
	}
	data, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte(proto.MessageName(request)), request)
	if err != nil {
		return nil, fmt.Errorf("encode the request: %w", err)
	}
	sum := sha256.Sum256(data)
	return sum[:16], nil
}

// DryRun returns a turn whose decisions are thrown away if dryRun is set. Otherwise it returns t.
func (t *Turn) DryRun(dryRun bool) *Turn {
	if !dryRun {
		return t
	}
	var seed [32]byte
	_, _ = t.random.Read(seed[:]) // it never fails
	base := t.state
	t.state = base.Clone() // base is shared now, so it may not be changed again
	t.fleet.Follow(t.state)
	dry := newTurn(base, t.fleet, t.now, seed)
	dry.detached, dry.user = true, t.user
	return dry
}
