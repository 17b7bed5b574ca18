package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const unknownUUID = "01890a5d-ac96-774b-bcce-b302099a8057"

func TestBadRequestsNameTheirCause(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	s := h.plain(t)
	const sandboxes = "POST /v1/sandboxes"
	commands, process := "POST "+s.path()+"/commands", s.path()+"/processes/proc_"+unknownUUID
	base := func(more string) string { return `{"template":"base",` + more + `}` }
	for _, c := range []struct {
		request, body string
		status        int
		named         string
	}{
		{sandboxes, ``, 400, "template"},
		{sandboxes, `{"template":"nope"}`, 404, "nope"},
		{sandboxes, `{"template":"../base"}`, 400, "template"},
		{sandboxes, `{"template":`, 400, "JSON"},
		{sandboxes, `{"template":"base"} {}`, 400, "JSON"},
		{sandboxes, strings.Repeat("[", 100_000), 400, "JSON"},
		{sandboxes, `[]`, 422, "an object"},
		{sandboxes, base(`"name":"` + "\xff" + `"`), 400, "UTF-8"},
		{sandboxes, base(`"name":"` + strings.Repeat("x", 2<<20) + `"`), 413, "2 MiB"},
		{sandboxes, base(`"name":"` + strings.Repeat("x", 257) + `"`), 400, "name"},
		{sandboxes, base(`"runtime":"docker"`), 400, "docker"},
		{sandboxes, base(`"runtime":"ch"`), 412, "--runtime-alias"},
		{sandboxes, base(`"resources":{"vcpu":0}`), 400, "resources.vcpu"},
		{sandboxes, base(`"resources":{"vcpu":"2"}`), 422, "resources.vcpu"},
		{sandboxes, base(`"resources":{"memory_mib":99999999}`), 400, "resources.memory_mib"},
		{sandboxes, base(`"metadata":{"k":1.5}`), 400, "metadata"},
		{sandboxes, base(`"metadata":{"k":{}}`), 400, "metadata"},
		{sandboxes, base(`"env":{"A=B":"c"}`), 400, "env"},
		{sandboxes, base(`"idle_timeout":"1.5s"`), 400, "idle_timeout"},
		{sandboxes, base(`"idle_action":"delete"`), 400, "idle_timeout"},
		{sandboxes, base(`"lifetime":"0s"`), 422, "lifetime"},
		{sandboxes, base(`"network_policy":{"egress":{"denny":[]}}`), 422, "denny"},
		{sandboxes, base(`"network_policy":{"egress":{"allow":["a.test"]}}`), 422, "network_policy.egress.allow"},
		{sandboxes, base(`"network_policy":{"egress":{"allow":[{"domain":"https://a.test/x"}]}}`), 400, "write a.test"},
		{sandboxes, base(`"network_policy":{"egress":{},"network_credential_rules":[{"destination":{"exact_host":"a.test"},` +
			`"placeholder_bindings":[{"secret":"NONE"}]}]}`), 400, "no secret NONE"},
		{"PATCH " + s.path(), `{"network_policy":{"mode":"set"}}`, 400, "network_policy.mode"},
		{"GET " + s.path() + "/network-events?outcome=blocked", ``, 400, "outcome"},
		{"PUT /v1/secrets/a.b", `{"value":"long enough"}`, 400, "name"},
		{"PUT /v1/secrets/KEY", `{"value":"two\nlines"}`, 400, "value"},
		{"DELETE /v1/secrets/KEY", ``, 404, "KEY"},
		{commands, `{"command":[]}`, 400, "command"},
		{commands, `{"command":["ls",null]}`, 422, "null"},
		{commands, `{"command":["ls"],"env":{"A":null}}`, 422, "env: each item must be a string"},
		{commands, `null`, 422, "must be an object"},
		{"POST " + s.path() + "/code", `{"source":"1"}`, 400, "code: is required"},
		{"POST " + s.path() + "/files:write_batch", `{}`, 400, "entries"},
		{commands, `{"command":"ls"}`, 422, "an array"},
		{commands, `{"command":["a\u0000b"]}`, 400, "NUL"},
		{commands, `{"command":["ls"],"timeout":"0s"}`, 422, "timeout"},
		{commands, `{"command":["ls"],"timeout":30}`, 422, "timeout"},
		{commands, `{"command":["ls"],"pty":{"cols":0,"rows":24}}`, 400, "pty"},
		{"POST /v1/run", `{"command":["ls"],"timeout":"soon"}`, 422, "timeout: must be"},
		{"POST /v1/run", `{"command":["ls"],"stdin_base64":"!"}`, 400, "base64"},
		{"POST /v1/run", `{"command":["ls"],"files":[{"text":"x"}]}`, 400, "files[0].path"},
		{"POST /v1/run", `{"command":["ls"],"files":[{"path":"/etc/passwd"}]}`, 403, "/etc/passwd"},
		{"POST /v1/run", `{"command":["no-such-program"]}`, 400, "no-such-program"},
		{"GET /v1/sandboxes/sbx_1", ``, 400, "sandbox_id"},
		{"GET /v1/sandboxes/sbx_" + unknownUUID, ``, 404, unknownUUID},
		{"DELETE /v1/sandboxes/sbx_" + unknownUUID, ``, 404, unknownUUID},
		{"DELETE /v1/sandboxes/..%2F..", ``, 400, "sandbox_id"},
		{"POST /v1/sandboxes/sbx_" + unknownUUID + "/commands", `{"command":["ls"]}`, 404, unknownUUID},
		{"GET /v1/operations/op_" + unknownUUID, ``, 404, unknownUUID},
		{"GET " + process, ``, 404, unknownUUID},
		{"POST " + process + ":kill", ``, 404, unknownUUID},
		{"POST " + process + ":signal", `{"signal":65}`, 400, "signal"},
		{"GET /v1/sandboxes?limit=-1", ``, 400, "limit"},
		{"GET /v1/sandboxes?cursor=pc1_YQ.YQ", ``, 400, "cursor"},
		{"PUT /v1/sandboxes", ``, 405, "GET, POST"},
		{"POST " + s.path() + ":explode", ``, 404, "no route"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		r := h.call(t, method, path, c.body)
		if r.status != c.status || !strings.Contains(r.get("message"), c.named) || r.get("retryable") != "false" ||
			r.get("request_id") != r.header.Get("X-Request-Id") || r.header.Get("Retry-After") != "" {
			t.Errorf("%s %.80s: want %d about %q, got %d %s", c.request, c.body, c.status, c.named, r.status, r.text)
		}
	}
	h.call(t, http.MethodPost, "/v1/sandboxes", "template=base", "Content-Type", "text/plain", "X-Correlation-Id", "mine:1").
		expect(t, http.StatusUnsupportedMediaType, "request_id", "mine:1")
	check(t, h.api.Delete(bounded(t), s.id))
	h.expectEmpty(t)
}

func TestEachTokenOpensOnlyItsOwnDoor(t *testing.T) {
	s := sharedHost(t).plain(t)
	command, other := s.command(t, "touch ran"), s.command(t, "true")
	events, token := command.get("attach.events_url"), command.get("attach.token")
	for _, wrong := range []string{"", "Bearer", "Bearer wrong", "Basic " + s.token, "Bearer " + token} {
		s.call(t, http.MethodGet, s.path(), "", "Authorization", wrong).expect(t, http.StatusUnauthorized, "code", "unauthorized")
	}
	for _, wrong := range []string{"", "Bearer " + s.token, "Bearer " + other.get("attach.token")} {
		s.call(t, http.MethodGet, events, "", "Authorization", wrong).expect(t, http.StatusUnauthorized, "error.code", "unauthorized")
	}
	right := []string{"Authorization", "Bearer " + token}
	s.call(t, http.MethodGet, events+"?token="+token, "", right...).expect(t, http.StatusBadRequest, "error.code", "invalid_request")
	s.call(t, http.MethodGet, events, "", append(right, "Last-Event-ID", "-1")...).expect(t, http.StatusBadRequest)
	s.call(t, http.MethodGet, "/v1/sessions/proc_1/events", "", right...).expect(t, http.StatusBadRequest)
	s.call(t, http.MethodGet, "/v1/sessions/proc_"+unknownUUID+"/events", "", right...).expect(t, http.StatusNotFound)
	s.sh(t, "[ ! -e ran ]")
}

func TestIdempotency(t *testing.T) {
	h := sharedHost(t)
	key := []string{"Idempotency-Key", t.Name() + fmt.Sprintf("%p", t), "Prefer", "wait"}
	replies := make([]reply, 8)
	var twins sync.WaitGroup
	for i := range replies {
		twins.Go(func() {
			replies[i] = h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"`+strings.Repeat(" ", i)+`}`, key...)
		})
	}
	twins.Wait()
	for _, r := range replies {
		r.expect(t, http.StatusAccepted, "operation_id", replies[0].get("operation_id"), "operation.state", "succeeded")
	}
	s := sandbox{h, replies[0].get("sandbox_id")}
	h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"seed"}`, key...).expect(t, http.StatusConflict, "code", "idempotency_conflict")
	h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`, "Idempotency-Key", strings.Repeat("k", 1025)).
		expect(t, http.StatusBadRequest)

	// The same key is a new one on another route.
	const body = `{"command":["sh","-c","echo ran >> count"]}`
	first := h.call(t, http.MethodPost, s.path()+"/commands", body, key...).expect(t, http.StatusCreated)
	h.attach(t, first, "").until(t, "")
	again := h.call(t, http.MethodPost, s.path()+"/commands", body, key...).expect(t, http.StatusCreated, "session_id", first.get("session_id"))
	h.call(t, http.MethodGet, first.get("attach.events_url"), "", "Authorization", "Bearer "+first.get("attach.token")).
		expect(t, http.StatusUnauthorized)
	equal(t, "the exit", last(h.attach(t, again, "").until(t, ""), "process_exited", "exit_code"), "0")
	equal(t, "its runs", s.sh(t, "cat count"), "ran")

	deleted := h.call(t, http.MethodDelete, s.path(), "", key...).expect(t, http.StatusAccepted, "operation.state", "succeeded")
	h.call(t, http.MethodDelete, s.path(), "", key...).expect(t, http.StatusAccepted, "operation_id", deleted.get("operation_id"))
	h.call(t, http.MethodPost, s.path()+"/commands", body, key...).expect(t, http.StatusConflict, "details.0.value", "session_ended")

	h.call(t, http.MethodPost, "/v1/run", `{"command":["true"]}`, key...).expect(t, http.StatusOK)
	h.call(t, http.MethodPost, "/v1/run", `{"command":["true"]}`, key...).expect(t, http.StatusConflict, "details.0.value", "already_run")
}

func TestPaging(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	var sandboxes, processes []string
	var s sandbox
	for range 3 {
		s = h.plain(t)
		sandboxes = slices.Insert(sandboxes, 0, s.id)
	}
	for range 3 {
		processes = append(processes, s.begin(t, "echo hi; sleep 600").id)
	}
	var cursors []string
	for _, c := range []struct {
		path, key string
		want      []string
	}{{"/v1/sandboxes", "id", sandboxes}, {s.path() + "/processes", "process_id", processes}} {
		page := h.call(t, http.MethodGet, c.path+"?limit=2", "").
			expect(t, http.StatusOK, "data.0."+c.key, c.want[0], "data.1."+c.key, c.want[1], "data.2", "<nil>")
		h.call(t, http.MethodGet, c.path+"?limit=1&cursor="+page.get("next_cursor"), "").
			expect(t, http.StatusOK, "data.0."+c.key, c.want[2], "next_cursor", "<nil>")
		h.call(t, http.MethodGet, c.path+"?limit=99999999999999999999", "").expect(t, http.StatusOK, "data.2."+c.key, c.want[2])
		cursors = append(cursors, page.get("next_cursor"))
	}
	h.call(t, http.MethodGet, "/v1/sandboxes?cursor="+cursors[1], "").expect(t, http.StatusBadRequest)
}

func TestRun(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	run := func(request apiv1.RunRequest) apiv1.RunResult {
		t.Helper()
		result, err := h.api.Run(bounded(t), request)
		check(t, err)
		return result
	}
	binary := []byte(strings.Repeat("\x00\xff\xfe binary ", 200_000))
	result := run(apiv1.RunRequest{
		CreateCommandRequest: apiv1.CreateCommandRequest{Command: []string{"./bin/go"}},
		Files: []apiv1.RunFile{
			{Path: "bin/go", Text: "#!/bin/sh\ncat; sha256sum < /tmp/in >&2; cp /tmp/in out; touch empty; exit 7", Mode: new(0o755)},
			{Path: "/tmp/in", Data: binary},
		},
		StdinBase64: binary, Collect: []string{"out", "missing", "empty", "/etc/shadow", "/dev/zero"},
	})
	equal(t, "the exit code", result.ExitCode, 7)
	equal(t, "whether stdout is the input, and not text", string(result.StdoutBase64) == string(binary) && result.Stdout == nil, true)
	equal(t, "stderr", *result.Stderr, fmt.Sprintf("%x  -\n", sha256.Sum256(binary)))
	equal(t, "whether the file came back", string(result.Files[0].Data) == string(binary), true)
	equal(t, "a missing file", result.Files[1].Error.Code, apiv1.CodeNotFound)
	equal(t, "an empty file", *result.Files[2].Text, "")
	equal(t, "a forbidden file", result.Files[3].Error.Code, apiv1.CodeForbidden)
	equal(t, "an endless file", result.Files[4].Error.Detail("reason"), "not_a_file")

	const chinese = `python -c 'print("沙盒" * 200000, end="")'`
	equal(t, "whether collected text is exact", *run(apiv1.RunRequest{CreateCommandRequest: script(chinese)}).Stdout == strings.Repeat("沙盒", 200000), true)

	flood := run(apiv1.RunRequest{CreateCommandRequest: script(`head -c 17M /dev/zero | tr '\0' '\377'`), StdinBase64: binary})
	equal(t, "a flood, with input that is never read", fmt.Sprint(len(flood.StdoutBase64), flood.OutputTruncated, flood.ExitCode), "16777216 true 0")

	h.call(t, http.MethodPost, "/v1/run", `{"command":["sh","-c","echo x; sleep 600"],"timeout":"3s"}`).expect(t, http.StatusOK,
		"status", "timed_out", "exit_code", "124", "stdout_base64", base64.StdEncoding.EncodeToString([]byte("x\n")))
	panicked := h.call(t, http.MethodPost, "/v1/run", `{"command":["sh","-c","echo c > /proc/sysrq-trigger"],"user":"root","runtime":"qemu"}`)
	contains(t, "a run whose guest panics", panicked.expect(t, http.StatusConflict).get("message"), "panicked")
	h.expectEmpty(t)
}
