package daemon_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// web calls one member over HTTPS.
type web struct {
	*cluster
	client *http.Client
	url    string
}

func (c *cluster) web(m *member, secure *tls.Config, http2 bool) web {
	transport := &http.Transport{TLSClientConfig: secure.Clone(), ForceAttemptHTTP2: http2}
	c.Cleanup(transport.CloseIdleConnections)
	return web{c, &http.Client{Transport: transport}, "https://" + m.config.API.Advertise}
}

// answer is a response whose body is closed when the test ends.
type answer struct{ *http.Response }

// open takes a request such as "GET /v1/vms", and headers as NAME, VALUE.
func (w web) open(line, body string, headers ...string) (answer, error) {
	verb, path, _ := strings.Cut(line, " ")
	request := must(http.NewRequestWithContext(w.ctx(), verb, w.url+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := w.client.Do(request)
	if err == nil {
		w.Cleanup(func() { _ = response.Body.Close() })
	}
	return answer{response}, err
}

// gets checks the status and the text of an answer, and returns the text.
func (w web) gets(line, body string, status int, phrases ...string) string {
	w.Helper()
	response := must(w.open(line, body))
	text := string(must(io.ReadAll(response.Body)))
	for _, phrase := range append(phrases, "") {
		if response.StatusCode != status || !strings.Contains(text+fmt.Sprint(response.Header), phrase) {
			w.Fatalf("%s gives %s, want %d with %q:\n%s", line, response.Status, status, phrase, text)
		}
	}
	return text
}

// letsIn is cluster.letsIn for HTTPS.
func (w web) letsIn(method string) bool {
	response, err := w.open("POST /v1/"+method, "{}")
	if err != nil {
		return false
	}
	if response.StatusCode == http.StatusOK {
		return response.Body.Close() == nil // it may be a stream that never ends
	}
	text := string(must(io.ReadAll(response.Body)))
	return !strings.Contains(text, "may not call") && !strings.Contains(text, "lists the paths")
}

const webManifest = `
apiVersion: drover/v1
kind: VirtualMachine
metadata: {name: web, labels: {app: shop}, annotations: {note: "<b>é</b>"}}
spec: {vcpus: 1, memory: 1Gi, powerState: Stopped, cpu: {mode: host-model}, cloudInit: {userData: secret}}
`

func TestObjectsOverHTTPSReadAsTheCommandWritesThem(t *testing.T) {
	c := newCluster(t, 3)
	_, followers := c.roles()
	w := c.web(followers[0], c.issue(pki.Operator, "bot").ToCoordinator(), true)
	w.gets("PUT /v1/vms/web?dryRun=true", webManifest, http.StatusCreated)
	w.gets("PUT /v1/vms/web?dryrun=true", webManifest, http.StatusBadRequest, "did you mean dryRun?")
	w.gets("GET /v1/vms/web", "", http.StatusNotFound, `"reason": "NOT_FOUND"`)
	w.gets("PUT /v1/vms/web", webManifest, http.StatusCreated)
	stored := w.gets("GET /v1/virtualmachines/web", "", http.StatusOK)
	if want := must(manifest.JSON(must(client.Get[*droverv1.VirtualMachine](c.ctx(), c.admin(), "web")))); stored != string(want) {
		t.Errorf("got %s, want %s", stored, want)
	}

	// What is read can be sent back, alone or in a call, and its version guards it.
	w.gets("POST /v1/ObjectService/Apply", `{"objects": [`+stored+`]}`, http.StatusOK, `"effect": "unchanged"`, `"kind": "VirtualMachine"`)
	w.gets("PUT /v1/vms/web", strings.Replace(stored, "1Gi", "2Gi", 1), http.StatusOK, "2Gi")
	w.gets("PUT /v1/vms/web", stored, http.StatusConflict, `"code": "ABORTED"`)
	listed := w.gets("GET /v1/vms?labelSelector=app%3Dshop", "", http.StatusOK)
	if documents, err := manifest.Read("the list", []byte(listed)); err != nil || len(documents) != 1 {
		t.Errorf("%v: %s", err, listed)
	}
	w.gets("GET /v1/vms?labelSelector=app%3Dnone", "", http.StatusOK, `"items": []`)
	w.gets("GET /v1/priorityclasses?pageSize=1", "", http.StatusOK, "nextPageToken")
	w.gets("PUT /v1/hostaggregates/a", "{apiVersion: drover/v1, kind: HostAggregate, metadata: {name: a}, spec: {hosts: [h9]}}",
		http.StatusCreated, `299 - "the cluster has no host h9 yet"`)

	viewer := c.web(followers[0], c.issue(pki.Viewer, "eye").ToCoordinator(), false)
	viewer.gets("GET /v1/ObjectService/Get?kind=VirtualMachine&name=web", "", http.StatusOK, `"userData": "(hidden)"`)
	viewer.gets("DELETE /v1/vms/web", "", http.StatusForbidden, "may not call")
	w.gets("DELETE /v1/vms/web", `{"resourceVersion": 1}`, http.StatusConflict)
	w.gets("DELETE /v1/vms/web", `{"dryRun": ["All"]}`, http.StatusBadRequest, "unknown field")
	w.gets("DELETE /v1/vms/web", "", http.StatusOK)
	audit := fmt.Sprint(must(c.admin().Events.ListAudit(c.ctx(), &droverv1.ListAuditRequest{User: "bot"})))
	if !strings.Contains(audit, "changed spec.memory") || !strings.Contains(audit, "deleted") {
		t.Errorf("the audit trail has %s", audit)
	}
}

func TestAMistakeOverHTTPSIsNamed(t *testing.T) {
	c := newCluster(t, 1)
	w := c.web(c.members[0], c.issue(pki.Admin, "root").ToCoordinator(), false)
	w.gets("PUT /v1/vms/web", strings.Replace(webManifest, "vcpus", "vcpu", 1), http.StatusBadRequest, `"field": "spec.vcpu"`)
	w.gets("PUT /v1/vms/web", strings.Replace(webManifest, "1Gi", "much", 1), http.StatusBadRequest, `"field": "objects[0].spec.memory"`)
	w.gets("PUT /v1/vms/db", webManifest, http.StatusBadRequest, "must be the VM")
	w.gets("PUT /v1/vms/web", strings.Repeat(" ", 4<<20+1), http.StatusBadRequest, "larger than the limit")
	w.gets("POST /v1/ObjectService/Apply", `{"objects": [{"kind": "Flavour"}]}`, http.StatusBadRequest, "objects[0].kind")
	w.gets("POST /v1/VirtualMachineService/Start", "{", http.StatusBadRequest, "neither YAML nor JSON")
	w.gets("GET /v1/VirtualMachineService/Start?vm=web", "", http.StatusMethodNotAllowed, "takes POST")
	w.gets("POST /v1/VirtualMachineService/Strat", "", http.StatusNotFound, "did you mean VirtualMachineService/Start")
	w.gets("POST /v1/VirtualMachineService/Console", "", http.StatusBadRequest, "the body has no request")

	response := must(w.open("POST /v1/AccessService/RevokeTokens", "", "Sec-Fetch-Site", "cross-site"))
	if response.StatusCode != http.StatusForbidden {
		t.Errorf("another site's page gets %s", response.Status)
	}
}

func TestStreamsOverHTTPS(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("HTTP/2 ", http2), func(t *testing.T) {
			c := newCluster(t, 3)
			ada := c.withTeams(nil)
			_, followers := c.roles()
			response := must(c.web(followers[0], ada.ToCoordinator(), http2).open("GET /v1/vms?watch=true", ""))
			lines := bufio.NewReader(response.Body)
			next := func(want string) {
				t.Helper()
				line := must(lines.ReadString('\n'))
				for strings.Contains(line, `"Bookmark"`) {
					line = must(lines.ReadString('\n'))
				}
				if !strings.HasPrefix(line, want) || !json.Valid([]byte(line)) {
					t.Fatalf("got %s, want %s", line, want)
				}
			}
			const added = `{"result":{"type":"Added","object":{"apiVersion":"drover/v1","kind":"VirtualMachine","metadata":{"name":`
			next(added + `"web"`)
			must(c.admin().Objects.Apply(c.ctx(), memberOf("shop", "cart")))
			next(added + `"cart"`)
			must(c.admin().Access.RevokeUser(c.ctx(), &droverv1.RevokeUserRequest{Name: "ada"}))
			next(`{"error":{"code":"PERMISSION_DENIED"`)

			// A snapshot comes down as lines, and goes up as lines.
			w := c.web(followers[0], c.issue(pki.Admin, "root").ToCoordinator(), http2)
			var upload bytes.Buffer
			for line := range strings.Lines(w.gets("GET /v1/SnapshotService/Save", "", http.StatusOK)) {
				var part struct{ Result struct{ Data []byte } }
				must(0, json.Unmarshal([]byte(line), &part))
				half := len(part.Result.Data) / 2
				for _, data := range [][]byte{part.Result.Data[:half], part.Result.Data[half:]} {
					fmt.Fprintf(&upload, "{\"data\": %q}\r\n", base64.StdEncoding.EncodeToString(data))
				}
			}
			w.gets("DELETE /v1/vms/cart", "", http.StatusOK)
			w.gets("POST /v1/SnapshotService/Restore", upload.String(), http.StatusOK)
			w.gets("GET /v1/vms/cart", "", http.StatusOK)
		})
	}
}

// A proxy, or a client that is built on net/http, offers HTTP/1.1 as well as HTTP/2.
func TestAGRPCClientThatAlsoOffersHTTP1IsStillServed(t *testing.T) {
	c := newCluster(t, 1)
	secure := c.issue(pki.Viewer, "eye").ToCoordinator()
	secure.NextProtos = []string{"http/1.1"}
	conn := must(client.Connect(c.members[0].config.API.Advertise, secure))
	defer func() { _ = conn.Close() }()
	c.roles()
	if me := must(droverv1.NewAccessServiceClient(conn).WhoAmI(c.ctx(), new(droverv1.WhoAmIRequest))); me.GetName() != "eye" {
		t.Errorf("the caller is %v", me)
	}
}

func TestTheOpenAPIDocumentHasEveryMethodAndDescribesTheAnswers(t *testing.T) {
	c := newCluster(t, 1)
	c.withTeams(&droverv1.VMGroupSpec{Quota: &droverv1.GroupAmounts{Memory: "8Gi"}})
	w := c.web(c.members[0], c.issue(pki.Admin, "root").ToCoordinator(), false)
	document := must(openapi3.NewLoader().LoadFromData([]byte(w.gets("GET /v1/openapi.json", "", http.StatusOK))))
	must(0, document.Validate(c.ctx()))
	for method := range everyMethod {
		path := fmt.Sprintf("/v1/%s/%s", method.Parent().Name(), method.Name())
		if (document.Paths.Value(path) != nil) != (method.ParentFile().Package() == "drover.v1") {
			t.Errorf("the document is wrong about %s; run make generate", path)
		}
	}
	for _, schema := range document.Components.Schemas {
		if len(schema.Value.Properties) > 0 {
			schema.Value.AdditionalProperties.Has = new(false)
		}
	}
	w.gets("PUT /v1/disruptionbudgets/b", "{apiVersion: drover/v1, kind: DisruptionBudget, metadata: {name: b}, "+
		"spec: {selector: {}, minAvailable: 2}}", http.StatusCreated)
	for path, item := range document.Paths.Map() {
		if item.Get == nil || item.Get.Responses.Status(http.StatusOK).Value.Content.Get("application/json") == nil {
			continue
		}
		response := must(w.open("GET "+strings.Replace(path, "{name}", "web", 1), ""))
		described := item.Get.Responses.Status(response.StatusCode)
		if described == nil {
			described = item.Get.Responses.Default()
		}
		var value any
		must(0, json.NewDecoder(response.Body).Decode(&value))
		if err := described.Value.Content.Get("application/json").Schema.Value.VisitJSON(value); err != nil {
			t.Errorf("GET %s: %.300v", path, err)
		}
	}
}
