package daemon_test

import (
	"fmt"
	"iter"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) token(role droverv1.Role, name string) string {
	return must(c.admin().Access.CreateToken(c.ctx(), &droverv1.CreateTokenRequest{Role: role, Name: name})).GetToken()
}

func filesIn(dir string) pki.Files {
	return pki.Files{CA: filepath.Join(dir, "ca.pem"), Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem")}
}

// join uses a new key each time.
func (c *cluster) join(token, name string) (*pki.Credentials, error) {
	files := filesIn(c.TempDir())
	_, err := client.Join(c.ctx(), client.Joining{Servers: c.members[0].config.API.Advertise, Token: token, Name: name, Files: files})
	if err != nil {
		return nil, err
	}
	return pki.Load(files)
}

func (c *cluster) cannotJoin(token, name, why string) {
	c.Helper()
	if _, err := c.join(token, name); err == nil || !strings.Contains(err.Error(), why) {
		c.Errorf("got %v, want an error with %q", err, why)
	}
}

func TestWhatATokenIsGoodFor(t *testing.T) {
	c := newCluster(t, 1)
	forHosts, forUser := c.token(droverv1.Role_ROLE_HOST, ""), c.token(droverv1.Role_ROLE_VIEWER, "bot")
	if id := must(c.join(forUser, "admin")).Identity.String(); id != "viewer bot" {
		t.Errorf("a user who asks for another name becomes %s", id)
	}
	c.cannotJoin(forUser, "", "has been used")

	must(c.join(forHosts, "h1"))
	must(c.join(forHosts, "h2"))
	c.cannotJoin(forHosts, "h1", "has a host h1 already")
	must(c.join(c.token(droverv1.Role_ROLE_HOST, "h1"), ""))

	parts := strings.Split(forHosts, ".")
	parts[2] = strings.Split(c.token(droverv1.Role_ROLE_COORDINATOR, ""), ".")[2]
	c.cannotJoin(strings.Join(parts, "."), "c9", "not one of this cluster's")
	c.cannotJoin(must(must(pki.NewAuthority()).Token(pki.Grant{Identity: pki.Identity{Role: pki.Host}})),
		"h3", "not the cluster which made the token")

	must(c.admin().Access.RevokeTokens(c.ctx(), new(droverv1.RevokeTokensRequest)))
	c.cannotJoin(forHosts, "h3", "has been revoked")
	must(c.join(c.token(droverv1.Role_ROLE_HOST, ""), "h3"))
}

func TestARevokedUserIsRefusedAtOnceAndEverywhere(t *testing.T) {
	c := newCluster(t, 3)
	_, followers := c.roles()
	creds := must(c.join(c.token(droverv1.Role_ROLE_OPERATOR, "bot"), ""))
	next, stop := iter.Pull2(c.clientOf(creds, followers[0]).Watch(c.ctx(), &droverv1.WatchRequest{Kind: state.KindVM}))
	defer stop()
	if _, err, _ := next(); err != nil {
		t.Fatal(err)
	}
	must(c.admin().Access.RevokeUser(c.ctx(), &droverv1.RevokeUserRequest{Name: "bot"}))
	for _, m := range c.members {
		_, errApply := c.clientOf(creds, m).Objects.Apply(c.ctx(), applyOf("web", "a"))
		_, errRenew := c.clientOf(creds, m).Access.Renew(c.ctx(), &droverv1.RenewRequest{SigningRequest: must(creds.SigningRequest())})
		if apierror.Reason(errApply) != apierror.Forbidden || apierror.Reason(errRenew) != apierror.Forbidden {
			t.Errorf("%s answers %v and %v", m.name(), errApply, errRenew)
		}
	}
	var err error
	for err == nil {
		_, err, _ = next()
	}
	if apierror.Reason(err) != apierror.Forbidden {
		t.Errorf("the watch ends with %v", err)
	}

	again := must(c.join(c.token(droverv1.Role_ROLE_VIEWER, "bot"), ""))
	must(c.clientOf(again).List(c.ctx(), &droverv1.ListRequest{Kind: state.KindVM}))
	if _, err := c.clientOf(creds).List(c.ctx(), &droverv1.ListRequest{Kind: state.KindVM}); apierror.Reason(err) != apierror.Forbidden {
		t.Errorf("once the name is back, its old certificate gets %v", err)
	}
}

func TestADeletedHostIsRefusedAtOnce(t *testing.T) {
	c := newCluster(t, 1)
	sessions := nodev1.NewSessionServiceClient(c.dial(c.members[0], must(c.join(c.token(droverv1.Role_ROLE_HOST, ""), "h1"))))
	connect := func() (nodev1.SessionService_ConnectClient, error) {
		stream := must(sessions.Connect(c.ctx()))
		_ = stream.Send(&nodev1.ConnectRequest{Report: &nodev1.Report{Host: &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_READY}}})
		_, err := stream.Recv()
		return stream, err
	}
	stream, err := connect()
	must(c.admin().Objects.Delete(c.ctx(), &droverv1.DeleteRequest{Kind: state.KindHost, Name: "h1"}))
	for err == nil {
		_, err = stream.Recv()
	}
	if _, err := connect(); apierror.Reason(err) != apierror.Forbidden {
		t.Errorf("it connects again with %v", err)
	}
	if hosts := must(client.All[*droverv1.Host](c.ctx(), c.admin())); len(hosts) > 0 {
		t.Errorf("it is back: %v", hosts)
	}
}

func TestTheAuditTrailNamesWhoAndWhatAndNoSecret(t *testing.T) {
	c := newCluster(t, 3)
	_, followers := c.roles()
	const secret = "correct-horse"
	token := c.token(droverv1.Role_ROLE_OPERATOR, "bot")
	operator := c.clientOf(must(c.join(token, "")), followers[0])
	viewer := c.clientOf(c.issue(pki.Viewer, "wall"), followers[1])
	request := applyOf("web", "a")
	must(operator.Objects.Apply(c.ctx(), request))
	request.GetObjects()[0].GetVirtualMachine().Spec.CloudInit = &droverv1.CloudInit{UserData: "#cloud-config\npassword: " + secret}
	must(operator.Objects.Apply(c.ctx(), &droverv1.ApplyRequest{Objects: request.GetObjects()}))

	var trail []string
	for _, e := range must(c.admin().ListAudit(c.ctx(), &droverv1.ListAuditRequest{User: "bot"})) {
		trail = append(trail, fmt.Sprint(e.GetReason(), " ", e.GetName(), ": ", e.GetMessage()))
	}
	if got := strings.Join(trail, "; "); got != "Join bot: joined as operator; Apply web: created; Apply web: changed spec.cloudInit" {
		t.Errorf("the trail is %s", got)
	}

	list := &droverv1.ListRequest{Kind: state.KindVM}
	if !strings.Contains(fmt.Sprint(must(operator.List(c.ctx(), list))), secret) {
		t.Error("an operator cannot read back what they applied")
	}
	told := fmt.Sprint(must(viewer.List(c.ctx(), list)), must(client.Get[*droverv1.VirtualMachine](c.ctx(), viewer, "web")),
		must(viewer.ListEvents(c.ctx(), new(droverv1.ListEventsRequest))), must(c.admin().ListAudit(c.ctx(), new(droverv1.ListAuditRequest))))
	for change, err := range viewer.Watch(c.ctx(), &droverv1.WatchRequest{Kind: state.KindVM}) {
		told += must(change, err).String()
		if change.GetObject() != nil {
			break
		}
	}
	told += fmt.Sprint(must(viewer.Export(c.ctx())).Objects)
	told += c.log.String()
	if strings.Contains(told, secret) || strings.Contains(told, token) || strings.Count(told, "(hidden)") != 4 {
		t.Errorf("a viewer, the trail and the log have: %s", told)
	}
}

func TestAUserCannotOpenWatchesWithoutEnd(t *testing.T) {
	c := newCluster(t, 1)
	c.roles()
	watch := func(objects droverv1.ObjectServiceClient) error {
		_, err := must(objects.Watch(c.ctx(), &droverv1.WatchRequest{Kind: state.KindVM})).Recv()
		return err
	}
	greedy := droverv1.NewObjectServiceClient(c.dial(c.members[0], c.issue(pki.Viewer, "greedy")))
	for range 256 {
		must(0, watch(greedy))
	}
	if err := watch(greedy); apierror.Reason(err) != apierror.Limit {
		t.Errorf("one more gives %v", err)
	}
	must(0, watch(c.admin().Objects))
}
