package txn

import (
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/validate"
)

// Invalid returns the error for an object or request that breaks some rules. The prefix goes before the path of each
// field in the error's details.
func Invalid(what, prefix string, violations validate.Violations) error {
	detail := new(errdetails.BadRequest)
	var clauses []string
	for _, v := range violations[:min(len(violations), 10)] {
		clauses = append(clauses, Clip(v.String()))
		detail.FieldViolations = append(detail.FieldViolations, &errdetails.BadRequest_FieldViolation{
			Field: Clip(prefix + v.Field), Description: Clip(v.Message),
		})
	}
	return apierror.New(apierror.Invalid, "%.100s is invalid: %s", what, strings.Join(clauses, "; ")).With(detail)
}

// MaxMessage bounds the text that is stored in an event or taken from an agent.
const MaxMessage = 4096

// Clip shortens a message to MaxMessage bytes.
func Clip(message string) string { return ClipTo(message, MaxMessage) }

// ClipTo shortens a message to about that many bytes.
func ClipTo(message string, size int) string {
	if len(message) <= size {
		return message
	}
	return strings.ToValidUTF8(message[:size], "") + "..."
}

// Join puts a semicolon between two messages. Either may be empty.
func Join(message, more string) string {
	if message == "" || more == "" {
		return message + more
	}
	return message + "; " + more
}
