package gateway

import (
	"errors"
	"io"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// statuses has the HTTP status for each code that the API gives. Any other is 500.
var statuses = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.Aborted:            http.StatusConflict,
	codes.FailedPrecondition: http.StatusConflict,
	codes.OutOfRange:         http.StatusGone,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unimplemented:      http.StatusNotImplemented,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

// invalid turns a mistake in a request into the API's error for it, with the fields that it is about. It keeps nil.
func invalid(err error) error {
	if err == nil {
		return nil
	}
	mistakes, fields := []error{err}, new(errdetails.BadRequest)
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		mistakes = several.Unwrap()
	}
	for _, mistake := range mistakes {
		if at, ok := errors.AsType[*manifest.Error](mistake); ok {
			fields.FieldViolations = append(fields.FieldViolations, &errdetails.BadRequest_FieldViolation{Field: at.Field, Description: at.Message})
		}
	}
	return apierror.New(apierror.Invalid, "%v", err).With(fields)
}

// withStatus gives an error the code that gRPC's server would.
func withStatus(err error) error {
	if _, has := status.FromError(err); has {
		return err
	} else if errors.Is(err, io.EOF) {
		return apierror.New(apierror.Invalid, "the body has no request")
	}
	return status.FromContextError(err).Err()
}

func failureOf(err error) *droverv1.Failure {
	err = withStatus(err)
	info, _ := apierror.Detail[*errdetails.ErrorInfo](err)
	failure := &droverv1.Failure{Code: code.Code(status.Code(err)).String(), Reason: info.GetReason(), Message: apierror.Message(err)}
	failure.Explanation, _ = apierror.Detail[*droverv1.Explanation](err)
	failure.Result, _ = apierror.Detail[*droverv1.OperationResult](err)
	bad, _ := apierror.Detail[*errdetails.BadRequest](err)
	for _, v := range bad.GetFieldViolations() {
		failure.Fields = append(failure.Fields, &droverv1.InvalidField{Field: v.GetField(), Message: v.GetDescription()})
	}
	return failure
}

func writeError(w http.ResponseWriter, err error) {
	httpStatus, known := statuses[status.Code(withStatus(err))]
	if !known {
		httpStatus = http.StatusInternalServerError
	} else if apierror.Reason(err) == apierror.Quota {
		httpStatus = http.StatusForbidden // as in Kubernetes, because clients retry a 429 by themselves
	}
	_ = writeMessage(w, httpStatus, failureOf(err)) // a Failure always encodes
}
