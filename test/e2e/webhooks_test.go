package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

func TestAWebhookHearsASandboxsWholeLife(t *testing.T) {
	r := newReceiver(t)
	h := ownHost(t, r.data(t))
	all := h.hook(t, r.URL+"/all?key=private")
	h.hook(t, r.URL+"/ends", apiv1.WebhookSandboxDeleted)
	stranger := h.project(t, "stranger").hook(t, r.URL+"/stranger")

	s := h.create(t, apiv1.CreateSandboxRequest{Name: "<one>", Metadata: map[string]any{"job": 7}, Env: map[string]string{"KEY": "private"}})
	for _, verb := range []string{":pause", ":pause", ":wake", ":suspend"} {
		h.wait(t, http.MethodPost, s.path()+verb, "")
	}
	snapshot := s.snapshot(t, "")
	check(t, h.api.DeleteSnapshot(bounded(t), snapshot.ID))
	h.wait(t, http.MethodPost, s.path()+":kill", "")
	h.wait(t, http.MethodPatch, s.path(), `{"lifetime":"0.05s"}`)

	var told string
	for i, came := range r.await(t, "/all", 8) {
		told += fmt.Sprintln(came.Type, came.Data.State, came.Data.Cause, came.Data.SnapshotID == snapshot.ID)
		equal(t, "its number", came.Sequence, int64(i+1))
		equal(t, "its ID", came.header.Get("webhook-id"), came.ID)
		equal(t, "its sandbox", fmt.Sprint(came.Data.SandboxID, came.Data.Name, came.Data.Metadata), s.id+"<one>map[job:7]")
		if !came.signedWith(t, all.Secret) || came.signedWith(t, stranger.Secret) || bytes.Contains(came.body, []byte("private")) {
			t.Errorf("it came as %v %s", came.header, came.body)
		}
	}
	equal(t, "the events", told, `sandbox.created running request false
sandbox.paused paused request false
sandbox.woken running request false
sandbox.suspended suspended request false
snapshot.created suspended request true
snapshot.deleted  request true
sandbox.stopped stopped request false
sandbox.deleted deleted deadline false
`)
	equal(t, "the first of the chosen", r.await(t, "/ends", 1)[0].Type, apiv1.WebhookSandboxDeleted)
	stranger.call(t, http.MethodGet, stranger.path()+"/deliveries", "").expect(t, http.StatusOK, "data", "[]")
	all.awaitDelivery(t, "state", "succeeded").expect(t, http.StatusOK, "data.0.attempts.0.status", "200")
	cursor := h.call(t, http.MethodGet, all.path()+"/deliveries?limit=3&state=succeeded", "")
	h.call(t, http.MethodGet, all.path()+"/deliveries?cursor="+cursor.get("next_cursor"), "").expect(t, http.StatusOK, "data.0.event.sequence", "5")
	h.call(t, http.MethodGet, all.path(), "").expect(t, http.StatusOK, "pending", "0", "secret", "<nil>")

	encoded := strings.TrimPrefix(all.Secret, "whsec_")
	key, err := base64.StdEncoding.DecodeString(encoded)
	check(t, err)
	files, _ := filepath.Glob(h.data.Database() + "*")
	for _, file := range files {
		if content, _ := os.ReadFile(file); bytes.Contains(content, key) || bytes.Contains(content, []byte(encoded)) {
			t.Errorf("%s has the secret", file)
		}
	}
}

func TestDeliveriesAreRetriedAndOutliveAKilledServer(t *testing.T) {
	r := newReceiver(t)
	r.answer(map[string]http.HandlerFunc{
		"/cut": once(silent), "/flaky": once(refusing(http.StatusInternalServerError, "")),
		"/busy": refusing(http.StatusTooManyRequests, "3600"), "/gone": refusing(http.StatusGone, ""),
	})
	first := ownHost(t, r.data(t))
	hooks := map[string]hook{}
	for _, path := range []string{"/cut", "/flaky", "/busy", "/gone"} {
		hooks[path] = first.hook(t, r.URL+path, apiv1.WebhookSandboxCreated)
	}
	first.plain(t)
	r.await(t, "/cut", 1)
	hooks["/flaky"].awaitDelivery(t, "attempts.0.status", "500")
	hooks["/gone"].awaitDelivery(t, "state", "failed")
	next, err := time.Parse(time.RFC3339, hooks["/busy"].awaitDelivery(t, "attempts.0.status", "429").get("data.0.next_attempt_at"))
	if err != nil || next.Sub(r.at("/busy")[0].Timestamp) < time.Hour {
		t.Errorf("a receiver that asked for an hour is next tried at %s, %v", next, err)
	}

	first.kill()
	h := first.again(t)
	for _, path := range []string{"/cut", "/flaky"} {
		hooks[path].awaitDelivery(t, "state", "succeeded")
		came := r.at(path)
		if len(came) < 2 || !bytes.Equal(came[0].body, came[1].body) || !came[1].signedWith(t, hooks[path].Secret) {
			t.Errorf("%s got %+v", path, came)
		}
	}
	equal(t, "the requests to the other two", len(r.at("/busy"))+len(r.at("/gone")), 2)
	h.call(t, http.MethodGet, hooks["/gone"].path(), "").expect(t, http.StatusOK, "state", "disabled")
}

func TestAWebhookKeepsToItsTokenAndEndsWithIt(t *testing.T) {
	r := newReceiver(t)
	h := ownHost(t, r.data(t))
	mine, other, wide, body := h.plain(t), h.plain(t), h.hook(t, r.URL+"/wide"), fmt.Sprintf(`{"url":%q}`, r.URL)

	blind := h.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeWebhooks}})
	blind.call(t, http.MethodPost, "/v1/webhooks", body).expect(t, http.StatusForbidden, "details.1.value", "sandboxes:read")
	blind.call(t, http.MethodPatch, wide.path(), body).expect(t, http.StatusForbidden, "details.1.value", "sandboxes:read")
	blind.call(t, http.MethodGet, wide.path()+"/deliveries", "").expect(t, http.StatusForbidden, "details.1.value", "sandboxes:read")

	offline := h.bound(t, apiv1.Bounds{Egress: &apiv1.EgressCeiling{}})
	offline.call(t, http.MethodPost, "/v1/webhooks", body).expectBeyond(t, "url")
	offline.call(t, http.MethodGet, wide.path(), "").expect(t, http.StatusOK)
	for _, call := range [][2]string{{http.MethodPatch, ""}, {http.MethodDelete, ""}, {http.MethodPost, ":test"}, {http.MethodPost, ":rotate"}} {
		offline.call(t, call[0], wide.path()+call[1], "").expectBeyond(t, "url")
	}

	agent := h.bound(t, apiv1.Bounds{SandboxID: mine.id})
	agent.call(t, http.MethodPatch, wide.path(), body).expect(t, http.StatusNotFound)
	agent.call(t, http.MethodPost, "/v1/webhooks", fmt.Sprintf(`{"url":%q,"sandbox_id":%q}`, r.URL, other.id)).expect(t, http.StatusNotFound)
	own := agent.hook(t, r.URL+"/own")
	agent.call(t, http.MethodGet, "/v1/webhooks", "").expect(t, http.StatusOK, "data.0.id", own.ID, "data.0.sandbox_id", mine.id)

	// The first attempt is held until the token has ended, so that the second event waits until then.
	revoked := make(chan struct{})
	r.answer(map[string]http.HandlerFunc{"/own": func(_ http.ResponseWriter, request *http.Request) {
		select {
		case <-revoked:
		case <-request.Context().Done():
		}
	}})
	for _, change := range []string{other.path() + ":pause", mine.path() + ":pause", mine.path() + ":wake"} {
		h.wait(t, http.MethodPost, change, "")
	}
	equal(t, "the first that it heard of", r.await(t, "/own", 1)[0].Data.SandboxID, mine.id)
	check(t, h.api.RevokeToken(bounded(t), agent.tokenID(t)))
	close(revoked)
	h.wait(t, http.MethodPost, mine.path()+":pause", "")
	own.host = h
	ended := own.awaitDelivery(t, "state", "failed").expect(t, http.StatusOK, "data.0.event.type", "sandbox.woken")
	contains(t, "the attempt", ended.get("data.0.attempts.0.error"), "revoked")
	equal(t, "what it heard", len(r.at("/own")), 1)
	own.test(t).expect(t, http.StatusConflict, "details.0.value", "token_ended")
	h.call(t, http.MethodPatch, own.path(), `{"disabled":false}`).expect(t, http.StatusOK, "state", "active", "token_id", "<nil>")
	own.test(t).expect(t, http.StatusOK, "state", "succeeded")
}

func TestWebhooksReachOnlyWhatTheOperatorAllows(t *testing.T) {
	n, closed := connect(t), newReceiver(t)
	// This opens loopback to sandboxes alone.
	h := n.host(t, `open = ["127.0.0.1"]`+"\n"+`ceiling.deny = ["other.test"]`)
	for url, reason := range map[string]string{closed.URL: "closed_range", "http://" + nearAddress: "closed_range", "http://other.test": "ceiling"} {
		h.call(t, http.MethodPost, "/v1/webhooks", fmt.Sprintf(`{"url":%q}`, url)).expect(t, http.StatusForbidden, "details.1.value", reason)
	}
	for url, words := range map[string]string{
		strings.Replace(closed.URL, "127.0.0.1", "local.test", 1): "only the operator can open it", "http://inward.test": "only the operator can open it",
		"https://forged.test": "certificate", "http://nowhere.test": "there is no host", "http://web.test:81": "connection refused",
	} {
		contains(t, url, h.hook(t, url).test(t).expect(t, http.StatusOK, "state", "failed").get("attempts.0.error"), words)
	}
	h.hook(t, "https://web.test/away").test(t).expect(t, http.StatusOK, "state", "failed", "attempts.0.status", "307")
	equal(t, "the redirects that were followed", n.seen(func(r webRequest) bool { return r.path == "/landed" }), 0)

	port := strings.TrimPrefix(closed.URL, "http://127.0.0.1")
	moving := h.hook(t, "http://api.test")
	moving.test(t).expect(t, http.StatusOK, "state", "succeeded")
	h.call(t, http.MethodPatch, moving.path(), `{"url":"http://api.test`+port+`"}`).expect(t, http.StatusOK)
	n.locked(func() { n.zone["api.test."] = "A 127.0.0.1" })
	contains(t, "a name that has moved", moving.test(t).get("attempts.0.error"), "only the operator can open it")
	equal(t, "the requests on loopback", len(closed.at("/")), 0)

	proxied := n.host(t, `proxy = {url = "http://203.0.113.7:3128", resolves = true}`)
	proxied.hook(t, "https://unlisted.test").test(t).expect(t, http.StatusOK, "state", "succeeded")
	n.locked(func() { equal(t, "the tunnels", fmt.Sprint(n.tunnels), "[http  unlisted.test:443]") })
}

func TestWebhooksFromTheCLI(t *testing.T) {
	r := newReceiver(t)
	h := ownHost(t, r.data(t))
	id, secret, _ := strings.Cut(h.cli(t, "webhook", "create", r.URL+"/private", "--event", "sandbox.failed,sandbox.deleted"), "\n")
	contains(t, "the list", h.cli(t, "webhook", "ls"), "sandbox.deleted sandbox.failed")
	signers := func(secrets ...string) (signed []bool) {
		contains(t, "a test", h.cli(t, "webhook", "test", id), "succeeded: 200")
		came := r.at("/private")
		for _, secret := range secrets {
			signed = append(signed, came[len(came)-1].signedWith(t, secret))
		}
		return signed
	}
	second := h.cli(t, "webhook", "rotate", id)
	equal(t, "the signers in an overlap", fmt.Sprint(signers(secret, second)), "[true true]")
	third := h.cli(t, "webhook", "rotate", id, "--overlap", "0")
	equal(t, "the signers with none", fmt.Sprint(signers(secret, second, third)), "[false false true]")

	r.answer(map[string]http.HandlerFunc{"/broken": refusing(http.StatusBadGateway, "")})
	contains(t, "an update", h.cli(t, "webhook", "update", id, r.URL+"/broken", "--event", "all", "--json"), `"events": []`)
	for args, words := range map[string]string{
		"test " + id: "failed: 502", "update " + id: "nothing to change", "update " + id + " --event=": "empty", "inspect " + secret: "wh_",
		"update " + id + " --event created": "sandbox.created", "create example.test": "https://", "deliveries " + id + " --state lost": "pending",
	} {
		got := hutch(t, h.data, append([]string{"webhook"}, strings.Fields(args)...)...)
		if text := got.stdout + got.stderr; got.code != 1 || !strings.Contains(text, words) || strings.Contains(text, secret) {
			t.Errorf("%s gave %+v", args, got)
		}
	}
	var failed []apiv1.WebhookDelivery
	check(t, json.Unmarshal([]byte(h.cli(t, "webhook", "deliveries", id, "--state", "failed", "--json")), &failed))
	equal(t, "the deliveries that failed", len(failed), 1)
	contains(t, "a disabled one", h.cli(t, "webhook", "update", id, "--disable"), "disabled")
	h.cli(t, "webhook", "rm", id)
	h.call(t, http.MethodGet, "/v1/webhooks/"+id, "").expect(t, http.StatusNotFound)

	audited := h.audited(t, client.AuditFilter{Action: "webhook"}, "destination")
	equal(t, "the audit record", strings.ReplaceAll(audited, " ok "+r.Listener.Addr().String()+"\n", " "),
		"webhook.create webhook.rotate webhook.test webhook.rotate webhook.test webhook.update webhook.test webhook.update webhook.remove ")
	if exported := h.cli(t, "audit", "export"); slices.ContainsFunc([]string{"private", "whsec_"}, func(s string) bool { return strings.Contains(exported, s) }) {
		t.Errorf("the audit record has a path or a secret: %s", exported)
	}
}

func TestTheOnDemandServerStaysForAFirstAttemptAndNotForRetries(t *testing.T) {
	r := newReceiver(t)
	h := &host{data: r.data(t)}
	// Without the first attempt to hold it, the server would leave well within this, and so hang up.
	r.answer(map[string]http.HandlerFunc{"/": func(w http.ResponseWriter, request *http.Request) {
		select {
		case <-request.Context().Done():
		case <-time.After(2 * time.Second):
			refusing(http.StatusServiceUnavailable, "3600")(w, request)
		}
	}})
	awaitExit := func() { eventually(t, "the server to exit", func() bool { return !fsutil.Exists(h.data.Socket()) }) }
	id, _, _ := strings.Cut(h.cli(t, "webhook", "create", r.URL, "--event", "sandbox.deleted"), "\n")
	h.cli(t, "run", "true")
	awaitExit()
	contains(t, "the deliveries", h.cli(t, "webhook", "deliveries", id), "503 in")
	awaitExit()
}
