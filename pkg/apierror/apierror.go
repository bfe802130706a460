// Package apierror makes and reads the errors of Drover's API: gRPC statuses that carry an ErrorReason.
package apierror

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The reasons, by shorter names. errors.proto says what each means.
const (
	Invalid          = droverv1.ErrorReason_ERROR_REASON_INVALID
	NotFound         = droverv1.ErrorReason_ERROR_REASON_NOT_FOUND
	Conflict         = droverv1.ErrorReason_ERROR_REASON_CONFLICT
	WrongPhase       = droverv1.ErrorReason_ERROR_REASON_WRONG_PHASE
	AlreadyMigrating = droverv1.ErrorReason_ERROR_REASON_ALREADY_MIGRATING
	NoFeasibleHost   = droverv1.ErrorReason_ERROR_REASON_NO_FEASIBLE_HOST
	InUse            = droverv1.ErrorReason_ERROR_REASON_IN_USE
	RequestIDReused  = droverv1.ErrorReason_ERROR_REASON_REQUEST_ID_REUSED
	RevisionGone     = droverv1.ErrorReason_ERROR_REASON_REVISION_GONE
	NoLeader         = droverv1.ErrorReason_ERROR_REASON_NO_LEADER
	OutcomeUnknown   = droverv1.ErrorReason_ERROR_REASON_OUTCOME_UNKNOWN
	Forbidden        = droverv1.ErrorReason_ERROR_REASON_FORBIDDEN
	Limit            = droverv1.ErrorReason_ERROR_REASON_LIMIT
	Quota            = droverv1.ErrorReason_ERROR_REASON_QUOTA
)

const (
	domain       = "drover"
	reasonPrefix = "ERROR_REASON_"
)

// Error is a failed call, as a server returns it.
type Error struct {
	reason  droverv1.ErrorReason
	message string
	details []protoadapt.MessageV1
}

// New returns an error with a reason and a formatted message.
func New(reason droverv1.ErrorReason, format string, args ...any) *Error {
	return &Error{reason: reason, message: fmt.Sprintf(format, args...)}
}

// With adds a detail to e and returns it.
func (e *Error) With(detail protoadapt.MessageV1) *Error {
	e.details = append(e.details, detail)
	return e
}

func (e *Error) Error() string { return e.message }

// GRPCStatus is how gRPC sends the error.
func (e *Error) GRPCStatus() *status.Status {
	plain := status.New(code(e.reason), e.message)
	info := &errdetails.ErrorInfo{Domain: domain, Reason: strings.TrimPrefix(e.reason.String(), reasonPrefix)}
	detailed, err := plain.WithDetails(append([]protoadapt.MessageV1{info}, e.details...)...)
	if err != nil {
		return plain
	}
	return detailed
}

func code(reason droverv1.ErrorReason) codes.Code {
	switch reason {
	case Invalid, RequestIDReused:
		return codes.InvalidArgument
	case NotFound:
		return codes.NotFound
	case Conflict:
		return codes.Aborted
	case WrongPhase, AlreadyMigrating, NoFeasibleHost, InUse:
		return codes.FailedPrecondition
	case RevisionGone:
		return codes.OutOfRange
	case NoLeader, OutcomeUnknown:
		return codes.Unavailable
	case Forbidden:
		return codes.PermissionDenied
	case Limit, Quota:
		return codes.ResourceExhausted
	default:
		return codes.Unknown
	}
}

// Reason returns why a call failed, on either side of the wire. It is unspecified for other errors.
func Reason(err error) droverv1.ErrorReason {
	if info, ok := Detail[*errdetails.ErrorInfo](err); ok && info.GetDomain() == domain {
		return droverv1.ErrorReason(droverv1.ErrorReason_value[reasonPrefix+info.GetReason()])
	}
	return droverv1.ErrorReason_ERROR_REASON_UNSPECIFIED
}

// Detail returns the first detail of type T in the error of a call.
func Detail[T protoadapt.MessageV1](err error) (T, bool) {
	for _, detail := range status.Convert(err).Details() {
		if found, ok := detail.(T); ok {
			return found, true
		}
	}
	var none T
	return none, false
}

// connectionError is how gRPC wraps the reason for which it has no connection.
var connectionError = regexp.MustCompile(`connection error: desc = "(?:transport: )?(?:Error while dialing: )?(.*)"`)

// Message returns the text of an error without gRPC's "rpc error: code = ..." and the like in it.
func Message(err error) string {
	var call interface {
		error
		GRPCStatus() *status.Status
	}
	if errors.As(err, &call) {
		return strings.Replace(err.Error(), call.Error(), connectionError.ReplaceAllString(call.GRPCStatus().Message(), "$1"), 1)
	}
	return err.Error()
}
