package api

import (
	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type sessions struct {
	nodev1.UnsafeSessionServiceServer
	router *router
}

// Connect is not passed on like other calls, so that the leader sees the host's own certificate.
func (s *sessions) Connect(stream nodev1.SessionService_ConnectServer) error {
	caller, err := pki.Caller(stream.Context())
	if err != nil {
		return err
	}
	if violations := validate.Message(&droverv1.ObjectMeta{Name: caller.Name}); len(violations) > 0 {
		return control.Invalid("the certificate of "+caller.String(), "", violations)
	}
	if term := s.router.office.Current(); term != nil {
		return term.Serve(caller.Name, stream)
	}
	if announced := s.router.replica.Leader(); announced != nil {
		return apierror.New(apierror.NoLeader, "the leader is %s", announced.GetLeader()).With(&nodev1.Redirect{Address: announced.GetApiAddress()})
	}
	return s.router.noLeader()
}
