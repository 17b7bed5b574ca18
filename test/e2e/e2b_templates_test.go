package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/apiv1"
)

var bashRootNames = regexp.MustCompile(`^/((usr/)?bin/(bash|rm|true|false)|(usr/)?lib[^/]*/([^/]+/)?libtinfo\.[^/]*)$`)

func TestTemplatesThroughE2BsSDKs(t *testing.T) {
	t.Parallel()
	h := buildHost(t)
	bash, err := fromBase(bashRootNames)
	check(t, err)
	root := smallRootTar(t, append(bash, layerFile("etc/passwd", "root:x:0:0::/:/bin/sh\n"))...)
	address, push := loopbackRegistry(t, "secret")
	shareLoopback(t, h.data, address)
	push("small:1", imageFrom(t, v1.Config{}, imageLayer(t, root)))
	image := "HUTCH_TEST_IMAGE=" + address + "/small:1"
	t.Run("python", func(t *testing.T) { h.pytest(t, "test_templates.py", image) })
	t.Run("javascript", func(t *testing.T) { h.nodeTest(t, "templates.test.mjs", image) })
}

// askAsSDK sends the token as an API key.
func (h *host) askAsSDK(t testing.TB, method, path, body string) reply {
	t.Helper()
	response := h.send(t, method, path, body, "Authorization", "", "X-Api-Key", h.token)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	r := reply{status: response.StatusCode, header: response.Header, text: string(text)}
	_ = json.Unmarshal(text, &r.body) // some have none
	return r
}

// polledBuild is the path of one.
type polledBuild string

func (h *host) requestBuild(t testing.TB, name string) polledBuild {
	t.Helper()
	id := h.askAsSDK(t, http.MethodPost, "/v3/templates", `{"name":"`+name+`"}`).expect(t, http.StatusAccepted).get("buildID")
	return polledBuild("/templates/" + name + "/builds/" + id)
}

func (b polledBuild) start(t testing.TB, h *host, steps string) reply {
	t.Helper()
	return h.askAsSDK(t, http.MethodPost, "/v2"+string(b), `{"fromImage":"e2bdev/base","steps":[`+steps+`]}`)
}

func (b polledBuild) await(t testing.TB, h *host, part string) (status reply) {
	t.Helper()
	eventually(t, part, func() bool {
		status = h.askAsSDK(t, http.MethodGet, string(b)+"/status", "").expect(t, http.StatusOK)
		return strings.Contains(status.text, part) || status.get("status") == "error"
	})
	contains(t, "the status", status.text, part)
	return status
}

func TestAPolledBuildEndsWithItsTokenOrItsServer(t *testing.T) {
	t.Parallel()
	const endless = `{"type":"RUN","args":["curl -sm 5 denied.test; echo under$? way; sleep 600"]}`
	h := buildHost(t)
	app := h.project(t, "app")
	sandboxes := func() string { return app.call(t, http.MethodGet, "/v1/identity", "").get("project.usage.sandboxes") }
	agent := app.bound(t, apiv1.Bounds{Egress: &apiv1.EgressCeiling{}})

	revoked := agent.requestBuild(t, "revoked")
	revoked.start(t, agent, endless).expect(t, http.StatusAccepted)
	revoked.start(t, agent, endless).expect(t, http.StatusConflict)
	revoked.await(t, app, "under6 way") // the token's ceiling has kept curl from resolving the name
	check(t, app.api.RevokeToken(bounded(t), agent.tokenID(t)))
	revoked.await(t, app, "the token was revoked").expect(t, http.StatusOK, "status", "error", "reason.step", "1")
	eventually(t, "the deletion of its sandbox", func() bool { return sandboxes() == "0" })
	h.askAsSDK(t, http.MethodGet, string(revoked)+"/status", "").expect(t, http.StatusNotFound)
	contains(t, "the audit record", app.call(t, http.MethodGet, "/v1/audit?action=template.build", "").text, "revoked:latest")

	for _, end := range []func(){func() { check(t, h.stop()) }, func() { h.kill() }} {
		running, waiting := app.requestBuild(t, "cut"), app.requestBuild(t, "cut")
		running.start(t, app, `{"type":"RUN","args":["echo under$? way; sleep 600"]}`).expect(t, http.StatusAccepted)
		running.await(t, app, "under0 way")
		end()
		h = h.again(t)
		for _, b := range []polledBuild{running, waiting} {
			b.await(t, app, "build again").expect(t, http.StatusOK, "status", "error")
		}
		waiting.start(t, app, "").expect(t, http.StatusConflict)
		eventually(t, "the deletion of its sandbox", func() bool { return sandboxes() == "0" })
	}
	revoked.await(t, app, "under6 way")
	app.askAsSDK(t, http.MethodGet, "/templates/aliases/cut", "").expect(t, http.StatusNotFound)
}

func TestUploadsAndBuildsKeepToTheirTokens(t *testing.T) {
	t.Parallel()
	h := buildHost(t)
	app, nobody := h.project(t, "app"), h.as("")
	agent := app.bound(t, apiv1.Bounds{Templates: []string{"own", "base"}, MemoryMiB: 512})
	offer := func(by *host, name, present string) string {
		return by.askAsSDK(t, http.MethodGet, "/templates/"+name+"/files/abc", "").expect(t, http.StatusCreated, "present", present).get("url")
	}
	address := offer(agent, "own", "false")
	nobody.askAsSDK(t, http.MethodPut, address+"X", "no tar").expect(t, http.StatusUnauthorized)
	nobody.askAsSDK(t, http.MethodPut, address, "no tar").expect(t, http.StatusOK)
	nobody.askAsSDK(t, http.MethodPut, address, "again").expect(t, http.StatusUnauthorized)
	offer(app, "other", "false")
	offer(h, "own", "false")

	for hash, want := range map[string]string{"abc": "it is not a tar", "unknown": "were not uploaded"} {
		b := agent.requestBuild(t, "own")
		b.start(t, agent, `{"type":"COPY","args":["a","b"],"filesHash":"`+hash+`"}`).expect(t, http.StatusAccepted)
		b.await(t, agent, want).expect(t, http.StatusOK, "reason.step", "1")
	}
	b := agent.requestBuild(t, "own")
	for _, step := range []string{`{"type":"ADD","args":["a"]}`, `{"type":"ENV","args":["a"]}`, `{"type":"COPY","args":["a","b","","u+x"]}`} {
		contains(t, step, b.start(t, agent, step).expect(t, http.StatusBadRequest).text, "steps[0]")
	}

	reader := app.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeTemplatesRead}})
	reader.askAsSDK(t, http.MethodPost, "/v3/templates", `{"name":"own"}`).expect(t, http.StatusForbidden)
	for _, body := range []string{`{"name":"other"}`, `{"name":"base"}`, `{"name":"own","memoryMB":1024}`} {
		agent.askAsSDK(t, http.MethodPost, "/v3/templates", body).expect(t, http.StatusForbidden)
	}
	agent.askAsSDK(t, http.MethodGet, "/templates/other/files/abc", "").expect(t, http.StatusForbidden)
	agent.askAsSDK(t, http.MethodGet, "/templates/aliases/other", "").expect(t, http.StatusNotFound)
	address = offer(agent, "own", "true")
	check(t, app.api.RevokeToken(bounded(t), agent.tokenID(t)))
	nobody.askAsSDK(t, http.MethodPut, address, "late").expect(t, http.StatusUnauthorized)
}

func TestABuildsSizeBecomesItsTemplates(t *testing.T) {
	t.Parallel()
	h := buildHost(t)
	_, err := h.buildFrom(t, apiv1.BuildRequest{Name: "sized", Resources: apiv1.Resources{VCPU: new(2)}}, "FROM base")
	check(t, err)
	b := h.askAsSDK(t, http.MethodGet, "/v2/templates/sized", "").expect(t, http.StatusOK, "defaultBuild.cpuCount", "2", "defaultBuild.memoryMB", "1024")
	h.askAsSDK(t, http.MethodPost, "/templates/tags", `{"target":"sized","tags":["v1"]}`).
		expect(t, http.StatusCreated, "buildID", b.get("defaultBuild.buildID"))
}
