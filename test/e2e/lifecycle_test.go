package e2e

import (
	"net/http"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// TestLifecycle uses all 14 core operations as SPACE's clients do, and then /v1/run. It also runs on Firecracker.
func TestLifecycle(t *testing.T) { eachRuntime(t, lifecycle) }

func lifecycle(t *testing.T, runtimeName string) {
	h := ownHost(t, testhost.Data(t), "--runtime", runtimeName)
	accepted := h.call(t, http.MethodPost, "/v1/sandboxes",
		`{"template":"seed:latest","name":"first","resources":null,"env":{"GREETING":"hello"},"future_key":1,
		"metadata":{"flag":true,"text":"é","big":9007199254740993}}`,
		"Idempotency-Key", "create-1", "Prefer", "respond-async").expect(t, http.StatusAccepted)
	s := sandbox{h, accepted.get("sandbox_id")}
	// A sandbox on its way to running takes a command.
	first := s.command(t, `echo $GREETING; echo kept > note; echo oops >&2; exit 6`).expect(t, http.StatusCreated, "state", "pending")
	h.call(t, http.MethodGet, "/v1/operations/"+accepted.get("operation_id"), "", "Prefer", "wait=300").expect(t, http.StatusOK,
		"state", "succeeded", "kind", "create_sandbox", "target_id", s.id, "result.state", "running", "result.action", "<nil>")

	described := h.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusOK,
		"state", "running", "name", "first", "template", "seed:latest", "resources.vcpu", "<nil>", "size.vcpu", "1",
		"metadata.flag", "true", "metadata.text", "é", "conditions.0.status", "true", "idle_timeout", "21600s", "idle_action", "suspend")
	contains(t, "the metadata", described.text, `"big":9007199254740993`)
	described.expect(t, http.StatusOK, "runtime", runtimeName)
	if want, fixed := map[string]string{"firecracker": "vm", "gvisor": "application-kernel"}[runtimeName]; fixed {
		described.expect(t, http.StatusOK, "isolation", want)
	}
	h.call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusOK, "data.0.id", s.id, "next_cursor", "<nil>")
	h.call(t, http.MethodGet, s.path()+"/processes?limit=1", "").expect(t, http.StatusOK, "data", "[]")

	firstProcess := s.path() + "/processes/" + first.get("process_id")
	equal(t, "events_url", first.get("attach.events_url"), "/v1/sessions/"+first.get("session_id")+"/events")
	h.call(t, http.MethodGet, firstProcess, "").expect(t, http.StatusNotFound)
	events := h.attach(t, first, "").until(t, "")
	equal(t, "stdout", last(events, "stdout", "data_base64"), "aGVsbG8K")
	equal(t, "stderr", last(events, "stderr", "data_base64"), "b29wcwo=")
	equal(t, "the ends of the stream", names(events[:2])+" "+names(events[len(events)-2:]), "attached process_started process_exited closed")
	equal(t, "exit_code", last(events, "process_exited", "exit_code"), "6")
	equal(t, "why it closed", last(events, "closed", "reason"), "backend_closed")
	_, lastID := output(events)
	equal(t, "a stream after the last ID", names(h.attach(t, first, lastID).until(t, "")), "attached process_started process_exited closed")
	h.call(t, http.MethodGet, firstProcess, "").expect(t, http.StatusOK, "state", "exited", "exit_code", "6", "exit_status", "exited")

	second := s.command(t, `trap 'echo signalled' USR1; echo one; while :; do sleep .2; done`)
	process := s.path() + "/processes/" + second.get("process_id")
	stream := h.attach(t, second, "")
	_, lastID = output(stream.until(t, "stdout"))
	check(t, stream.Close())
	stream = h.attach(t, second, lastID)
	stream.until(t, "process_started")
	h.call(t, http.MethodGet, s.path()+"/processes", "").expect(t, http.StatusOK, "data.0.process_id", second.get("process_id"), "data.1", "<nil>")
	h.call(t, http.MethodGet, process, "").expect(t, http.StatusOK, "user", "user", "cwd", "/home/user", "state", "<nil>")

	for _, step := range [][2]string{{"pause", "paused"}, {"suspend", "suspended"}} {
		h.wait(t, http.MethodPost, s.path()+":"+step[0], "").expect(t, http.StatusAccepted, "operation.result.action", step[0])
		h.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusOK, "state", step[1])
		equal(t, "whether a process is left when "+step[1], machines(s.folder()) > 0, step[0] == "pause")
		h.call(t, http.MethodPost, s.path()+"/commands", `{"command":["true"]}`).expect(t, http.StatusConflict,
			"code", "conflict", "details.0.value", "sandbox_not_running", "details.1.value", step[1])
		h.wait(t, http.MethodPost, s.path()+":wake", "{}").expect(t, http.StatusAccepted, "operation.result.state", "running")
		equal(t, "the file", s.sh(t, "cat note"), "kept")
		// The stream and its process have lived through it.
		h.call(t, http.MethodPost, process+":signal", `{"signal":10}`).expect(t, http.StatusOK, "ok", "true")
		events = stream.until(t, "stdout")
		equal(t, "the events", names(events), "backend_reconnecting backend_reconnected stdout")
		equal(t, "the output", events[len(events)-1].bytes(), "signalled\n")
	}
	h.call(t, http.MethodPost, process+":kill", "").expect(t, http.StatusOK, "ok", "true")
	events = stream.until(t, "")
	equal(t, "the end", last(events, "process_exited", "status")+" "+last(events, "process_exited", "exit_code"), "signaled 137")

	h.wait(t, http.MethodDelete, s.path(), "").expect(t, http.StatusAccepted, "operation.result.state", "deleted")
	h.call(t, http.MethodGet, s.path(), "").expect(t, http.StatusNotFound, "code", "not_found")

	h.call(t, http.MethodPost, "/v1/run", `{"command":["python","main.py"],"stdin":"6","collect":["out"],
		"files":[{"path":"main.py","text":"n = int(input()) * 7\nprint(n)\nopen('out', 'w').write('done')"}]}`).
		expect(t, http.StatusOK, "exit_code", "0", "stdout", "42\n", "files.0.text", "done")
	h.expectEmpty(t)
}
