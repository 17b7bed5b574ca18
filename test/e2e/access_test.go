package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// as is the same server, as another token sees it.
func (h *host) as(token string) *host {
	other := *h
	other.token, other.api = token, h.api.As(token)
	if document, loaded := documents.Load(h); loaded {
		documents.Store(&other, document)
	}
	return &other
}

// minted gives the token every scope, unless the request has some.
func (h *host) minted(t testing.TB, request apiv1.CreateTokenRequest) *host {
	t.Helper()
	if request.Scopes == nil {
		request.Scopes = apiv1.Scope("").Values()
	}
	token, err := h.api.CreateToken(bounded(t), request)
	check(t, err)
	return h.as(token.Secret)
}

func (h *host) bound(t testing.TB, bounds apiv1.Bounds) *host {
	t.Helper()
	return h.minted(t, apiv1.CreateTokenRequest{Bounds: bounds})
}

// project makes one, and a token with every scope in it.
func (h *host) project(t testing.TB, name string) *host {
	t.Helper()
	h.call(t, http.MethodPost, "/v1/projects", fmt.Sprintf(`{"name":%q}`, name)).expect(t, http.StatusCreated, "name", name)
	makeRelay(t, h.data)
	within := h.as(h.token)
	within.api = h.api.In(name)
	return within.bound(t, apiv1.Bounds{})
}

func (h *host) tokenID(t testing.TB) string {
	t.Helper()
	return h.call(t, http.MethodGet, "/v1/identity", "").expect(t, http.StatusOK).get("token.id")
}

func (r reply) expectBeyond(t testing.TB, field string) {
	t.Helper()
	r.expect(t, http.StatusForbidden, "details.0.value", field, "details.1.value", apiv1.ReasonBeyondBounds)
}

func secretPolicy(name string) string {
	return `{"egress":{},"network_credential_rules":[{"destination":{"exact_host":"api.example.test"},"placeholder_bindings":[{"secret":"` + name + `"}]}]}`
}

func TestBoundsHoldOnEveryPath(t *testing.T) {
	app := buildHost(t).project(t, "app")
	for _, name := range []string{"MINE", "OTHER"} {
		app.call(t, http.MethodPut, "/v1/secrets/"+name, `{"value":"a value"}`).expect(t, http.StatusOK)
	}
	app.call(t, http.MethodPost, "/v1/templates/other:tag", `{"source":"base"}`).expect(t, http.StatusOK)
	agent := app.bound(t, apiv1.Bounds{
		Templates: []string{"base", "built", "absent-base"}, Secrets: []string{"MINE"}, MemoryMiB: 1024, DiskMiB: 10240,
		Egress: &apiv1.EgressCeiling{Allow: []apiv1.Destination{{WildcardDomain: "*.example.test", Ports: []int{443}}}},
	})
	const allPorts = `{"egress":{"allow":[{"domain":"api.example.test"}]}}`
	for fields, field := range map[string]string{
		`"template":"other"`: "template", `"template":"absent"`: "template",
		`"template":"base","resources":{"memory_mib":1025}`:                        "resources.memory_mib",
		`"template":"base","network_policy":` + secretPolicy("OTHER"):              "network_policy.network_credential_rules[0].placeholder_bindings[0].secret",
		`"template":"base","network_policy":` + secretPolicy("ABSENT"):             "network_policy.network_credential_rules[0].placeholder_bindings[0].secret",
		`"template":"base","network_policy":{"egress":{"default_action":"learn"}}`: "network_policy.egress.default_action",
		`"template":"base","network_policy":` + allPorts:                           "network_policy.egress.allow[0]",
	} {
		agent.call(t, http.MethodPost, "/v1/sandboxes", "{"+fields+"}").expectBeyond(t, field)
		agent.call(t, http.MethodPost, "/v1/run", `{"command":["true"],`+fields+"}").expectBeyond(t, field)
	}
	for query, field := range map[string]string{
		"name=other": "name", "name=base": "name", "name=built&disk_mib=10241": "resources.disk_mib",
		"name=built&network_policy=" + url.QueryEscape(allPorts): "network_policy.egress.allow[0]",
	} {
		agent.call(t, http.MethodPost, "/v1/builds?"+query, "").expectBeyond(t, field)
	}
	_, err := agent.buildFrom(t, apiv1.BuildRequest{Name: "built"}, "FROM other")
	contains(t, "a build on another template", fmt.Sprint(err), "may use only the templates")
	_, err = agent.buildFrom(t, apiv1.BuildRequest{Name: "built"}, "FROM absent-base")
	contains(t, "a build on an image", fmt.Sprint(err), "cannot have the server pull")
	agent.call(t, http.MethodPost, "/v1/templates/built:import", `{"image":"127.0.0.1:1/app"}`).expectBeyond(t, "image")
	agent.call(t, http.MethodPost, "/v1/templates/built:tag", `{"source":"other"}`).expectBeyond(t, "source")
	agent.call(t, http.MethodGet, "/v1/templates", "").expect(t, http.StatusOK, "data.0.name", "base", "data.1", "<nil>")
	agent.call(t, http.MethodGet, "/v1/secrets", "").expect(t, http.StatusOK, "data.0.name", "MINE", "data.1", "<nil>")
	agent.call(t, http.MethodPost, "/v1/tokens", `{"scopes":["run"],"bounds":{"templates":["other"]}}`).expectBeyond(t, "bounds.templates")
	agent.call(t, http.MethodPost, "/v1/tokens", `{"scopes":["run"],"bounds":{"template":["base"]}}`).expect(t, http.StatusUnprocessableEntity)

	s := agent.plain(t)
	setPolicy := func(policy string) string { return `{"network_policy":{"mode":"set","policy":` + policy + `}}` }
	agent.call(t, http.MethodPatch, s.path(), setPolicy(secretPolicy("OTHER"))).expect(t, http.StatusForbidden)
	agent.call(t, http.MethodPatch, s.path(), setPolicy(allPorts)).expectBeyond(t, "network_policy.policy.egress.allow[0]")
	agent.wait(t, http.MethodPatch, s.path(), setPolicy(`{"egress":{"allow":[{"domain":"api.example.test","ports":[443]}]}}`))
	app.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeManage}}).
		call(t, http.MethodPatch, s.path(), setPolicy(secretPolicy("MINE"))).expect(t, http.StatusForbidden, "details.1.value", "secrets:use")
	only := agent.bound(t, apiv1.Bounds{SandboxID: s.id})
	only.call(t, http.MethodPost, "/v1/run", `{"command":["true"]}`).expectBeyond(t, "sandbox_id")
	only.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`).expectBeyond(t, "sandbox_id")

	command := s.command(t, "echo on; sleep 600")
	stream := s.attach(t, command, "")
	stream.until(t, "stdout")
	app.wait(t, http.MethodPatch, s.path(), setPolicy(allPorts))
	equal(t, "how a stream ends when its sandbox is widened", last(stream.until(t, "closed"), "error", "code"), "forbidden")
	s.call(t, http.MethodGet, command.get("attach.events_url"), "", "Authorization", "Bearer "+command.get("attach.token")).expect(t, http.StatusForbidden)
	s.call(t, http.MethodPost, s.path()+":wake", "").expect(t, http.StatusForbidden)
	app.wait(t, http.MethodPatch, s.path(), setPolicy(secretPolicy("OTHER")))
	s.call(t, http.MethodPost, s.path()+"/commands", `{"command":["true"]}`).expect(t, http.StatusForbidden)
	writer := app.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeSecretsWrite}})
	contains(t, "a secret in use", writer.call(t, http.MethodDelete, "/v1/secrets/OTHER", "").text, `"a sandbox uses`)
	app.wait(t, http.MethodPatch, s.path(), `{"network_policy":{"mode":"inherit_template_default"}}`)
	equal(t, "once it is narrowed again", sandbox{only, s.id}.sh(t, "echo back"), "back")
}

// This test and the next two mostly wait, and so run beside one another.
func TestAllThatATokenHasOpenEndsWithIt(t *testing.T) {
	t.Parallel()
	app := buildHost(t).project(t, "app")
	s := app.plain(t)
	s.begin(t, guestServers)
	s.sh(t, "truncate -s 4G large")
	for reason, end := range map[string]func(parent *host){
		apiv1.ReasonTokenRevoked: func(parent *host) { check(t, app.api.RevokeToken(bounded(t), parent.tokenID(t))) },
		apiv1.ReasonTokenExpired: func(*host) {},
	} {
		lifetime := time.Hour
		if reason == apiv1.ReasonTokenExpired {
			lifetime = 4 * time.Second
		}
		parent := app.minted(t, apiv1.CreateTokenRequest{ExpiresIn: apiv1.Duration(lifetime)})
		agent := sandbox{parent.bound(t, apiv1.Bounds{SandboxID: s.id}), s.id}
		command, port := agent.command(t, "sleep 600"), agent.session(t, "port", `{"port":8000}`)
		stream, terminal := agent.attach(t, command, ""), agent.open(t, agent.session(t, "terminal", ""))
		watch := agent.send(t, http.MethodPost, s.path()+"/files:watch", `{"path":"."}`)
		download := agent.send(t, http.MethodGet, s.path()+"/files:download?path=large", "")
		preview := browse(t, http.MethodGet, strings.Replace(port.get("attach.preview_url"), "/?", "/events?", 1), "")
		equal(t, "what opened", fmt.Sprint(watch.StatusCode, download.StatusCode, preview.StatusCode), "200 200 201")
		end(parent)

		equal(t, "the stream's end", last(stream.until(t, "closed"), "error", "details.0.value"), reason)
		equal(t, "the terminal's end", last(terminal.until(t, "closed"), "error", "details.0.value"), reason)
		events, _ := io.ReadAll(watch.Body)
		contains(t, "the watch", string(events), reason)
		for what, response := range map[string]*http.Response{"download": download, "preview": preview} {
			if n, err := io.Copy(io.Discard, response.Body); err == nil || t.Context().Err() != nil {
				t.Errorf("the %s gave %d bytes, and %v", what, n, err)
			}
		}
		_, _, _ = watch.Body.Close(), download.Body.Close(), preview.Body.Close()
		agent.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusUnauthorized, "details.0.value", reason)
		contains(t, "the preview's token", visit(t, http.MethodGet, port.get("attach.preview_url"), "").text, reason)
		s.call(t, http.MethodGet, s.path()+"/processes/"+command.get("process_id"), "").expect(t, http.StatusOK, "state", "<nil>")
	}
}

func TestRevocationEndsRunsBuildsAndUploads(t *testing.T) {
	t.Parallel()
	app, ctx := buildHost(t).project(t, "app"), bounded(t)
	s, agent, ended := app.plain(t), app.bound(t, apiv1.Bounds{}), make(chan error, 3)
	content, unfinished := io.Pipe()
	defer unfinished.Close()
	go func() { ended <- agent.api.Files(s.id, apiv1.FileAccess{}).Upload(ctx, "file", 0o644, content) }()
	go func() {
		_, err := agent.api.Run(ctx, apiv1.RunRequest{CreateCommandRequest: script("sleep 600")})
		ended <- err
	}()
	go func() {
		_, err := agent.buildFrom(t, apiv1.BuildRequest{Name: "built"}, "FROM base\nRUN sleep 600")
		ended <- err
	}()
	_, err := unfinished.Write(make([]byte, 1<<20))
	check(t, err)
	sandboxes := func() string { return app.call(t, http.MethodGet, "/v1/identity", "").get("project.usage.sandboxes") }
	eventually(t, "the sandboxes of the run and the build", func() bool { return sandboxes() == "3" })
	check(t, app.api.RevokeToken(ctx, agent.tokenID(t)))
	for range 3 {
		equal(t, "why one ended", refusal(<-ended).Detail("reason"), apiv1.ReasonTokenRevoked)
	}
	eventually(t, "their deletion", func() bool { return sandboxes() == "1" })
	s.sh(t, "! test -e file")
}

func TestRotationOverlaps(t *testing.T) {
	t.Parallel()
	app := buildHost(t).project(t, "app")
	old, sibling := app.bound(t, apiv1.Bounds{}), app.bound(t, apiv1.Bounds{})
	path, s, child := "/v1/tokens/"+old.tokenID(t), old.plain(t), old.bound(t, apiv1.Bounds{})
	sibling.call(t, http.MethodPost, path+":rotate", "").expect(t, http.StatusNotFound)
	child.call(t, http.MethodDelete, path, "").expect(t, http.StatusNotFound)
	watch, err := old.api.Files(s.id, apiv1.FileAccess{}).Watch(bounded(t), ".", false)
	check(t, err)
	defer watch.Close()
	fresh := old.as(old.call(t, http.MethodPost, path+":rotate", `{"overlap":"2s"}`).expect(t, http.StatusOK).get("token"))
	equal(t, "the old secret's token", old.tokenID(t), fresh.tokenID(t))
	old.call(t, http.MethodPost, path+":rotate", "").expect(t, http.StatusForbidden)
	_, err = watch.Next()
	equal(t, "why the old secret's watch ended", refusal(err).Detail("reason"), apiv1.ReasonTokenRotated)
	old.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusUnauthorized)
	child.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusOK)
	listed := fresh.call(t, http.MethodGet, "/v1/tokens", "").expect(t, http.StatusOK, "data.1.parent_id", fresh.tokenID(t), "data.2", "<nil>")
	equal(t, "whether a list has a secret", strings.Contains(listed.text, "hutch_"), false)
}

func TestQuotasAndKeysAreEachProjectsOwn(t *testing.T) {
	h := buildHost(t)
	small, other := h.project(t, "small"), h.project(t, "other")
	h.call(t, http.MethodPatch, "/v1/projects/small", `{"quota":{"sandboxes":1}}`).expect(t, http.StatusOK)
	create := func(h *host, key string) reply {
		return h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`, "Idempotency-Key", key, "Prefer", "wait")
	}
	var racing sync.WaitGroup
	replies := make([]reply, 6)
	for i := range replies {
		racing.Go(func() { replies[i] = create(small, fmt.Sprint(i)) })
	}
	racing.Wait()
	winner := slices.IndexFunc(replies, func(r reply) bool { return r.status == http.StatusAccepted })
	made := replies[winner].get("sandbox_id")
	for _, r := range slices.Delete(replies, winner, winner+1) {
		r.expect(t, http.StatusTooManyRequests, "code", "quota_exceeded", "retryable", "false")
	}
	create(small, fmt.Sprint(winner)).expect(t, http.StatusAccepted, "sandbox_id", made)
	equal(t, "whether another project's key is a repeat", create(other, fmt.Sprint(winner)).expect(t, http.StatusAccepted).get("sandbox_id") == made, false)

	h.call(t, http.MethodPatch, "/v1/projects/small", `{"quota":{"memory_mib":2047}}`).expect(t, http.StatusOK, "usage.memory_mib", "1024")
	small.call(t, http.MethodPost, "/v1/run", `{"command":["true"]}`).expect(t, http.StatusTooManyRequests, "details.0.value", "memory_mib")
	_, err := small.buildFrom(t, apiv1.BuildRequest{Name: "built"}, "FROM base\nRUN true")
	equal(t, "a build", refusal(err).Code, apiv1.CodeQuotaExceeded)
	h.call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusOK, "data.0", "<nil>")
	h.call(t, http.MethodGet, "/v1/sandboxes", "", apiv1.HeaderProject, "small").expect(t, http.StatusOK, "data.0.id", made, "data.1", "<nil>")
	other.call(t, http.MethodGet, "/v1/sandboxes", "", apiv1.HeaderProject, "small").expect(t, http.StatusNotFound)
	h.call(t, http.MethodDelete, "/v1/projects/small", "").expect(t, http.StatusConflict)
	small.wait(t, http.MethodDelete, "/v1/sandboxes/"+made, "")
	small.call(t, http.MethodPost, "/v1/run", `{"command":["true"]}`).expect(t, http.StatusOK)
}

func TestRequestsAreLimited(t *testing.T) {
	h := buildHost(t)
	busy := h.project(t, "busy")
	agent := busy.bound(t, apiv1.Bounds{})
	h.call(t, http.MethodPatch, "/v1/projects/busy", `{"quota":{"requests_per_second":2}}`).expect(t, http.StatusOK)
	for who, burst := range map[*host]int{agent: 10, h.as("wrong"): 1000} {
		sent, got := 0, page{}
		for ; got.status != http.StatusTooManyRequests && sent < 10*burst; sent++ {
			got = visit(t, http.MethodGet, h.url+"/v1/identity", "", "Authorization", "Bearer "+who.token)
		}
		contains(t, "the last reply", got.text, `"code":"rate_limited"`)
		equal(t, "Retry-After, and whether the burst passed", fmt.Sprintf("%s %t", got.header.Get("Retry-After"), sent > burst), "1 true")
		busy.call(t, http.MethodGet, "/v1/identity", "").expect(t, http.StatusOK)
	}
	passed := 0
	for range 8 {
		visit(t, http.MethodGet, h.url+"/v1/identity", "", "Authorization", "Bearer "+agent.token, apiv1.HeaderProject, "_")
		if visit(t, http.MethodGet, h.url+"/v1/identity", "", "Authorization", "Bearer "+agent.token).status == http.StatusOK {
			passed++
		}
	}
	equal(t, "whether a malformed project refills the burst", passed == 8, false)
	agent.bound(t, apiv1.Bounds{}) // the client waits, even for a call that has no key
}

// borrowedLayer claims to unpack to another layer's content.
type borrowedLayer struct {
	v1.Layer
	claimed v1.Hash
}

func (l borrowedLayer) DiffID() (v1.Hash, error) { return l.claimed, nil }

func TestTemplatesAreEachProjectsOwn(t *testing.T) {
	locked, pushLocked := loopbackRegistry(t, "password")
	open, push := loopbackRegistry(t, "")
	logins := t.TempDir()
	check(t, os.WriteFile(filepath.Join(logins, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"username":"u","password":"password"}}}`, locked), 0o600))
	t.Setenv("DOCKER_CONFIG", logins)
	h, ctx := buildHost(t), bounded(t)
	one, two := h.project(t, "one"), h.project(t, "two")

	content := layerTar(t, layerFile("private", "one's"))
	digests := map[string]bool{}
	for _, who := range []*host{h, one, two} {
		made, err := who.api.UploadTemplate(ctx, "app", bytes.NewReader(content), apiv1.UploadTemplateOptions{Source: who.token[:12]})
		check(t, err)
		digests[made.Variants[0].ContentHash] = true
		equal(t, "the inputs that a project sees", fmt.Sprint(len(made.Variants[0].Inputs), made.Variants[0].Inputs[0].Name), "1"+who.token[:12])
		log, err := who.buildFrom(t, apiv1.BuildRequest{Name: "built"}, "FROM base\nCOPY Dockerfile /")
		equal(t, "whether another's cache served a build", strings.Contains(log, "cached") || err != nil, false)
	}
	equal(t, "the digests of one archive", len(digests), 3)
	two.call(t, http.MethodDelete, "/v1/templates/app", "").expect(t, http.StatusOK, "freed_bytes", "0")
	h.call(t, http.MethodPost, "/v1/templates:prune", "").expect(t, http.StatusOK)
	one.call(t, http.MethodGet, "/v1/templates/app", "").expect(t, http.StatusOK, "variants.0.inputs.0.name", one.token[:12])
	one.call(t, http.MethodPost, "/v1/templates/copy:tag", `{"source":"app"}`).expect(t, http.StatusOK)
	for _, who := range []*host{one, h.bound(t, apiv1.Bounds{})} {
		who.call(t, http.MethodPost, "/v1/templates/base:tag", `{"source":"app"}`).expectBeyond(t, "name")
		who.call(t, http.MethodDelete, "/v1/templates/seed", "").expectBeyond(t, "name")
	}

	claimed, err := imageLayer(t, content).DiffID()
	check(t, err)
	push("borrower", imageFrom(t, v1.Config{}, borrowedLayer{imageLayer(t, layerTar(t, layerFile("other", ""))), claimed}))
	_, err = two.api.ImportTemplate(ctx, "borrowed", apiv1.ImportTemplateRequest{Image: open + "/borrower"})
	equal(t, "an image that names another project's layer", refusal(err).Detail("reason"), "digest_mismatch")
	pushLocked("private", imageFrom(t, v1.Config{}, imageLayer(t, content)))
	_, err = two.api.ImportTemplate(ctx, "private", apiv1.ImportTemplateRequest{Image: locked + "/private"})
	equal(t, "an image that needs the server's login", refusal(err).Detail("reason"), "registry_denied")
	_, err = h.api.ImportTemplate(ctx, "private", apiv1.ImportTemplateRequest{Image: locked + "/private"})
	check(t, err)

	check(t, h.api.DeleteProject(ctx, "one"))
	h.project(t, "one").call(t, http.MethodGet, "/v1/templates", "").expect(t, http.StatusOK,
		"data.0.name", "base", "data.1.name", "code-interpreter", "data.2.name", "code-interpreter-v1", "data.3.name", "seed", "data.4", "<nil>")
}

// remote runs the CLI as a user elsewhere would, with the host's token.
func (h *host) remote(t testing.TB, args ...string) result {
	t.Helper()
	command := prepare(t, h.data, append([]string{testhost.Program("hutch"), "--url", h.url}, args...)...)
	command.Env = append(command.Env, "HUTCH_TOKEN="+h.token)
	return finish(t, command)
}

func TestProjectsAndTokensFromTheCLI(t *testing.T) {
	h := buildHost(t)
	h.cli(t, "project", "create", "shop", "--sandboxes", "3")
	contains(t, "the project", strings.Join(strings.Fields(h.cli(t, "project", "update", "shop", "--vcpu", "8")), " "), "shop 0/3 0/- 0/8 0/-")
	app := h.as(strings.TrimSpace(h.cli(t, "token", "create", "--project", "shop", "--scope", "all", "--name", "the app")))
	var minted apiv1.Token
	check(t, json.Unmarshal([]byte(app.remote(t, "token", "create", "--secret", "", "--disk", "2048", "--allow", "a.test:443", "--json").stdout), &minted))
	agent := h.as(minted.Secret)
	described := strings.Join(strings.Fields(agent.remote(t, "token", "inspect").stdout), " ")
	contains(t, "the token", described, "project shop id "+minted.ID)
	contains(t, "the token", described, "templates any secrets [] ")
	contains(t, "the token", described, "egress [a.test:443]")
	contains(t, "a template's removal", agent.remote(t, "template", "rm", "any").stderr, "lacks the scope templates:write")
	contains(t, "an unset variable", app.remote(t, "token", "create", "--sandbox", "").stderr, "--sandbox: must not be empty")
	contains(t, "the list", h.cli(t, "token", "ls", "--project", "shop"), "the app")
	agent = h.as(strings.TrimSpace(app.remote(t, "token", "rotate", minted.ID, "--overlap", "0").stdout))
	equal(t, "a run", app.remote(t, "run", "echo", "hello"), result{stdout: "hello\n"})
	equal(t, "a revocation", app.remote(t, "token", "revoke", minted.ID), result{})
	contains(t, "a revoked token", agent.remote(t, "ls").stderr, "revoked")
	h.cli(t, "project", "rm", "shop")
	equal(t, "whether it is listed", strings.Contains(h.cli(t, "project", "ls"), "shop"), false)
}
