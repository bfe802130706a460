package service

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/pkg/apierror"
)

// KeepRenewed calls renew until ctx ends: at once, then at the time that it returns, and at least every hour, which
// also notices a clock that has been set. After a failure it waits from a second up to five minutes.
func KeepRenewed(ctx context.Context, logger hclog.Logger, what string, renew func(context.Context) (next time.Time, err error)) {
	for retry, complaint := time.Second, ""; ; {
		next, err := renew(ctx)
		wait := min(max(time.Until(next), time.Second), time.Hour)
		if err == nil {
			retry, complaint = time.Second, ""
		} else {
			wait, retry = retry, min(2*retry, 5*time.Minute)
		}
		if err != nil && ctx.Err() == nil && err.Error() != complaint {
			complaint = err.Error()
			logger.Warn("cannot renew a certificate", "certificate", what, "error", apierror.Message(err))
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}
